//! Requests to one node.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use reqwest::header::{CONTENT_ENCODING, CONTENT_TYPE, HeaderMap};
use reqwest::{RequestBuilder, Response, StatusCode};
use sdp_formats::text::printable;
use serde_json::Value;

use super::verdict::Setback;

const MAX_ANSWER_BYTES: usize = 1 << 20;

pub struct Client {
    http: reqwest::Client,
    pub url: String,
    is_gzip: bool,
}

pub struct Answer {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Answer {
    /// Null if it is not JSON.
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }
}

impl Client {
    pub(super) fn new(http: reqwest::Client, url: String, is_gzip: bool) -> Self {
        Self { http, url, is_gzip }
    }

    pub fn get(&self, path: &str) -> RequestBuilder {
        self.http.get(format!("{}{path}", self.url))
    }

    pub fn post(&self, path: &str) -> RequestBuilder {
        self.http.post(format!("{}{path}", self.url))
    }

    pub fn put(&self, path: &str) -> RequestBuilder {
        self.http.put(format!("{}{path}", self.url))
    }

    /// With gzip, if that is set.
    pub fn post_points(&self, path: &str, content_type: &str, body: Vec<u8>) -> RequestBuilder {
        let request = self.post(path).header(CONTENT_TYPE, content_type);
        let compress = || {
            let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
            gzip.write_all(&body).and_then(|()| gzip.finish()).ok()
        };
        match self.is_gzip.then(compress).flatten() {
            Some(compressed) => request.header(CONTENT_ENCODING, "gzip").body(compressed),
            None => request.body(body),
        }
    }

    /// It has no time limit: delivery knows how long the link may take.
    pub async fn ask(&self, request: RequestBuilder) -> Result<Answer, Setback> {
        self.read_whole(self.send(request).await?).await
    }

    /// Returns once the answer's head has come.
    pub async fn send(&self, request: RequestBuilder) -> Result<Response, Setback> {
        request
            .send()
            .await
            .map_err(|error| self.unreachable(error))
    }

    pub async fn read_whole(&self, mut response: Response) -> Result<Answer, Setback> {
        let mut body = Vec::new();
        self.read_chunks(&mut response, |chunk| {
            if body.len() + chunk.len() > MAX_ANSWER_BYTES {
                return Err(Setback::NodeFailed(format!(
                    "{} answered with more than {MAX_ANSWER_BYTES} bytes; check url",
                    self.url
                )));
            }
            body.extend_from_slice(chunk);
            Ok(())
        })
        .await?;
        Ok(Answer {
            status: response.status(),
            headers: std::mem::take(response.headers_mut()),
            body,
        })
    }

    /// Hands the answer's body to `take` as it arrives.
    pub async fn read_chunks(
        &self,
        response: &mut Response,
        mut take: impl FnMut(&[u8]) -> Result<(), Setback>,
    ) -> Result<(), Setback> {
        while let Some(chunk) = response.chunk().await.map_err(|it| self.unreachable(it))? {
            take(&chunk)?;
        }
        Ok(())
    }

    fn unreachable(&self, error: reqwest::Error) -> Setback {
        let error = anyhow::Error::from(error.without_url());
        let cause = printable(&error.root_cause().to_string());
        Setback::Unreachable(format!(
            "no answer from {}: {cause}; check url, tls and the firewall",
            self.url
        ))
    }

    /// What a status means, whatever the server. `reason` is in the server's words.
    pub fn setback(&self, status: StatusCode, reason: &str) -> Setback {
        let separator = if reason.is_empty() { "" } else { ": " };
        let said = format!(
            "{} answered {status}{separator}{}",
            self.url,
            printable(reason)
        );
        match status.as_u16() {
            413 => Setback::TooLarge(said),
            401 | 403 => Setback::Refused(format!(
                "{said}; check the credentials and what they authorize"
            )),
            500.. => Setback::NodeFailed(said),
            400 | 429 => Setback::Refused(said),
            _ => Setback::NodeFailed(format!(
                "{said}, which is not what this type of server does; check url"
            )),
        }
    }
}
