//! HTTP/1.1 on a [`Dialer`]'s connections.
//!
//! It follows no redirect, since that would send a secret and the points elsewhere. Connecting has
//! deadlines. The rest of a request has none here, as only the caller knows how long it may take.

mod connector;
mod retry_after;
#[cfg(test)]
mod tests;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::future::BoxFuture;
use http::header::{AUTHORIZATION, CONTENT_TYPE, PROXY_AUTHORIZATION, USER_AGENT};
pub use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, header};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Incoming};
use hyper_util::client::legacy;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use parking_lot::Mutex;
use url::Url;

use self::connector::{Connector, forwarding_proxy};
pub use self::retry_after::retry_after;
use crate::dialer::Dialer;
use crate::proxy::Proxy;
use crate::root_cause;
use crate::tls::Tls;
use crate::waits::Waits;

/// Servers and balancers close idle connections, and a request that meets the close fails.
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);
/// A socket that is never idle must follow its host's name too.
const MAX_POOL_AGE: Duration = Duration::from_secs(60);
const OUR_NAME: &str = concat!("sdp-forwarder/", env!("CARGO_PKG_VERSION"));

type RequestBody = UnsyncBoxBody<Bytes, Infallible>;
type Pool = legacy::Client<Connector, RequestBody>;

/// Its clones share its connections.
#[derive(Clone)]
pub struct Client {
    /// With when it was made.
    pool: Arc<Mutex<(Pool, Instant)>>,
    dialer: Dialer,
}

/// A fault in its URL or its headers is reported when it is sent.
pub struct Request {
    head: http::request::Builder,
    body: RequestBody,
}

/// An answer whose head has come.
pub struct Response {
    pub status: StatusCode,
    pub headers: HeaderMap,
    body: Incoming,
}

impl Client {
    pub fn new(tls: &Tls, proxy: &Proxy, waits: &Waits) -> Self {
        let dialer = Dialer::with_max_stall(tls, proxy, waits, Some(waits.patience()));
        let pool = Arc::new(Mutex::new((new_pool(&dialer), Instant::now())));
        Self { pool, dialer }
    }

    /// An old pool's sockets close as their requests end.
    fn pool(&self) -> Pool {
        let (pool, made_at) = &mut *self.pool.lock();
        if made_at.elapsed() >= MAX_POOL_AGE {
            (*pool, *made_at) = (new_pool(&self.dialer), Instant::now());
        }
        pool.clone()
    }

    pub fn waits(&self) -> &Waits {
        self.dialer.waits()
    }

    /// An error never has the URL's path or query, where a secret may be.
    ///
    /// The future is boxed, or each crate that awaits it would compile all of hyper's client again.
    pub fn send(&self, request: Request) -> BoxFuture<'_, Result<Response, String>> {
        Box::pin(async move {
            let mut request = (request.head.body(request.body))
                .map_err(|error| format!("cannot make the request: {error}"))?;
            if let Some(authorization) =
                forwarding_proxy(&self.dialer, request.uri())?.and_then(|it| it.authorization)
            {
                (request.headers_mut()).insert(PROXY_AUTHORIZATION, authorization);
            }
            let answer = self.pool().request(request).await;
            let (head, body) = answer.map_err(|it| root_cause(&it))?.into_parts();
            Ok(Response {
                status: head.status,
                headers: head.headers,
                body,
            })
        })
    }
}

fn new_pool(dialer: &Dialer) -> Pool {
    legacy::Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(IDLE_TIMEOUT)
        .build(Connector(dialer.clone()))
}

impl std::fmt::Debug for Client {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Client")
    }
}

impl Request {
    pub fn new(method: Method, url: &str) -> Self {
        // This escapes what people type and a request line cannot have, such as a space.
        let escaped = Url::parse(url).map_or_else(|_| url.to_owned(), String::from);
        let head = http::Request::builder().method(method).uri(escaped);
        Self {
            head: head.header(USER_AGENT, OUR_NAME),
            body: RequestBody::default(),
        }
    }

    pub fn header<V>(
        mut self,
        name: impl TryInto<HeaderName, Error: Into<http::Error>>,
        value: V,
    ) -> Self
    where
        V: TryInto<HeaderValue, Error: Into<http::Error>>,
    {
        self.head = self.head.header(name, value);
        self
    }

    pub fn basic_auth(self, username: &str, password: &str) -> Self {
        let login = openssl::base64::encode_block(format!("{username}:{password}").as_bytes());
        self.header(AUTHORIZATION, format!("Basic {login}"))
    }

    /// They replace any of the same names.
    pub fn headers(mut self, headers: HeaderMap) -> Self {
        if let Some(own) = self.head.headers_mut() {
            own.extend(headers);
        }
        self
    }

    pub fn body(self, bytes: impl Into<Bytes>) -> Self {
        self.streamed(Full::new(bytes.into()))
    }

    pub fn json(self, value: &serde_json::Value) -> Self {
        (self.header(CONTENT_TYPE, "application/json")).body(value.to_string())
    }

    pub fn streamed(
        mut self,
        body: impl Body<Data = Bytes, Error = Infallible> + Send + 'static,
    ) -> Self {
        self.body = body.boxed_unsync();
        self
    }
}

impl Response {
    /// Returns the next part of the body, or `None` at its end.
    pub async fn chunk(&mut self) -> Result<Option<Bytes>, String> {
        while let Some(frame) = self.body.frame().await {
            if let Ok(data) = frame.map_err(|it| root_cause(&it))?.into_data() {
                return Ok(Some(data));
            }
        }
        Ok(None)
    }

    /// Returns the rest of the body, or `None` if that is more than `max_bytes`.
    pub async fn whole(&mut self, max_bytes: usize) -> Result<Option<Vec<u8>>, String> {
        let mut body = Vec::new();
        while let Some(chunk) = self.chunk().await? {
            if body.len() + chunk.len() > max_bytes {
                return Ok(None);
            }
            body.extend_from_slice(&chunk);
        }
        Ok(Some(body))
    }
}
