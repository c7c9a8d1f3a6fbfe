//! A client for the forwarder's HTTP port.

use std::net::SocketAddr;
use std::sync::LazyLock;

use reqwest::blocking::{Client, RequestBuilder};

use crate::PATIENCE;

/// No pooling: a connection kept across a restart would fail the next request.
static CLIENT: LazyLock<Client> = LazyLock::new(|| {
    Client::builder()
        .no_proxy()
        .pool_max_idle_per_host(0)
        .timeout(PATIENCE)
        .build()
        .unwrap()
});

#[derive(Clone, Copy, Debug)]
pub struct Http(pub SocketAddr);

#[derive(Clone, Debug)]
pub struct Answer {
    pub status: u16,
    pub body: String,
    pub retry_after: Option<String>,
}

impl Http {
    #[track_caller]
    pub fn get(self, path: &str) -> Answer {
        exchange(CLIENT.get(format!("http://{}{path}", self.0))).unwrap()
    }

    #[track_caller]
    pub fn get_with(self, (name, value): (&str, &str), path: &str) -> Answer {
        let request = CLIENT.get(format!("http://{}{path}", self.0));
        exchange(request.header(name, value)).unwrap()
    }

    /// Posts to `/v1/points`. `query` is empty or such as `?ack=broker`.
    #[track_caller]
    pub fn post(self, query: &str, body: impl Into<Vec<u8>>) -> Answer {
        self.try_post(query, body).unwrap()
    }

    #[track_caller]
    pub fn post_with(self, (name, value): (&str, &str), body: impl Into<Vec<u8>>) -> Answer {
        let request = CLIENT.post(format!("http://{}/v1/points", self.0));
        exchange(request.header(name, value).body(body.into())).unwrap()
    }

    pub fn try_post(self, query: &str, body: impl Into<Vec<u8>>) -> reqwest::Result<Answer> {
        exchange(
            CLIENT
                .post(format!("http://{}/v1/points{query}", self.0))
                .body(body.into()),
        )
    }
}

fn exchange(request: RequestBuilder) -> reqwest::Result<Answer> {
    let response = request.send()?;
    let retry_after = response.headers().get("retry-after");
    Ok(Answer {
        status: response.status().as_u16(),
        retry_after: retry_after.and_then(|value| Some(value.to_str().ok()?.to_owned())),
        body: response.text()?,
    })
}
