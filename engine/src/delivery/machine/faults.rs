//! Saying what is failing, and when that is over.

use std::time::Instant;

use super::action::Notice;
use super::state::{Extent, Machine};
use super::track::Track;
use crate::report::PartitionFault;
use crate::settings::Publisher;

const MAX_PARTITIONS_NAMED: usize = 8;

pub(super) fn timed_out(publisher: &Publisher, why: Option<&str>) -> String {
    let waited = humantime::format_duration(publisher.settings.send_timeout);
    let why = why.unwrap_or("check the broker and the network");
    format!("no answer from the broker in {waited} (send-timeout-ms): {why}")
}

impl Machine {
    pub(super) fn report_failing(&mut self, cause: String, extent: Extent, now: Instant) {
        let partitions = match extent {
            Extent::Whole => Vec::new(),
            Extent::SomePartitions => self.partition_faults(now),
        };
        self.failing = Some(extent);
        self.notify(Notice::Failing { cause, partitions });
    }

    pub(super) fn report_partition_faults(&mut self, now: Instant) {
        let faults = self.partition_faults(now);
        let Some(first) = faults.first() else {
            return;
        };
        if !self.are_other_partitions_working() {
            return self.report_failing(first.cause.clone(), Extent::Whole, now);
        }
        let named = faults.iter().take(MAX_PARTITIONS_NAMED);
        let numbers: Vec<_> = named.map(|it| it.partition.to_string()).collect();
        let which = match faults.len() {
            1 => format!("partition {}", first.partition),
            ..=MAX_PARTITIONS_NAMED => format!("partitions {}", numbers.join(", ")),
            _ => format!("partitions {} and more", numbers.join(", ")),
        };
        let cause = format!("{which}: {}", first.cause);
        self.report_failing(cause, Extent::SomePartitions, now);
    }

    /// An outage is first noticed on one partition too. So partitions are named only on evidence
    /// that the rest work: the broker blames them, or it has acked others meanwhile.
    fn are_other_partitions_working(&self) -> bool {
        let faults = self.all_tracks().iter().filter_map(|it| it.fault.as_ref());
        let mut others = self.all_tracks().iter().filter(|it| it.fault.is_none());
        others.any(|other| {
            faults.clone().all(|fault| {
                // An ack from just before an outage proves nothing if the next one has not come.
                let proves_from = match other.sends_in_flight() {
                    0 => fault.sent_at,
                    _ => fault.since,
                };
                fault.is_blamed || other.acked_at.is_some_and(|at| at >= proves_from)
            })
        })
    }

    fn partition_faults(&self, now: Instant) -> Vec<PartitionFault> {
        let describe = |(partition, track): (u32, &Track)| {
            let fault = track.fault.as_ref()?;
            Some(PartitionFault {
                partition,
                cause: fault.cause.clone(),
                failing_for_ms: (now - fault.since).as_millis() as u64,
            })
        };
        (0..).zip(self.all_tracks()).filter_map(describe).collect()
    }

    /// While points wait, only an ack proves that the trouble is over.
    pub(super) fn note_recovery(&mut self, is_acked: bool, now: Instant) {
        let Some(tracks) = self.tracks.as_mut().filter(|_| self.failing.is_some()) else {
            return;
        };
        let parts = tracks.parts();
        let is_unreadable = (parts.iter()).any(|&it| self.read_retry_at[it as usize].is_some());
        let (mut is_caught_up, mut has_changed) = (true, false);
        for at in 0..tracks.all.len() {
            let track = &tracks.all[at];
            match track.is_empty() && track.sends_in_flight() == 0 && tracks.has_read_all(track) {
                true => has_changed |= tracks.all[at].fault.take().is_some(),
                false => is_caught_up = false,
            }
        }
        let is_sound = !is_unreadable && tracks.all.iter().all(|it| it.fault.is_none());
        if is_sound && (is_acked || is_caught_up) {
            (self.failing, self.renewal.fruitless_since) = (None, None);
            self.backoff.reset();
            self.notify(Notice::Recovered);
        } else if has_changed {
            self.report_partition_faults(now);
        }
    }
}
