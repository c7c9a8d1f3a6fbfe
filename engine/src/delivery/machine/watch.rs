//! Telling a sick partition from a dead connection, and both from a slow link.

use std::time::{Duration, Instant};

use super::Machine;
use crate::connection::Trouble;
use crate::delivery::action::{Action, News};
use crate::delivery::track::Track;
use crate::report::PartitionFault;
use crate::settings::Publisher;

const PERIOD: Duration = Duration::from_secs(1);

/// How often a send without an answer is looked at.
pub(super) fn period(publisher: &Publisher) -> Duration {
    PERIOD.min(publisher.settings.send_timeout / 2)
}

pub(super) fn timed_out(publisher: &Publisher, why: Option<&str>) -> String {
    let waited = humantime::format_duration(publisher.settings.send_timeout);
    let why = why.unwrap_or("check the broker and the network");
    format!("no answer from the broker in {waited} (send-timeout-ms): {why}")
}

impl Machine {
    pub(super) fn watch(&mut self, now: Instant) {
        let (Some(tracks), Some(publisher)) = (&self.tracks, &self.publisher) else {
            return;
        };
        if self.watch_at.is_none_or(|at| now < at) {
            return;
        }
        let period = period(publisher);
        self.watch_at = (tracks.flights() > 0).then(|| now + period);
        let is_silent = |track: &Track| track.flights() > 0 && now >= track.heard_at + period;
        let silent = (0..).zip(&tracks.all).filter(|(_, track)| is_silent(track));
        self.out
            .push_back(Action::Watch(silent.map(|(at, _)| at).collect()));
    }

    /// What the connection says of the silent partitions.
    pub fn watched(&mut self, troubles: Vec<(u32, Option<Trouble>)>, now: Instant) {
        let (Some(tracks), Some(publisher)) = (&mut self.tracks, self.publisher.clone()) else {
            return;
        };
        let send_timeout = publisher.settings.send_timeout;
        let (mut overdue, mut is_broker_answering, mut any_fault) = (Vec::new(), false, false);
        for (partition, trouble) in troubles {
            let track = &mut tracks.all[partition as usize];
            let allowed = send_timeout + self.speed.crossing_time(track.bytes_ahead());
            let is_blamed = trouble.as_ref().is_some_and(|it| it.is_broker_answering);
            let mut cause = trouble.map(|trouble| trouble.cause);
            is_broker_answering |= is_blamed;
            if now >= track.heard_at + allowed {
                if !is_blamed {
                    cause = Some(timed_out(&publisher, cause.as_deref()));
                }
                let is_new = track.gave_up_at.is_none_or(|at| now >= at + send_timeout);
                overdue.push((
                    partition,
                    cause.clone().unwrap_or_default(),
                    is_blamed,
                    is_new,
                ));
            }
            any_fault |= cause.is_some();
            cause
                .into_iter()
                .for_each(|cause| track.set_fault(cause, now));
        }

        // A partition that has only just sent may be healthy, and must get no duplicate.
        let may_be_healthy = |track: &Track| {
            track.flights() > 0
                && track.fault.is_none()
                && now < track.heard_at + period(&publisher)
        };
        let is_dead = !is_broker_answering
            && self.heard_at.is_none_or(|at| now >= at + send_timeout)
            && !tracks.all.iter().any(may_be_healthy);
        if let Some((_, cause, ..)) = overdue.first().filter(|_| is_dead) {
            self.speed.timed_out();
            return self.connection_failed(cause.clone(), now);
        }
        for (partition, cause, is_blamed, _) in overdue.into_iter().filter(|it| it.3) {
            let track = &mut tracks.all[partition as usize];
            track.gave_up_at = Some(now);
            let points = Some(track.runs());
            self.out
                .extend((!is_blamed).then_some(Action::GiveUp(partition)));
            self.out
                .push_back(Action::Tell(News::TryFailed { cause, points }));
        }
        if any_fault {
            self.tell_faults(now);
        }
    }

    pub(super) fn back_off_failed_tracks(&mut self, now: Instant) {
        let Some(tracks) = &mut self.tracks else {
            return;
        };
        let (count, mut any_failed) = (tracks.all.len(), false);
        for at in 0..count {
            let track = &mut tracks.all[at];
            if track
                .retry_at
                .take_if(|retry_at| *retry_at <= now)
                .is_some()
            {
                self.out.push_back(Action::Resume(at as u32));
            }
            let Some(cause) = track.take_failure() else {
                continue;
            };
            let points = (count > 1).then(|| track.runs());
            track.set_fault(cause.clone(), now);
            track.back_off(count as u32, now);
            tracks.rewind(at, &mut self.earlier, &mut self.out);
            self.out
                .push_back(Action::Tell(News::TryFailed { cause, points }));
            any_failed = true;
        }
        if any_failed {
            self.gathered.restart();
            self.tell_faults(now);
        }
    }

    pub(super) fn partition_faults(&self, now: Instant) -> Vec<PartitionFault> {
        let tracks = self.tracks.iter().flat_map(|tracks| &tracks.all);
        let fault = |(partition, track): (u32, &Track)| {
            let (cause, since) = track.fault.clone()?;
            Some(PartitionFault {
                partition,
                cause,
                failing_for_ms: (now - since).as_millis() as u64,
            })
        };
        (0..).zip(tracks).filter_map(fault).collect()
    }

    pub(super) fn tell_faults(&mut self, now: Instant) {
        let faults = self.partition_faults(now);
        let Some(first) = faults.first() else {
            return;
        };
        let numbers: Vec<_> = faults
            .iter()
            .take(8)
            .map(|it| it.partition.to_string())
            .collect();
        let more = if faults.len() > numbers.len() {
            " and more"
        } else {
            ""
        };
        let cause = match numbers.len() {
            _ if self.tracks.as_ref().is_some_and(|it| it.all.len() == 1) => first.cause.clone(),
            1 => format!("partition {}: {}", first.partition, first.cause),
            _ => format!("partitions {}{more}: {}", numbers.join(", "), first.cause),
        };
        self.is_failing = true;
        self.tell(News::Failing(cause, faults));
    }

    /// With points waiting, only an ack proves that the trouble is over.
    pub(super) fn note_recovery(&mut self, is_acked: bool, now: Instant) {
        let Some(tracks) = self.tracks.as_mut().filter(|_| self.is_failing) else {
            return;
        };
        let (mut is_caught_up, mut has_changed) = (true, false);
        for at in 0..tracks.all.len() {
            let track = &tracks.all[at];
            match track.is_empty() && track.flights() == 0 && tracks.has_read_all(track) {
                true => has_changed |= tracks.all[at].fault.take().is_some(),
                false => is_caught_up = false,
            }
        }
        if tracks.all.iter().all(|it| it.fault.is_none()) && (is_acked || is_caught_up) {
            self.is_failing = false;
            self.backoff.reset();
            self.tell(News::Recovered);
        } else if has_changed {
            self.tell_faults(now);
        }
    }
}
