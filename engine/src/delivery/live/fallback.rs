//! Switching the queue between a publisher's two destinations, as [`Failover`] decides.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tracing::info;

use super::probing::Prober;
use super::task::Task;
use crate::delivery::failover::{Failover, PROOF_TIME};
use crate::delivery::feed::{Sample, Sampler};
use crate::report::Fault;
use crate::settings::Publisher;

/// While points are queued, this is how often it is seen whether they wait for the destination.
const LOOK_PERIOD: Duration = Duration::from_millis(250);

impl Task {
    /// Delivers to the destination that is in use. A reload does not by itself end the use of the
    /// fallback.
    pub(super) fn choose_destination(&mut self) {
        self.stop_probing();
        let fallback = self.primary.as_ref().and_then(|it| it.fallback.clone());
        if fallback.is_none() {
            self.failover = Failover::START;
        }
        match self.primary.clone().zip(fallback) {
            Some((primary, (_, fallback))) if self.failover.is_on_fallback() => {
                let sampler = &mut self.driver.feed.sampler;
                (sampler.get_or_insert_with(|| Sampler::new(primary.clone()))).set_primary(primary);
                self.deliver_to(Some(fallback));
            }
            _ => {
                self.driver.feed.sampler = None;
                self.store.report.set_fallback(None);
                self.deliver_to(self.primary.clone());
            }
        }
    }

    pub(super) fn stop_probing(&mut self) {
        self.prober = None;
        self.failover.restart_proof();
    }

    /// Returns when to do so again.
    pub(super) fn consider_failover(&mut self) -> Option<Instant> {
        let (mut after, _) = *self.primary.as_ref()?.fallback.as_ref()?;
        let (primary, now) = (self.primary.clone()?, self.store.host.now());
        if std::mem::take(&mut self.driver.feed.has_primary_acked) {
            self.failover.primary_acked();
        }
        if self.driver.machine.take_refusal() {
            self.failover.primary_refused();
        }
        if self.failover.has_just_returned() {
            // The first answer will take about as long as the last probe's did.
            after = after.max(2 * self.probe_time);
        }
        let has_points = self.store.log.usage().queued_points > 0;
        let is_waiting = has_points && self.driver.machine.awaits_destination();
        if self.failover.observe(is_waiting, after, now) {
            self.switch_to_fallback(after, now);
        }
        if self.driver.machine.is_held() {
            self.stop_probing();
            return None;
        }
        let probe_at = self
            .failover
            .is_on_fallback()
            .then(|| self.probe(&primary, now));
        let look_at = has_points.then(|| now + LOOK_PERIOD);
        let times = [look_at, probe_at.flatten(), self.failover.switch_at(after)];
        times.into_iter().flatten().min()
    }

    fn switch_to_fallback(&mut self, after: Duration, now: Instant) {
        let report = &self.store.report;
        let cause = (report.faults.ongoing(Fault::Delivery))
            .map_or("it does not answer".into(), |(error, _)| error.text);
        let after = humantime::format_duration(after);
        let text = format!(
            "using the fallback, because the first destination acknowledged nothing for {after}: \
             {cause}"
        );
        report.faults.report(Fault::Fallback, &text);
        report.set_fallback(Some(cause));
        // Its answers have been waited for long enough.
        self.driver.machine.reconnect(now);
        self.driver.release();
        self.choose_destination();
    }

    /// Returns when the next probe is due.
    fn probe(&mut self, primary: &Arc<Publisher>, now: Instant) -> Option<Instant> {
        self.driver.feed.take_sample();
        let sample = self.driver.feed.sampler.as_ref().and_then(Sampler::latest);
        let prober = (self.prober).get_or_insert_with(|| Prober::new(self.store.clone(), primary));
        let outcome = prober.act(sample, self.failover.are_probes_acked(), now);
        let due_at = prober.due_at(now);
        if let Some(Ok(sent_at)) = outcome {
            self.probe_time = match sample {
                Some(Sample::Points(..)) => now - sent_at,
                // Connecting tells nothing of how long an answer takes.
                _ => primary.settings.send_timeout / 2,
            };
        }
        match outcome {
            Some(Ok(sent_at)) if self.failover.probe_acked(sent_at) => {
                info!(
                    publisher = self.store.name.get(),
                    "the first destination is acknowledging again, so the fallback is no longer \
                     used"
                );
                self.choose_destination();
            }
            Some(Ok(_)) => {
                let seconds = PROOF_TIME.as_secs();
                let state = format!(
                    "it is acknowledging again, and delivery switches back after {seconds} s \
                     without a failure"
                );
                self.store.report.set_fallback(Some(state));
            }
            Some(Err(cause)) => {
                self.failover.restart_proof();
                self.store.report.set_fallback(Some(cause));
            }
            None => {}
        }
        due_at
    }
}
