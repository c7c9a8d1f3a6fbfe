//! The order of a stop. Input closes last, because SDP keeps nothing that we do not take.

use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;
use tracing::info;

use sdp_engine::Engine;

/// Kept back from delivery, for the last requests to be synced and answered.
const CLOSING_TIME: Duration = Duration::from_millis(1500);
/// From the last connection's end to the exit. Senders are refused meanwhile, so it is short.
const LAST_STEP: Duration = Duration::from_millis(500);

/// Delivers what is queued while the listeners go on, closes them, and stops the engine.
/// `meanwhile` is whatever else may take until they close.
pub(super) async fn in_order(
    engine: &Engine,
    meanwhile: impl Future<Output = ()>,
    (servers, close_input): (JoinSet<()>, &CancellationToken),
    deadline: Instant,
) {
    let closing_time = CLOSING_TIME.min((deadline - Instant::now()) / 2);
    let closing = deadline - closing_time;
    _ = tokio::join!(
        engine.deliver_queued(closing.into()),
        timeout_at(closing, meanwhile)
    );

    close_input.cancel();
    let has_senders = !servers.is_empty();
    _ = timeout_at(deadline - closing_time / 3, servers.join_all()).await;
    let last_deadline = match has_senders {
        true => deadline.min(Instant::now() + LAST_STEP),
        false => deadline,
    };
    engine.shutdown(last_deadline.into()).await;
    for queue in engine.queues() {
        match queue.queued_points() {
            0 => {}
            points => info!(publisher = queue.name(), "{points} points stay on disk"),
        }
    }
}
