//! Choosing an HTTP proxy, and asking it for a tunnel.

use bytes::Bytes;
use futures::FutureExt;
use http::header::{HOST, PROXY_AUTHORIZATION};
use http::{HeaderValue, Request, StatusCode, Uri};
use http_body_util::Empty;
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::TokioIo;
use sdp_settings::Secret;

use crate::root_cause;
use crate::stream::{Endpoint, Stream};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Proxy {
    #[default]
    None,
    /// As `HTTPS_PROXY`, `HTTP_PROXY`, `ALL_PROXY` and `NO_PROXY` say.
    Environment,
    /// Its URL, which may have a user and a password.
    Given(Secret),
}

/// The proxy that one connection goes through.
pub(crate) struct Hop {
    pub endpoint: Endpoint,
    pub authorization: Option<HeaderValue>,
}

impl Proxy {
    pub(crate) fn matcher(&self) -> Matcher {
        match self {
            Self::None => Matcher::builder().build(),
            Self::Environment => Matcher::from_env(),
            Self::Given(url) => Matcher::builder().all(url.expose().to_owned()).build(),
        }
    }
}

impl Hop {
    /// `None` if the server is to be reached directly.
    pub fn towards(server: &Endpoint, matcher: &Matcher) -> Result<Option<Self>, String> {
        let scheme = if server.is_tls { "https" } else { "http" };
        let uri = format!("{scheme}://{server}").parse::<Uri>();
        let Some(proxy) = uri.ok().and_then(|uri| matcher.intercept(&uri)) else {
            return Ok(None);
        };
        let endpoint = Endpoint::of_uri(proxy.uri())
            .ok_or("the proxy is not an HTTP proxy; its URL must start with http:// or https://")?;
        Ok(Some(Self {
            endpoint,
            authorization: proxy.basic_auth().cloned(),
        }))
    }

    /// Turns a connection to the proxy into one to `server`.
    pub async fn tunnel(&self, stream: Stream, server: &Endpoint) -> Result<Stream, String> {
        let proxy = &self.endpoint;
        let broken = |error: &dyn std::error::Error| {
            let cause = root_cause(error);
            format!("the proxy {proxy} did not open a tunnel to {server}: {cause}")
        };
        let mut request = Request::connect(server.to_string()).header(HOST, server.to_string());
        if let Some(authorization) = &self.authorization {
            request = request.header(PROXY_AUTHORIZATION, authorization);
        }
        let request = (request.body(Empty::<Bytes>::new())).map_err(|it| broken(&it))?;
        let handshake = hyper::client::conn::http1::Builder::new()
            .title_case_headers(true)
            .handshake(TokioIo::new(stream));
        let (mut sender, connection) = handshake.await.map_err(|it| broken(&it))?;
        let asking = async {
            let answer = (sender.send_request(request).await).map_err(|it| broken(&it))?;
            if !answer.status().is_success() {
                return Err(self.refusal(answer.status(), server));
            }
            hyper::upgrade::on(answer).await.map_err(|it| broken(&it))
        };
        // A failure of the connection reaches the request too.
        let carrying = connection.with_upgrades().map(|_| Ok(()));
        let (tunnel, ()) = tokio::try_join!(asking, carrying)?;
        Ok(Stream::new(TokioIo::new(tunnel)))
    }

    fn refusal(&self, status: StatusCode, server: &Endpoint) -> String {
        let advice = match status.as_u16() {
            401 | 407 if self.authorization.is_some() => "check the proxy's user and password",
            401 | 407 => "set a user and a password for the proxy",
            500.. => "check that the proxy can reach that host",
            _ => "have the proxy allow CONNECT to that host and port",
        };
        let proxy = &self.endpoint;
        format!("the proxy {proxy} answered {status} when asked for a tunnel to {server}; {advice}")
    }
}
