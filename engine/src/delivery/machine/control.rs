//! Reloads, pauses and stops. Each waits for the answers that are on their way, so that nothing
//! which the broker acked is sent again.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::action::{Action, Notice};
use super::link::Link;
use super::state::{Hold, Machine};
use super::track::Track;
use crate::settings::Publisher;

/// A partition that has been silent this long, beyond what its link takes, is not waited for.
const SETTLE_TIME: Duration = Duration::from_secs(2);
const RECHECK_PERIOD: Duration = Duration::from_millis(100);
/// A client that is dropped while it connects takes a while to end, so that is done seldom.
const ABANDON_PERIOD: Duration = Duration::from_secs(1);

impl Machine {
    /// With `None` it delivers nothing.
    pub fn configure(&mut self, publisher: Option<Arc<Publisher>>) {
        self.control.next_publisher = Some(publisher);
    }

    pub fn hold(&mut self, hold: Hold, is_held: bool) {
        self.control.holds[hold as usize] = is_held;
    }

    pub fn is_held(&self) -> bool {
        self.control.holds.contains(&true)
    }

    /// Drops the connection without waiting, which takes back what its client still holds.
    pub fn reconnect(&mut self, now: Instant) {
        if self.link == Link::Up {
            self.disconnect(now);
        }
    }

    /// Cuts every backoff short.
    pub fn retry_now(&mut self, now: Instant) {
        if let Link::Down { retry_at } = &mut self.link {
            *retry_at = None;
        }
        for track in self.tracks.iter_mut().flat_map(|tracks| &mut tracks.all) {
            track.retry_at = track.retry_at.map(|_| now);
            track.passing_until = track.passing_until.map(|_| now);
        }
    }

    /// Whether it waits for the destination, rather than by its own choice.
    pub fn awaits_destination(&self) -> bool {
        let gathers = (self.publisher.as_ref()).is_some_and(|it| it.settings.gathering.is_some());
        let awaits_answer = self.has_sends_in_flight() && !gathers;
        !self.is_held() && (self.failing.is_some() || self.link != Link::Up || awaits_answer)
    }

    /// How long the last ack took, from its send or else from its flush.
    pub fn answer_time(&self) -> Option<Duration> {
        self.answer_time
    }

    /// Whether nothing is in flight, nothing will be, and the feed has the last progress.
    pub fn is_at_rest(&self) -> bool {
        (self.is_held() || self.publisher.is_none())
            && matches!(self.link, Link::Down { .. })
            && self.control.next_publisher.is_none()
            && self.unreleased_points.is_none()
            && self.actions.is_empty()
    }

    /// Applies a pending reload or pause. Returns false until the sends in flight are answered.
    pub(super) fn apply_control(&mut self, now: Instant) -> bool {
        self.control.recheck_at = None;
        if self.control.next_publisher.is_none() && !self.is_held() {
            return true;
        }
        match self.link {
            Link::Down { .. } => {}
            Link::Connecting { .. } => {
                let allowed_at = self.control.abandoned_at.map(|at| at + ABANDON_PERIOD);
                if !self.is_held() && allowed_at.is_some_and(|at| now < at) {
                    self.control.recheck_at = allowed_at;
                    return false;
                }
                self.control.abandoned_at = Some(now);
                self.disconnect(now);
            }
            Link::Up => {
                if !self.await_answers(SETTLE_TIME, now) {
                    return false;
                }
                self.disconnect(now);
            }
        }
        if let Some(next) = self.control.next_publisher.take() {
            self.adopt(next);
        }
        true
    }

    /// Returns whether every answer that can still be hoped for is in. A partition with no
    /// known fault of its own gets at least `least_time`.
    pub(super) fn await_answers(&mut self, least_time: Duration, now: Instant) -> bool {
        let Some(publisher) = self.publisher.clone() else {
            return true;
        };
        let is_flushing = self.unflushed.flushing_since.is_some();
        if publisher.settings.is_exactly_once && self.has_sends_in_flight() && !is_flushing {
            self.begin_flush(now);
            return false;
        }
        let is_awaited = |track: &Track| {
            // Nothing watches for timeouts meanwhile, so a longer wait would hide a silent partition.
            let usual_time = (3 * track.window.latency.max(self.speed.latest_latency()))
                .min(publisher.settings.send_timeout);
            let patience = match publisher.settings.gathering {
                Some(_) if is_flushing => Duration::MAX,
                Some(_) => Duration::ZERO,
                None if track.fault.is_some() && !track.is_answering => SETTLE_TIME.max(usual_time),
                None => least_time.max(usual_time) + self.speed.crossing_time(track.bytes_ahead()),
            };
            let heard_at =
                (track.handed_over_at).map_or(track.heard_at, |at| at.max(track.heard_at));
            track.sends_in_flight() > 0 && now - heard_at < patience
        };
        let are_in = !self.all_tracks().iter().any(is_awaited);
        self.control.recheck_at = (!are_in).then(|| now + RECHECK_PERIOD);
        are_in
    }

    /// Empties the tracks once their answers are in, and returns whether it has. A partition that
    /// gives none costs the connection, since the client holds its messages too.
    pub(super) fn empty_tracks_once_answered(&mut self, now: Instant) -> bool {
        // Nobody is waiting for this as for a command, so an ack gets all of its usual time.
        let timeout = (self.publisher.as_ref()).map_or(SETTLE_TIME, |it| it.settings.send_timeout);
        if !self.await_answers(timeout, now) {
            return false;
        }
        if self.has_sends_in_flight() {
            self.disconnect(now);
        } else {
            // A partition that has failed takes no more until it is resumed.
            let failed = (0..)
                .zip(self.all_tracks())
                .filter(|(_, it)| it.has_failed());
            let resumes: Vec<_> = failed
                .map(|(partition, _)| Action::Resume(partition))
                .collect();
            self.actions.extend(resumes);
            self.drop_held_points(now);
        }
        true
    }

    fn adopt(&mut self, next: Option<Arc<Publisher>>) {
        self.drop_tracks();
        let limits = |it: &Arc<Publisher>| {
            let settings = &it.settings;
            [
                settings.max_bytes_per_second,
                settings.max_messages_per_second,
            ]
        };
        if next.as_ref().map(limits) != self.publisher.as_ref().map(limits) {
            self.rate = None;
        }
        if next.is_none() && self.failing.take().is_some() {
            self.notify(Notice::Recovered);
        }
        self.publisher = next;
        self.fresh_first.next_split = None;
        self.link = Link::Down { retry_at: None };
        self.backoff.reset();
    }
}
