//! HTTP for a bucket. A request fails when it makes no progress, not when it takes long.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::StreamExt;
use http::header::{AUTHORIZATION, CONTENT_LENGTH, IF_NONE_MATCH};
use http::{HeaderMap, HeaderValue, Method};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use object_store::ClientOptions;
use object_store::azure::{AzureAuthorizer, AzureCredential};
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
};
use sdp_net::http::{Client, Request, Response};
use sdp_net::{Proxy, Tls, Waits};
use tokio::sync::watch;
use tokio::time::timeout;

const PIECE_BYTES: usize = 32 << 10;
/// Linux buffers up to this much for a socket, and we cannot see it leave. The kernel itself ends
/// a connection whose peer takes none of it.
const SOCKET_BYTES: usize = 4 << 20;
/// Those bytes are given the time that they would take at this rate.
const SLOW_BYTES_PER_SECOND: f64 = 32e3;

#[derive(Clone, Debug)]
pub(super) struct Transport {
    client: Client,
    patience: Duration,
    /// The library can make an upload in parts only replace a file. With this, it only creates one.
    only_creates: bool,
    /// Azure's account and key, whose signature covers that condition.
    signer: Option<Arc<(String, AzureCredential)>>,
}

#[derive(Debug, thiserror::Error)]
#[error("the store has accepted no data and sent no answer for {} s", .0.as_secs())]
struct Stalled(Duration);

impl Transport {
    pub fn new(patience: Duration) -> Self {
        Self {
            client: Client::new(&Tls::default(), &Proxy::Environment, &Waits::new(patience)),
            patience,
            only_creates: false,
            signer: None,
        }
    }

    pub fn only_creating(&self, signer: Option<(String, AzureCredential)>) -> Self {
        Self {
            only_creates: true,
            signer: signer.map(Arc::new),
            ..self.clone()
        }
    }

    /// Adds the condition to the request that joins an upload's parts.
    fn forbid_replacing(&self, request: &mut HttpRequest) -> object_store::Result<()> {
        let query = request.uri().query().unwrap_or_default();
        let is_completion = query.split('&').any(|it| {
            it == "comp=blocklist"
                || it.starts_with("uploadId=") && request.method() == Method::POST
        });
        if is_completion {
            (request.headers_mut()).insert(IF_NONE_MATCH, HeaderValue::from_static("*"));
            if let Some((account, key)) = self.signer.as_deref() {
                request.headers_mut().remove(AUTHORIZATION);
                AzureAuthorizer::new(key, account).try_authorize(request)?;
            }
        }
        Ok(())
    }

    async fn send(&self, request: HttpRequest) -> Result<Response, HttpError> {
        let (parts, body) = request.into_parts();
        let mut request = Request::new(parts.method, &parts.uri.to_string()).headers(parts.headers);
        // The sender lives to the end, so that a change always means progress.
        let (taken, mut progress) = watch::channel(0);
        // The library's `is_empty` gives the opposite for an upload.
        if body.content_length() != 0 {
            let length = [(CONTENT_LENGTH, body.content_length().into())];
            let (whole, taken) = (body.collect().await?.to_bytes(), taken.clone());
            let pieces = futures::stream::iter((0..whole.len()).step_by(PIECE_BYTES));
            let pieces = pieces.map(move |start| {
                let end = whole.len().min(start + PIECE_BYTES);
                taken.send_replace(end);
                Ok::<_, Infallible>(Frame::data(whole.slice(start..end)))
            });
            request =
                (request.headers(HeaderMap::from_iter(length))).streamed(StreamBody::new(pieces));
        }
        let mut answer = std::pin::pin!(self.client.send(request));
        loop {
            let buffered = SOCKET_BYTES.min(*progress.borrow_and_update());
            let wait =
                self.patience + Duration::from_secs_f64(buffered as f64 / SLOW_BYTES_PER_SECOND);
            tokio::select! {
                answer = &mut answer => return answer.map_err(failed),
                changed = timeout(wait, progress.changed()) => drop(changed.map_err(|_| stalled(wait))?),
            }
        }
    }
}

#[async_trait]
impl HttpService for Transport {
    async fn call(&self, mut request: HttpRequest) -> Result<HttpResponse, HttpError> {
        if self.only_creates {
            let unsigned = |error| HttpError::new(HttpErrorKind::InvalidRequest, error);
            self.forbid_replacing(&mut request).map_err(unsigned)?;
        }
        let (mut answer, mut body) = (self.send(request).await?, Vec::new());
        while let Some(piece) = (timeout(self.patience, answer.chunk()).await)
            .map_err(|_| stalled(self.patience))?
            .map_err(failed)?
        {
            body.extend_from_slice(&piece);
        }
        let mut response = HttpResponse::new(body.into());
        *response.status_mut() = answer.status;
        *response.headers_mut() = answer.headers;
        Ok(response)
    }
}

impl HttpConnector for Transport {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}

fn stalled(wait: Duration) -> HttpError {
    HttpError::new(HttpErrorKind::Timeout, Stalled(wait))
}

fn failed(cause: String) -> HttpError {
    HttpError::new(HttpErrorKind::Request, std::io::Error::other(cause))
}
