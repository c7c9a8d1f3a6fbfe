//! Which of a publisher's two destinations the queue drains to.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::BoxFuture;
use tracing::info;

use super::Driver;
use super::probe::{self, Sample};
use crate::report::Fault;
use crate::settings::Publisher;

const LOOK_PERIOD: Duration = Duration::from_millis(250);
const SAMPLE_PERIOD: Duration = Duration::from_secs(2);
/// After a return, the time for the first ack. Connecting alone may outlast a short `after-ms`.
const BENEFIT_OF_DOUBT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Failover {
    /// Only if it has a fallback.
    primary: Option<Arc<Publisher>>,
    /// Since when points have waited for it without an ack.
    waiting_since: Option<Instant>,
    is_on_fallback: bool,
    has_just_returned: bool,
    /// Ends once the primary works again.
    pub probing: Option<BoxFuture<'static, ()>>,
    sample: Sample,
    sampled_at: Option<Instant>,
}

impl Failover {
    /// Its points may have been discarded.
    pub fn forget_sample(&mut self) {
        (*self.sample.lock(), self.sampled_at) = (None, None);
    }

    pub fn acked(&mut self) {
        (self.waiting_since, self.has_just_returned) = (None, false);
    }
}

impl Driver {
    /// A reload does not by itself end the use of the fallback.
    pub(super) fn configure(&mut self, publisher: Option<Arc<Publisher>>) {
        let fallback = publisher.as_ref().and_then(|it| it.fallback.clone());
        self.failover.primary = publisher.clone().filter(|_| fallback.is_some());
        self.failover.probing = None;
        match fallback.filter(|_| self.failover.is_on_fallback) {
            Some((_, fallback)) => self.machine.configure(Some(fallback)),
            None => self.use_primary(publisher),
        }
    }

    /// Returns when to do so again.
    pub(super) fn consider_failover(&mut self) -> Option<Instant> {
        let (primary, now) = (self.failover.primary.clone()?, self.store.host.now());
        let (mut after, fallback) = primary.fallback.clone()?;
        if self.failover.has_just_returned {
            after = after.max(BENEFIT_OF_DOUBT);
        }
        if self.machine.is_held() {
            (self.failover.waiting_since, self.failover.probing) = (None, None);
            return None;
        }
        let has_points = self.store.log.usage().queued_points > 0;
        if !self.failover.is_on_fallback {
            let since = self.failover.waiting_since.unwrap_or(now);
            self.failover.waiting_since =
                (has_points && self.machine.awaits_broker()).then_some(since);
            if self.failover.waiting_since.is_none() || now < since + after {
                return has_points.then(|| (since + after).min(now + LOOK_PERIOD));
            }
            self.use_fallback(fallback, after, now);
        }
        self.take_sample(now);
        if self.failover.probing.is_none() {
            self.failover.probing = Some(
                probe::until_it_works(self.store.clone(), primary, self.failover.sample.clone())
                    .boxed(),
            );
        }
        has_points.then(|| now + SAMPLE_PERIOD)
    }

    fn use_fallback(&mut self, fallback: Arc<Publisher>, after: Duration, now: Instant) {
        let report = &self.store.report;
        let cause = report
            .faults
            .ongoing(Fault::Delivery)
            .map_or("it does not answer".into(), |(error, _)| error.text);
        let after = humantime::format_duration(after);
        report.faults.report(
            Fault::Fallback,
            &format!("using the fallback, as nothing was acked for {after}: {cause}"),
        );
        report.set_fallback(Some(cause));
        self.failover.is_on_fallback = true;
        // Its answers have been waited for long enough.
        self.machine.reconnect(now);
        self.machine.release(now);
        self.perform_decided();
        self.machine.configure(Some(fallback));
    }

    pub(super) fn return_to_primary(&mut self) {
        info!(
            publisher = self.store.name.get(),
            "the first destination acks again, so the fallback is no longer used"
        );
        self.use_primary(self.failover.primary.clone());
        self.failover.has_just_returned = true;
    }

    fn use_primary(&mut self, publisher: Option<Arc<Publisher>>) {
        let failover = &mut self.failover;
        if failover.is_on_fallback || failover.primary.is_none() {
            *failover = Failover {
                primary: failover.primary.take(),
                ..Failover::default()
            };
        }
        self.store.report.set_fallback(None);
        self.machine.configure(publisher);
    }

    /// Also comes before each read, as a fallback that keeps up leaves nothing waiting for long.
    pub(super) fn take_sample(&mut self, now: Instant) {
        let failover = &mut self.failover;
        if let Some(primary) = failover
            .primary
            .as_ref()
            .filter(|_| failover.is_on_fallback)
            && failover
                .sampled_at
                .is_none_or(|at| now >= at + SAMPLE_PERIOD)
            && let done = self.releaser.progress.lock().clone()
            && let Some(probe) = probe::oldest_undelivered(&self.store, primary, done)
        {
            (*failover.sample.lock(), failover.sampled_at) = (Some(probe), Some(now));
        }
    }
}
