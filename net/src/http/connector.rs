//! A dialer as hyper's pool of connections sees it.

use std::task::{Context, Poll};

use futures::future::BoxFuture;
use hyper_util::rt::TokioIo;

use crate::dialer::Dialer;
use crate::proxy::Hop;
use crate::stream::{Endpoint, Stream};

fn endpoint_of(uri: &http::Uri) -> Result<Endpoint, String> {
    Endpoint::of_uri(uri).ok_or_else(|| "the URL must start with http:// or https://".into())
}

/// A request without TLS is handed to the proxy as it is, since most allow tunnels only to port 443.
pub(super) fn forwarding_proxy(dialer: &Dialer, uri: &http::Uri) -> Result<Option<Hop>, String> {
    let server = endpoint_of(uri)?;
    Ok(dialer.hop_towards(&server)?.filter(|_| !server.is_tls))
}

#[derive(Clone)]
pub(super) struct Connector(pub Dialer);

impl tower_service::Service<http::Uri> for Connector {
    type Response = TokioIo<Stream>;
    type Error = String;
    type Future = BoxFuture<'static, Result<Self::Response, String>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), String>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: http::Uri) -> Self::Future {
        let dialer = self.0.clone();
        Box::pin(async move {
            let stream = match forwarding_proxy(&dialer, &uri)? {
                Some(hop) => dialer.reach_proxy(&hop).await?.for_forwarding(),
                None => dialer.dial(&endpoint_of(&uri)?).await?,
            };
            Ok(TokioIo::new(stream))
        })
    }
}
