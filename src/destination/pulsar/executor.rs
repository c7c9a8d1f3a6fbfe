//! Runs the pulsar crate's tasks, and ends them all at once.
//!
//! No option stops the crate from reconnecting and resending, which would hide an outage and
//! meet a broker whose size limit was never asked for. But each of its retries begins with a
//! short sleep, and its timeouts are set to [`NEVER`]. So a short sleep ends the connection.

use std::time::Duration;

use futures::future::BoxFuture;
use pulsar::executor::{Delay, ExecutorKind, Interval, JoinHandle};
use pulsar::{Executor, TokioExecutor};
use tokio_util::sync::CancellationToken;

/// For the crate's timeouts. Delivery has the one that counts.
pub const NEVER: Duration = Duration::from_secs(365 * 24 * 3600);

#[derive(Clone)]
pub struct NoRetries {
    ended: CancellationToken,
}

impl NoRetries {
    pub fn new(ended: CancellationToken) -> Self {
        Self { ended }
    }
}

impl Executor for NoRetries {
    fn spawn(&self, task: BoxFuture<'static, ()>) -> Result<(), ()> {
        // The crate spawns when a producer is dropped, which may be outside the runtime.
        let runtime = tokio::runtime::Handle::try_current().map_err(drop)?;
        runtime.spawn(self.ended.clone().run_until_cancelled_owned(task));
        Ok(())
    }

    fn spawn_blocking<F, Res>(&self, work: F) -> JoinHandle<Res>
    where
        F: FnOnce() -> Res + Send + 'static,
        Res: Send + 'static,
    {
        TokioExecutor.spawn_blocking(work)
    }

    fn interval(&self, period: Duration) -> Interval {
        TokioExecutor.interval(period)
    }

    fn delay(&self, duration: Duration) -> Delay {
        if duration < NEVER / 2 {
            self.ended.cancel();
        }
        TokioExecutor.delay(NEVER)
    }

    fn kind(&self) -> ExecutorKind {
        ExecutorKind::Tokio
    }
}
