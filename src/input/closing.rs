//! How the listeners close without breaking a request.
//!
//! A sender cannot tell whether a request that got no answer was stored. So a connection is closed
//! only between requests, and an HTTP client is told beforehand.
//!
//! 1. The stop is announced. Every HTTP answer from then on says `Connection: close`.
//! 2. The listeners stop accepting. Where a supervisor holds the ports, new connections wait for
//!    the next process. Those that are open finish their requests, and quiet ones are closed.
//! 3. The rest are dismissed. They get answers only for what was submitted already.

use std::pin::pin;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::clients::{Client, Clients, HTTP};

/// A client that has been silent this long is not expected to send just as we close.
pub(super) const QUIET: Duration = Duration::from_secs(2);
pub(super) const RECHECK: Duration = Duration::from_millis(20);
/// The length of step 2. Unless the ports are held, senders are refused meanwhile, so it is short.
const LAST_REQUESTS: Duration = Duration::from_millis(600);

/// One token for each step, cancelled as the step begins.
#[derive(Clone, Default)]
pub struct Closing {
    pub(super) announced: CancellationToken,
    pub(super) accepts_no_more: CancellationToken,
    pub(super) dismisses_all: CancellationToken,
}

impl Closing {
    /// Returns `None` if the stop is announced first.
    pub async fn unless_announced<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        self.announced.run_until_cancelled(work).await
    }

    /// Step 1. Returns once each HTTP connection that was open has been told, or is quiet.
    pub async fn announce(&self, clients: &Clients) {
        self.announced.cancel();
        let announced_at = Instant::now();
        let is_awaited =
            |client: &Client| client.opened_at <= announced_at && client.silence() < QUIET;
        while (clients.of(HTTP).iter()).any(|it| is_awaited(it)) {
            sleep(RECHECK).await;
        }
    }

    /// Steps 2 and 3. Returns once the `listeners` have ended, which should be by `deadline`.
    pub async fn close(&self, listeners: JoinSet<()>, deadline: Instant) {
        self.accepts_no_more.cancel();
        let mut ended = pin!(listeners.join_all());
        let last_requests = LAST_REQUESTS.min((deadline - Instant::now()) * 2 / 3);
        if timeout(last_requests, &mut ended).await.is_err() {
            self.dismisses_all.cancel();
            ended.await;
        }
    }
}
