//! Requests to one node.

use std::io::Write;
use std::time::Duration;

use flate2::Compression;
use flate2::write::GzEncoder;
use sdp_formats::text::printable;
use sdp_net::http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use sdp_net::http::{self, HeaderMap, Method, Request, Response, StatusCode, retry_after};
use serde_json::Value;

use super::verdict::Setback;

const MAX_ANSWER_BYTES: usize = 1 << 20;
/// A server may take this long over a request with points, once that has crossed the link.
const USUAL_ANSWER_TIME: Duration = Duration::from_secs(10);
const MAX_RETRY_AFTER: Duration = Duration::from_secs(600);

pub struct Client {
    http: http::Client,
    /// Every request has these headers.
    login: HeaderMap,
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

    /// The pause that the server asks for.
    pub fn wait(&self) -> Option<Duration> {
        wait_asked_in(&self.headers)
    }
}

pub fn wait_asked_in(headers: &HeaderMap) -> Option<Duration> {
    retry_after(headers, MAX_RETRY_AFTER)
}

impl Client {
    pub(super) fn new(http: http::Client, login: HeaderMap, url: String, is_gzip: bool) -> Self {
        Self {
            http,
            login,
            url,
            is_gzip,
        }
    }

    /// For another node of the same server. They share their connections' pool.
    pub fn for_node(&self, url: &str) -> Self {
        Self::new(
            self.http.clone(),
            self.login.clone(),
            url.into(),
            self.is_gzip,
        )
    }

    fn request(&self, method: Method, path: &str) -> Request {
        Request::new(method, &format!("{}{path}", self.url)).headers(self.login.clone())
    }

    pub fn get(&self, path: &str) -> Request {
        self.request(Method::GET, path)
    }

    pub fn post(&self, path: &str) -> Request {
        self.request(Method::POST, path)
    }

    pub fn put(&self, path: &str) -> Request {
        self.request(Method::PUT, path)
    }

    /// With gzip, if that is set.
    pub fn post_points(&self, path: &str, content_type: &str, body: Vec<u8>) -> Request {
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

    /// Gives `step` a deadline, and has status name it if it is slow. `what` ends the sentence "no
    /// answer to", as in "the greeting".
    pub async fn within<T>(
        &self,
        what: &str,
        step: impl Future<Output = Result<T, Setback>>,
    ) -> Result<T, Setback> {
        let what = format!("{what} at {}", self.url);
        let outcome = self.http.waits().within(what, step).await;
        outcome.map_err(Setback::Unreachable)?
    }

    /// Has status name `step` if it takes much longer than `crossing_time`, and gives it no deadline.
    /// `what` is as for [`Self::within`].
    pub async fn named_after<T>(
        &self,
        crossing_time: Duration,
        what: &str,
        step: impl Future<Output = T>,
    ) -> T {
        let usual_time = crossing_time + USUAL_ANSWER_TIME.min(self.http.waits().patience() / 4);
        let mut step = std::pin::pin!(step);
        if let Ok(outcome) = tokio::time::timeout(usual_time, &mut step).await {
            return outcome;
        }
        let _under_way = self.http.waits().begin(format!("{what} at {}", self.url));
        step.await
    }

    /// For a small request. `what` is as for [`Self::within`].
    pub async fn inquire(&self, what: &str, request: Request) -> Result<Answer, Setback> {
        self.within(what, self.ask(request)).await
    }

    /// It has no time limit: delivery knows how long points may take to cross the link.
    pub async fn ask(&self, request: Request) -> Result<Answer, Setback> {
        self.read_whole(self.send(request).await?).await
    }

    /// Returns once the answer's head has come.
    pub async fn send(&self, request: Request) -> Result<Response, Setback> {
        let response = self.http.send(request).await;
        response.map_err(|cause| self.unreachable(&cause))
    }

    pub async fn read_whole(&self, mut response: Response) -> Result<Answer, Setback> {
        let body = response.whole(MAX_ANSWER_BYTES).await;
        let body = body.map_err(|it| self.unreachable(&it))?.ok_or_else(|| {
            Setback::NodeFailed(format!(
                "{} answered with more than {MAX_ANSWER_BYTES} bytes; check url",
                self.url
            ))
        })?;
        Ok(Answer {
            status: response.status,
            headers: response.headers,
            body,
        })
    }

    /// Hands the answer's body to `take` as it arrives.
    pub async fn read_chunks(
        &self,
        response: &mut Response,
        mut take: impl FnMut(&[u8]) -> Result<(), Setback>,
    ) -> Result<(), Setback> {
        while let Some(chunk) = response.chunk().await.map_err(|it| self.unreachable(&it))? {
            take(&chunk)?;
        }
        Ok(())
    }

    fn unreachable(&self, cause: &str) -> Setback {
        Setback::Unreachable(format!(
            "no answer from {}: {cause}; check url, tls and the firewall",
            self.url
        ))
    }

    /// What a status means, whatever the server. `reason` is in the server's words, and `wait` is
    /// the pause that it has asked for.
    pub fn setback(&self, status: StatusCode, reason: &str, wait: Option<Duration>) -> Setback {
        let separator = if reason.is_empty() { "" } else { ": " };
        let said = format!(
            "{} answered {status}{separator}{}",
            self.url,
            printable(reason)
        );
        match status.as_u16() {
            413 => Setback::TooLarge(said),
            401 | 403 => Setback::NodeFailed(format!(
                "{said}; check the credentials and what they are authorized to do"
            )),
            407 => Setback::NodeFailed(format!("{said}; check the login in HTTP_PROXY")),
            429 => Setback::Busy { cause: said, wait },
            503 if wait.is_some() => Setback::Busy { cause: said, wait },
            500.. => Setback::NodeFailed(said),
            400 => Setback::Refused(said),
            _ => Setback::NodeFailed(format!(
                "{said}, which is unexpected from this type of server; check url"
            )),
        }
    }
}
