//! The three routes.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Query, Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use openssl::sha::sha256;
use serde::Deserialize;
use serde_json::json;
use tokio::time::sleep;

use super::body;
use super::refusal::Refusal;
use super::role::Role;
use crate::input::access;
use crate::input::port::Seat;
use crate::logging::{Throttle, printable};
use crate::status::Monitor;
use sdp_engine::{Engine, Input, NoAck, Refused, Submit, Synced};

/// How long a request waits for room in a full queue.
const PATIENCE: Duration = Duration::from_secs(1);
/// How much longer `ack=broker` waits once the port is closed.
const LAST_ACK_WAIT: Duration = Duration::from_millis(300);

static REFUSALS: Throttle = Throttle::new(Duration::from_secs(10));

struct Shared {
    role: Role,
    engine: Arc<Engine>,
    monitor: Monitor,
    access: access::Current,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Parameters {
    topic: Option<String>,
    ack: Option<Ack>,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Ack {
    Disk,
    Broker,
}

pub fn router(role: Role, monitor: Monitor, access: access::Current) -> Router {
    let engine = monitor.engine.clone();
    let (router, routes) = match role {
        Role::Points => (
            Router::new().route("/v1/points", post(points)),
            "the routes are POST /v1/points, GET /metrics and GET /healthz",
        ),
        Role::Metrics => (
            Router::new(),
            "the routes of this port are GET /metrics and GET /healthz; points go to \
             forwarder.http.listen",
        ),
    };
    let no_such_route = move |status: StatusCode| (status, Json(json!({ "error": routes })));
    router
        .route("/metrics", get(metrics))
        .route("/healthz", get(health))
        .fallback(move || async move { no_such_route(StatusCode::NOT_FOUND) })
        .method_not_allowed_fallback(move || async move {
            no_such_route(StatusCode::METHOD_NOT_ALLOWED)
        })
        .with_state(Arc::new(Shared {
            role,
            engine,
            monitor,
            access,
        }))
}

async fn health(State(shared): State<Arc<Shared>>) -> (StatusCode, String) {
    match shared.engine.accepts_points() {
        Ok(()) => (StatusCode::OK, "ok\n".to_owned()),
        Err(cause) => (StatusCode::SERVICE_UNAVAILABLE, cause + "\n"),
    }
}

async fn metrics(
    State(shared): State<Arc<Shared>>,
    headers: HeaderMap,
) -> Result<Response, Refusal> {
    shared.authorize_metrics(&headers)?;
    let certificates = shared.access.borrow().certificates.clone();
    Ok((
        [(
            header::CONTENT_TYPE,
            prometheus_client::encoding::prometheus_text::CONTENT_TYPE,
        )],
        crate::metrics::render(&shared.monitor, certificates),
    )
        .into_response())
}

async fn points(
    State(shared): State<Arc<Shared>>,
    Extension(seat): Extension<Arc<Seat>>,
    request: Request,
) -> Result<Response, Refusal> {
    shared.accept(request, &seat).await.inspect_err(|refusal| {
        let (status, reason) = refusal.kind();
        let (peer, cause) = (seat.client.peer, refusal.to_string());
        shared.engine.inputs().refused_from(Input::Http, peer, reason, &cause);
        if let Some(suppressed) = REFUSALS.ready() {
            let cause = printable(&cause);
            tracing::warn!(%peer, status = status.as_u16(), suppressed, "refused an HTTP request: {cause}");
        }
    })
}

/// With no token set, everybody passes.
fn demand_one_of(digests: &[Option<[u8; 32]>], headers: &HeaderMap) -> Result<(), Refusal> {
    if digests.iter().all(Option::is_none) {
        return Ok(());
    }
    let given = (headers.get(header::AUTHORIZATION))
        .and_then(|value| value.as_bytes().split_at_checked("bearer ".len()))
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"bearer "))
        .map(|(_, token)| sha256(token.trim_ascii()))
        .ok_or(Refusal::Unauthorized)?;
    let is_known = (digests.iter().flatten()).any(|digest| openssl::memcmp::eq(digest, &given));
    is_known.then_some(()).ok_or(Refusal::Unauthorized)
}

impl Shared {
    fn authorize(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        demand_one_of(&[self.access.borrow().http.token_digest], headers)
    }

    fn authorize_metrics(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        let access = self.access.borrow();
        let access = self.role.demands(&access);
        demand_one_of(&[access.token_digest, access.metrics_token_digest], headers)
    }

    async fn accept(&self, request: Request, seat: &Seat) -> Result<Response, Refusal> {
        let client = &seat.client;
        let (head, body) = request.into_parts();
        self.authorize(&head.headers)?;
        let Query(Parameters { topic, ack }) = Query::try_from_uri(&head.uri)
            .map_err(|rejection| Refusal::BadQuery(rejection.body_text()))?;
        let route = (self.engine.route(topic.as_deref()))
            .map_err(|unknown| Refusal::UnknownTopic(unknown.to_string()))?;

        let mut claim = seat.claim();
        let reading = body::read(&head.headers, body, client, &mut claim);
        let points = match client.dismissed.run_until_cancelled(reading).await {
            Some(points) => points?,
            None if seat.is_stopping() => return Err(Refusal::Queue(Refused::Stopping)),
            None => return Err(Refusal::TooSlow),
        };
        client.our_move();
        claim.shrink_to(points.bytes());
        // The token may have been withdrawn while the body came.
        self.authorize(&head.headers)?;

        let accepted = points.len();
        if accepted > 0 {
            let await_broker = ack == Some(Ack::Broker);
            let origin = format!("http from {}", client.peer);
            let options = Submit {
                patience: PATIENCE,
                await_broker,
                can_wait: false,
                shares_sync: false,
                origin: &origin,
                attempt: None,
            };
            let pending = self.engine.submit(&route, points, options).await;
            let synced = pending
                .map_err(Refusal::Queue)?
                .synced()
                .await
                .map_err(Refusal::Queue)?;
            drop(claim);
            self.engine
                .inputs()
                .accepted_from(Input::Http, client.peer, accepted as u64);
            if await_broker
                && let Err((status, error)) =
                    self.await_ack(synced, route.ack_timeout(), seat).await
            {
                let answer = match error {
                    NoAck::Kept(_) => json!({ "error": error.to_string(), "stored": accepted }),
                    NoAck::Lost(_) => json!({ "error": error.to_string() }),
                };
                return Ok((status, Json(answer)).into_response());
            }
        }
        Ok(Json(json!({ "accepted": accepted })).into_response())
    }

    async fn await_ack(
        &self,
        synced: Synced,
        timeout: Duration,
        seat: &Seat,
    ) -> Result<(), (StatusCode, NoAck)> {
        // In an outage these requests could hold every connection, so they may be dismissed.
        seat.client.waiting_for_broker();
        let dismissed = async {
            tokio::select! {
                biased;
                () = seat.port_closed() => {
                    self.engine.seal();
                    sleep(LAST_ACK_WAIT).await;
                }
                () = seat.client.dismissed.cancelled() => {}
            }
        };
        tokio::select! {
            biased;
            acked = synced.acked() => {
                return acked.map_err(|cause| (StatusCode::BAD_GATEWAY, cause));
            }
            () = sleep(timeout) => {}
            () = dismissed => {}
        }
        Err((
            StatusCode::GATEWAY_TIMEOUT,
            NoAck::Kept("the broker has not acknowledged the points yet".into()),
        ))
    }
}
