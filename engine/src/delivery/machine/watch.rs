//! Telling a sick partition from a dead connection, and both from a slow link.

use std::time::{Duration, Instant};

use super::action::{Action, Notice};
use super::faults::timed_out;
use super::state::{Extent, Machine};
use super::track::Track;
use crate::connection::Trouble;
use crate::settings::Publisher;

const PERIOD: Duration = Duration::from_secs(1);

/// How often a send without an answer is looked at.
fn period(publisher: &Publisher) -> Duration {
    PERIOD.min(publisher.settings.send_timeout / 2)
}

/// A partition that has been silent for longer than `send-timeout-ms` allows.
struct Overdue {
    partition: u32,
    cause: String,
    /// The broker answers, and says that this partition cannot take messages now.
    is_blamed: bool,
}

impl Machine {
    /// A destination that gathers is silent until it is flushed, and bounds its own writes.
    pub(super) fn start_watching(&mut self, publisher: &Publisher, now: Instant) {
        if publisher.settings.gathering.is_none() && self.watch_at.is_none() {
            self.watch_at = Some(now + period(publisher));
        }
    }

    pub(super) fn start_watching_connecting(&mut self, publisher: &Publisher, now: Instant) {
        (self.watch_at, self.slow_step) = (Some(now + period(publisher)), None);
    }

    pub(super) fn watch_connecting(&mut self, publisher: &Publisher, now: Instant) {
        if self.watch_at.is_some_and(|at| at <= now) {
            self.watch_at = Some(now + period(publisher));
            self.actions.push_back(Action::WatchConnecting);
        }
    }

    /// A step of connecting has long been unanswered. Status says so before it times out.
    pub fn connecting_is_slow(&mut self, cause: String, now: Instant) {
        self.slow_step = Some(cause.clone());
        // An earlier attempt's failure says more, and should not come and go.
        if self.failing.is_none() {
            self.report_failing(cause, Extent::Whole, now);
        }
    }

    pub(super) fn watch(&mut self, publisher: &Publisher, now: Instant) {
        if self.watch_at.is_none_or(|at| now < at) {
            return;
        }
        let period = period(publisher);
        self.watch_at = self.has_sends_in_flight().then(|| now + period);
        let is_silent = |it: &Track| it.sends_in_flight() > 0 && now >= it.heard_at + period;
        let silent = (0..).zip(self.all_tracks()).filter(|(_, it)| is_silent(it));
        let silent = silent.map(|(partition, _)| partition).collect();
        self.actions.push_back(Action::Watch(silent));
    }

    /// What the connection says of each silent partition, and of a limit that holds it back.
    pub fn watched(
        &mut self,
        troubles: Vec<(u32, Option<Trouble>)>,
        bottleneck: Option<String>,
        now: Instant,
    ) {
        self.detour.is_slowed_down = bottleneck.is_some();
        let bottleneck = self.rate_bottleneck(now).or(bottleneck);
        self.notify(Notice::Bottleneck(bottleneck));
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
                overdue.push(Overdue {
                    partition,
                    cause: cause.clone().unwrap_or_default(),
                    is_blamed,
                });
            }
            if let Some(cause) = cause {
                track.set_fault(cause, is_blamed, now);
                track.is_answering = false;
                any_fault = true;
            }
        }

        // The evidence against a silent partition would go with the connection.
        (self.detour).review(tracks, &self.earlier, send_timeout, now);
        // A partition that has only just sent may be healthy, and must get no duplicate.
        let may_be_healthy = |track: &Track| {
            track.sends_in_flight() > 0
                && track.fault.is_none()
                && now < track.heard_at + period(&publisher)
        };
        let is_dead = !is_broker_answering
            && self.heard_at.is_none_or(|at| now >= at + send_timeout)
            && !tracks.all.iter().any(may_be_healthy);
        if let Some(first) = overdue.first().filter(|_| is_dead) {
            self.speed.timed_out();
            return self.connection_failed(first.cause.clone(), now);
        }
        for Overdue {
            partition,
            cause,
            is_blamed,
        } in overdue
        {
            let track = &mut tracks.all[partition as usize];
            if track.gave_up_at.is_none_or(|at| now >= at + send_timeout) {
                track.gave_up_at = Some(now);
                let points = Some(track.unfinished_runs());
                let failed = Action::Notify(Notice::AttemptFailed { cause, points });
                (self.actions).extend((!is_blamed).then_some(Action::GiveUp(partition)));
                self.actions.push_back(failed);
            }
        }
        if any_fault {
            self.report_partition_faults(now);
        }
    }

    /// Whether the connection is dead though no send is overdue, because its client's own deadlines
    /// have ended them first. Each retry on it would cost another send timeout.
    pub(super) fn has_timed_out_everywhere(&self, now: Instant) -> bool {
        let Some(settings) = self.publisher.as_ref().map(|it| &it.settings) else {
            return false;
        };
        let shows_life = |track: &Track| {
            track.is_blamed() || track.sends_in_flight() > 0 && !track.has_timed_out
        };
        settings.gathering.is_none()
            && (self.heard_at).is_none_or(|at| now >= at + settings.send_timeout)
            && !self.all_tracks().iter().any(shows_life)
    }

    fn rate_bottleneck(&self, now: Instant) -> Option<String> {
        let has_waiting = self.all_tracks().iter().any(Track::has_any_waiting);
        self.rate.as_ref().filter(|_| has_waiting)?.bottleneck(now)
    }

    /// Has each track that failed back off, and resumes each that has waited long enough.
    pub(super) fn back_off_failed_tracks(&mut self, now: Instant) {
        let Some(tracks) = &mut self.tracks else {
            return;
        };
        let (count, mut any_failed) = (tracks.all.len(), false);
        for at in 0..count {
            let track = &mut tracks.all[at];
            if track.retry_at.take_if(|at| *at <= now).is_some() {
                self.turn.wanted_at = Some(now);
                self.actions.push_back(Action::Resume(at as u32));
            }
            let Some(cause) = track.take_failure(now) else {
                continue;
            };
            let is_reported = track.passing_until.is_some();
            let points = (count > 1).then(|| track.unfinished_runs());
            track.set_fault(cause.clone(), false, now);
            track.back_off(count as u32, now);
            tracks.rewind(at, &mut self.earlier, &mut self.actions);
            let failed = Action::Notify(Notice::AttemptFailed { cause, points });
            self.actions.extend((!is_reported).then_some(failed));
            any_failed = true;
        }
        if any_failed {
            self.forget_unflushed();
            self.report_partition_faults(now);
        }
    }
}
