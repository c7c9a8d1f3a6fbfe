//! Sending the first destination a probe every few seconds, while the fallback is in use.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::BoxFuture;

use crate::delivery::driver::Driver;
use crate::delivery::feed::{ProbeFeed, Sample};
use crate::progress::Progress;
use crate::settings::Publisher;
use crate::store::Store;

const PERIOD: Duration = Duration::from_secs(5);

pub(super) struct Prober {
    store: Arc<Store>,
    publisher: Arc<Publisher>,
    /// The latest probe, or the connection that it has left for the next one.
    current: Option<Probe>,
    /// One probe that is late goes on beside the next ones, for a link that is only slow.
    late: Option<Probe>,
    due_at: Instant,
}

struct Probe {
    driver: Driver<ProbeFeed>,
    /// When the sample was sent that has no outcome yet.
    sent_at: Option<Instant>,
    /// A probe without points proves something only by connecting anew.
    is_reusable: bool,
}

/// When the probe was sent that got through, or why one did not.
pub(super) type Outcome = Result<Instant, String>;

impl Prober {
    pub fn new(store: Arc<Store>, primary: &Publisher) -> Self {
        Self {
            publisher: Arc::new(primary.for_probe()),
            current: None,
            late: None,
            due_at: store.host.now() + PERIOD,
            store,
        }
    }

    /// While probes are being acked, a slow one is waited for.
    pub fn act(
        &mut self,
        sample: Option<&Sample>,
        are_acked: bool,
        now: Instant,
    ) -> Option<Outcome> {
        let mut outcome = self.collect_outcome();
        let is_pending = self.current.as_ref().is_some_and(|it| it.sent_at.is_some());
        if outcome.is_some() || now < self.due_at || is_pending && are_acked {
            return outcome;
        }
        if let Some(probe) = self.current.take_if(|_| is_pending) {
            let trouble = probe.driver.feed.trouble.clone();
            outcome = Some(Err(trouble.unwrap_or_else(|| "it does not answer".into())));
            self.late.get_or_insert(probe);
        }
        self.due_at = now + PERIOD;
        if let Some(sample) = sample {
            self.send(sample.clone(), now);
        }
        outcome
    }

    /// When the next probe is due, unless that is past and waits for the answer to the last one.
    pub fn due_at(&self, now: Instant) -> Option<Instant> {
        let is_pending = self.current.as_ref().is_some_and(|it| it.sent_at.is_some());
        (self.due_at > now || !is_pending).then_some(self.due_at)
    }

    fn collect_outcome(&mut self) -> Option<Outcome> {
        match self.late.as_mut().and_then(Probe::act) {
            Some(Ok(sent_at)) => {
                self.current = self.late.take().filter(|it| it.is_reusable);
                // It has shown nothing about the time before its answer.
                return Some(Ok(sent_at.max(self.due_at - PERIOD)));
            }
            Some(Err(_)) => self.late = None,
            None => {}
        }
        let outcome = self.current.as_mut()?.act()?;
        self.current
            .take_if(|it| outcome.is_err() || !it.is_reusable);
        self.late.take_if(|_| outcome.is_ok());
        Some(outcome)
    }

    fn send(&mut self, sample: Sample, now: Instant) {
        let has_points = matches!(sample, Sample::Points(..));
        let mut driver = match self.current.take().filter(|_| has_points) {
            Some(earlier) => earlier.driver,
            None => {
                let feed = ProbeFeed::new(self.store.clone());
                let mut driver = Driver::new(feed, Progress::default(), &self.store.host);
                driver.machine.configure(Some(self.publisher.clone()));
                driver
            }
        };
        driver.feed.offer(sample);
        driver.machine.more_is_sealed(now);
        driver.wake();
        self.current = Some(Probe {
            driver,
            sent_at: Some(now),
            is_reusable: has_points,
        });
    }

    pub fn waits(&mut self) -> impl Iterator<Item = BoxFuture<'_, ()>> {
        let probes = self.current.iter_mut().chain(&mut self.late);
        probes.map(|probe| probe.driver.wait().boxed())
    }
}

impl Probe {
    fn act(&mut self) -> Option<Outcome> {
        // A verdict shows as well as an ack that the destination works. The search for the point to
        // blame is left to live delivery, since with slow answers it would outlast many probes.
        if self.driver.machine.take_refusal() {
            self.is_reusable = false;
            return self.sent_at.take().map(Ok);
        }
        // A failure must be seen before the machine goes on to retry.
        let outcome = self.driver.feed.take_outcome().or_else(|| {
            self.driver.act();
            self.driver.feed.take_outcome()
        })?;
        let sent_at = self.sent_at.take();
        outcome.map(|()| sent_at).transpose()
    }
}
