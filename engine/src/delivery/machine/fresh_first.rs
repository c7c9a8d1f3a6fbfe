//! `backlog: fresh-first`: new points go ahead, and the backlog drains in the capacity that is left.
//!
//! When an ack shows that live points are late, the feed is split at its end. Each track then holds
//! two parts, the live points after the split and the backlog before it, and sends both through its
//! one window. The backlog ends when the cursor reaches the split.

use std::time::{Duration, Instant};

use sdp_storage::Position;

use super::action::Action;
use super::state::{Machine, SlowAcks, Terms};
use super::track::Track;
use crate::progress::Part;
use crate::settings::{Backlog, Publisher};

/// Live points are late once they have waited this long, beyond the wait for a batch or a flush.
const LATE_AFTER: Duration = Duration::from_secs(10);
/// Each split is remembered until the backlog reaches it. A link that is slower than the input
/// needs one after another, so [`LATE_AFTER`] doubles with each this many, which bounds their number.
const SPLITS_PER_DOUBLING: usize = 64;
const MAX_DOUBLINGS: usize = 24;
const ASK_PERIOD: Duration = Duration::from_secs(1);
/// The part that goes second may delay the other by about this long.
const MAX_QUEUEING: Duration = Duration::from_secs(1);
/// How long acks must be slow before that is taken for a longer round trip.
const ROUND_TRIP_PROOF: Duration = Duration::from_secs(10);

impl Machine {
    /// Points from `position` on are to go first. Nothing there has been read.
    pub fn split_at(&mut self, position: Position) {
        self.fresh_first.next_split = Some(position);
        self.fresh_first.is_short_of_room = false;
    }

    /// Whether new points are going ahead of a backlog.
    pub fn is_overtaking(&self) -> bool {
        self.earlier.split().is_some()
    }

    /// Two parts leave more files partly delivered than one does. So while the feed is short of room
    /// the backlog goes first, or senders would be refused that delivery in order would have served.
    pub fn set_short_of_room(&mut self, is_short: bool) {
        self.fresh_first.is_short_of_room = is_short;
    }

    pub(super) fn may_overtake(&self, publisher: &Publisher, terms: Terms) -> bool {
        let settings = &publisher.settings;
        // In a compacted topic, an old value that came late would erase a new one of its key.
        let needs_order = terms.may_be_compacted && !settings.batching.enabled;
        settings.backlog == Backlog::FreshFirst && !settings.is_exactly_once && !needs_order
    }

    /// An acked live point had waited this long for other points, or for an outage to end.
    pub(super) fn note_live_wait(&mut self, wait: Duration, now: Instant) {
        // The time that the last split took must not call for the next.
        let wait = (self.fresh_first.split_at).map_or(wait, |at| wait.min(now - at));
        let Some(publisher) = &self.publisher else {
            return;
        };
        let doublings = (self.earlier.split_count() / SPLITS_PER_DOUBLING).min(MAX_DOUBLINGS);
        let allowed = publisher.settings.longest_wait() + LATE_AFTER * (1 << doublings);
        self.fresh_first.is_late |= wait > allowed;
    }

    /// Returns whether it has asked.
    ///
    /// Nothing is sent while a split waits for the answers. So it is put off while a partition is
    /// silent for no known reason, until that one answers or is known to fail.
    pub(super) fn ask_for_split(&mut self, now: Instant) -> bool {
        if !self.fresh_first.is_late && self.fresh_first.next_split.is_none() {
            return false;
        }
        let is_in_doubt = |track: &Track| {
            let usual = 2 * track.window.latency.max(self.speed.latest_latency());
            let expected = usual + self.speed.crossing_time(track.bytes_ahead());
            track.fault.is_none() && track.is_silent_beyond(expected, now)
        };
        if self.all_tracks().iter().any(is_in_doubt) {
            (self.fresh_first.is_late, self.fresh_first.next_split) = (false, None);
        }
        let state = &mut self.fresh_first;
        let asks = std::mem::take(&mut state.is_late)
            && state.next_split.is_none()
            && state.asked_at.is_none_or(|at| now >= at + ASK_PERIOD);
        if asks {
            state.asked_at = Some(now);
            self.actions.push_back(Action::AskForSplit);
        }
        asks
    }

    pub(super) fn parts_by_priority(&self) -> [Part; 2] {
        let has_backlog = self.tracks.as_ref().is_some_and(|it| it.has_backlog());
        match has_backlog && self.fresh_first.is_short_of_room {
            true => [Part::Backlog, Part::Live],
            false => [Part::Live, Part::Backlog],
        }
    }

    /// How many bytes `second`, the part that goes second, may put in its next send. It may neither
    /// send nor read if that is `None`. One message may always go, whatever its size.
    pub(super) fn capacity_for(&self, second: Part, now: Instant) -> Option<usize> {
        let (tracks, publisher) = (self.tracks.as_ref()?, self.publisher.as_ref()?);
        if !tracks.has_backlog() || publisher.settings.gathering.is_some() {
            return tracks.has_backlog().then_some(usize::MAX);
        }
        let mut working = self.working_tracks(now);
        // Live points that are still unread wait for memory, which only their answers free.
        let has_first_to_send = |track: &Track| {
            track.held(second.other()).has_waiting()
                || second == Part::Backlog
                    && self.may_read(publisher)
                    && self.read_retry_at[Part::Live as usize].is_none()
                    && track.retry_at.is_none()
                    && !tracks.has_read_all_of(track, Part::Live)
        };
        if working.clone().any(has_first_to_send) {
            return None;
        }
        // Both parts cross one link, so all that is in flight counts towards the delay.
        let in_flight: usize = working.clone().map(Track::bytes_in_flight).sum();
        let round_trip = self.fresh_first.round_trip.unwrap_or_default();
        let allowed = self.speed.bytes_in(round_trip + MAX_QUEUEING);
        let may_send = in_flight < allowed || working.all(|it| it.sends_in_flight_of(second) == 0);
        // A send of a few points would cost as much as one of many.
        may_send.then(|| allowed.saturating_sub(in_flight).max(allowed / 4))
    }

    /// A partition that is only waiting for a narrow link counts, and one that is sick does not.
    fn working_tracks(&self, now: Instant) -> impl Iterator<Item = &Track> + Clone {
        self.all_tracks().iter().filter(move |track| {
            let expected = track.window.latency + self.speed.crossing_time(track.bytes_ahead());
            !track.is_silent_beyond(expected, now)
        })
    }

    /// Takes the latency of the latest ack as a bound on the round trip.
    ///
    /// A backlog keeps the link's queue from emptying, so every recent ack includes that queue. Were
    /// such an ack taken for the round trip, the queue would grow without end. So the round trip is
    /// raised only if acks stay slow while the part that goes second sends the least that it can.
    pub(super) fn note_round_trip(&mut self, now: Instant) {
        let [_, second] = self.parts_by_priority();
        let working = self.working_tracks(now);
        let sends: usize = working.map(|it| it.sends_in_flight_of(second)).sum();
        let (state, latency) = (&mut self.fresh_first, self.speed.latest_latency());
        let round_trip = state.round_trip.get_or_insert(latency);
        *round_trip = latency.min(*round_trip);
        if sends > 1 || latency <= *round_trip + MAX_QUEUEING {
            state.slow_acks = None;
            return;
        }
        let slow = state.slow_acks.get_or_insert(SlowAcks {
            since: now,
            least_latency: latency,
        });
        slow.least_latency = latency.min(slow.least_latency);
        if now >= slow.since + ROUND_TRIP_PROOF {
            *round_trip = slow.least_latency;
            state.slow_acks = None;
        }
    }
}
