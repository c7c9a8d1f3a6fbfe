//! One HTTP/1.1 connection, from the handshake to its close.

use std::convert::Infallible;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use axum::Router;
use axum::http::{HeaderValue, Request, header};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use sdp_engine::{Input, InputCounters};
use tokio::net::TcpStream;

use super::body;
use crate::input::memory::Budget;
use crate::input::port::Seat;
use crate::input::tls::{self, Acceptor};
use crate::logging::Throttle;

const READ_BUFFER_BYTES: usize = 64 * 1024;
const MAX_HEADER_BYTES: usize = 16 * 1024;
/// Its task, and the head of an answer.
const OTHER_BYTES: usize = 12 * 1024;
const LINGER: Duration = Duration::from_secs(10);

static FAILED_HANDSHAKES: Throttle = Throttle::new(Duration::from_secs(10));

/// The most that a connection takes, without TLS.
pub fn memory_bytes(budget: &Budget) -> usize {
    read_buffer_bytes(budget) + body::FREE_BYTES + OTHER_BYTES
}

fn read_buffer_bytes(budget: &Budget) -> usize {
    match budget.is_tight() {
        true => MAX_HEADER_BYTES,
        false => READ_BUFFER_BYTES,
    }
}

pub async fn serve(
    tcp: TcpStream,
    tls: Option<Acceptor>,
    router: Router,
    seat: Seat,
    inputs: Option<InputCounters>,
) {
    let seat = Arc::new(seat);
    let client = &seat.client;
    let _connected = (inputs.as_ref()).map(|it| it.connected(Input::Http, client.peer));
    _ = tcp.set_nodelay(true);
    let handshake = tls::accept(tls.as_ref(), tcp);
    let mut stream = match client.dismissed.run_until_cancelled(handshake).await {
        Some(Ok(Some(stream))) => stream,
        Some(Err(error)) => {
            let cause = format!("{error}; this port accepts only HTTPS");
            if let Some(inputs) = &inputs {
                inputs.refused_from(Input::Http, client.peer, "tls", &cause);
            }
            if let Some(suppressed) = FAILED_HANDSHAKES.ready() {
                tracing::warn!(peer = %client.peer, %error, suppressed, "refused a connection; this port accepts only HTTPS");
            }
            return;
        }
        None | Some(Ok(None)) => return,
    };

    answer_requests(&mut stream, router, &seat).await;

    // Closing with a refused body unread would reset the connection and lose our answer.
    let mut nowhere = tokio::io::sink();
    let discard = tokio::time::timeout(LINGER, tokio::io::copy(&mut stream, &mut nowhere));
    client.dismissed.run_until_cancelled(discard).await;
}

async fn answer_requests(stream: &mut tls::Stream, router: Router, seat: &Arc<Seat>) {
    let router = TowerToHyperService::new(router);
    let service = service_fn(|mut request: Request<Incoming>| {
        let seat = seat.clone();
        seat.client.set_in_request(true);
        request.extensions_mut().insert(seat.clone());
        let responding = router.call(request);
        async move {
            let Ok(mut response) = responding.await;
            seat.client.set_in_request(false);
            // Busy clients take turns when there are more of them than places. At a stop, a client
            // that kept its connection could send on it just as we close it.
            if seat.is_crowded() || seat.is_stopping() {
                let close = HeaderValue::from_static("close");
                response.headers_mut().insert(header::CONNECTION, close);
            }
            Ok::<_, Infallible>(response)
        }
    });
    let mut connection = pin!(
        http1::Builder::new()
            .half_close(true)
            .header_read_timeout(None)
            .max_buf_size(read_buffer_bytes(seat.budget()))
            .max_header_size(MAX_HEADER_BYTES)
            .serve_connection(TokioIo::new(stream), service)
    );
    tokio::select! {
        biased;
        _ = connection.as_mut() => return,
        () = seat.client.until_dismissed() => {}
    }
    // A request under way bounds its own waits, and the poll that ends it also writes its answer.
    connection.as_mut().graceful_shutdown();
    poll_fn(|context| match connection.as_mut().poll(context) {
        Poll::Pending if seat.client.in_request() => Poll::Pending,
        _ => Poll::Ready(()),
    })
    .await;
}
