//! Requests to one node.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use reqwest::header::{CONTENT_ENCODING, CONTENT_TYPE, HeaderMap};
use reqwest::{RequestBuilder, StatusCode};
use sdp_formats::text::printable;
use serde_json::Value;

use super::verdict::Setback;

const SMALL_ANSWER_BYTES: usize = 1 << 20;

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

    pub async fn ask(&self, request: RequestBuilder) -> Result<Answer, Setback> {
        self.ask_for_up_to(request, SMALL_ANSWER_BYTES).await
    }

    /// It has no time limit: delivery knows how long the link may take.
    pub async fn ask_for_up_to(
        &self,
        request: RequestBuilder,
        max_bytes: usize,
    ) -> Result<Answer, Setback> {
        let unreachable = |error: reqwest::Error| {
            let error = anyhow::Error::from(error.without_url());
            let cause = printable(&error.root_cause().to_string());
            Setback::Unreachable(format!(
                "no answer from {}: {cause}; check url, tls and the firewall",
                self.url
            ))
        };
        let mut response = request.send().await.map_err(unreachable)?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(unreachable)? {
            if body.len() + chunk.len() > max_bytes {
                return Err(Setback::NodeFailed(format!(
                    "{} answered with more than {max_bytes} bytes; check url",
                    self.url
                )));
            }
            body.extend_from_slice(&chunk);
        }
        Ok(Answer {
            status: response.status(),
            headers: std::mem::take(response.headers_mut()),
            body,
        })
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
