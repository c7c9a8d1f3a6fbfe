//! Asking an identity server for a small JSON document.

use std::time::Duration;

use futures::future::select_all;
use sdp_formats::text::printable;
use sdp_net::http::header::ACCEPT;
use sdp_net::http::{Client, Method, Request, StatusCode, retry_after};
use sdp_net::{Proxy, Tls, Waits};
use serde_json::Value;
use url::Url;

const TIMEOUT: Duration = Duration::from_secs(20);
/// A lost answer cannot be told from a slow one, so the request is repeated while it is awaited.
const SENT_AFTER_S: [u64; 4] = [0, 3, 8, 14];
const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);
const MAX_ANSWER_BYTES: usize = 256 * 1024;

pub struct Failure {
    pub cause: String,
    pub retry_after: Option<Duration>,
    /// The status and the reason, if the server may not have found the credentials.
    pub refusal: Option<String>,
}

impl From<String> for Failure {
    fn from(cause: String) -> Self {
        Self {
            cause,
            retry_after: None,
            refusal: None,
        }
    }
}

/// The way to an identity server.
pub struct Route<'a> {
    pub tls: &'a Tls,
    pub proxy: &'a Proxy,
}

impl Route<'_> {
    /// `complete` adds the headers and the body.
    pub async fn ask(
        &self,
        method: Method,
        url: &str,
        complete: impl Fn(Request) -> Request,
    ) -> Result<Value, Failure> {
        let parsed = Url::parse(url)
            .map_err(|error| format!("the identity server's URL is not usable: {error}"))?;
        // The rest of a URL may hold a secret.
        let server = format!("{}{}", parsed.origin().ascii_serialization(), parsed.path());
        let attempt = |delay_s| {
            let request = Request::new(method.clone(), url).header(ACCEPT, "application/json");
            let request = complete(request);
            self.send_after(Duration::from_secs(delay_s), request, &server)
        };
        let attempts = SENT_AFTER_S.map(attempt).map(Box::pin);
        select_all(attempts).await.0
    }

    async fn send_after(
        &self,
        delay: Duration,
        request: Request,
        server: &str,
    ) -> Result<Value, Failure> {
        tokio::time::sleep(delay).await;
        // A client of its own has a connection of its own, and tries another address first.
        let waits = Waits::new(TIMEOUT);
        let client = Client::new(self.tls, self.proxy, &waits);
        let exchange = waits.within("the request", async {
            let mut response = client.send(request).await?;
            let body = response.whole(MAX_ANSWER_BYTES).await?;
            Ok((response, body))
        });
        let (response, body) = (exchange.await.flatten()).map_err(|cause| {
            format!("cannot get a token from the identity server {server}: {cause}")
        })?;
        let body = body.ok_or_else(|| {
            format!("the identity server {server} sent more than {MAX_ANSWER_BYTES} bytes; check its URL")
        })?;

        let answer = serde_json::from_slice(&body).ok();
        if !response.status.is_success() {
            let wait = retry_after(&response.headers, MAX_RETRY_AFTER);
            return Err(failure_of(server, response.status, answer, wait));
        }
        answer.ok_or_else(|| {
            format!("the identity server {server} did not answer with JSON; check its URL").into()
        })
    }
}

fn failure_of(
    server: &str,
    status: StatusCode,
    answer: Option<Value>,
    retry_after: Option<Duration>,
) -> Failure {
    let field = |name| answer.as_ref()?.get(name)?.as_str();
    let reason = ["error", "error_description"].into_iter().filter_map(field);
    let reason = String::from_iter(reason.map(|text| format!(": {}", printable(text))));
    let is_refusal = matches!(status.as_u16(), 400 | 401 | 403) && retry_after.is_none();
    let advice = match retry_after {
        Some(wait) => format!(
            "it asks the forwarder to wait {} s before retrying",
            wait.as_secs()
        ),
        None if is_refusal => "check its URL and the credentials".into(),
        None => "check that server and its URL".into(),
    };
    Failure {
        cause: format!("the identity server {server} answered {status}{reason}; {advice}"),
        retry_after,
        refusal: (is_refusal && field("error") != Some("invalid_scope"))
            .then(|| format!("{status}{reason}")),
    }
}
