//! A runtime for each socket.
//!
//! The AMQP crate's tasks outlive their handles, and spin, for as long as the peer is silent.
//! Dropping their runtime ends them and closes the socket.

use tokio_util::sync::CancellationToken;

pub const CLOSED: &str = "the connection to Event Hubs was closed";
pub const PANICKED: &str = "the Event Hubs client panicked";

/// Blocks until the work is done or stopped.
pub fn on_own_runtime<T>(
    stop: &CancellationToken,
    work: impl Future<Output = Result<T, String>>,
) -> Result<T, String> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(|error| format!("cannot start the Event Hubs client: {error}"))?;
    let ended = runtime.block_on(stop.run_until_cancelled(work));
    runtime.shutdown_background();
    ended.unwrap_or_else(|| Err(CLOSED.into()))
}
