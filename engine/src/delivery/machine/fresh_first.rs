//! `backlog: fresh-first`: new points go ahead, and the backlog drains in the capacity that is left.
//!
//! When an ack shows that live points are late, the feed is split at its end. Each track then holds
//! two parts, the live points after the split and the backlog before it, and sends both through its
//! one window. The backlog ends when the cursor reaches the split.

use std::time::{Duration, Instant};

use sdp_storage::Position;

use super::action::Action;
use super::state::{Machine, Terms};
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

    /// Files are deleted oldest first. So while the feed is short of room the backlog goes first,
    /// or senders would be refused that delivery in order would have served.
    pub fn set_short_of_room(&mut self, is_short: bool) {
        self.fresh_first.is_short_of_room = is_short;
    }

    pub(super) fn may_overtake(&self, publisher: &Publisher, terms: Terms) -> bool {
        let settings = &publisher.settings;
        // In a compacted topic, an old value that came late would erase a new one of its key.
        let needs_order = terms.may_be_compacted && !settings.batching.enabled;
        settings.backlog == Backlog::FreshFirst && !settings.is_exactly_once && !needs_order
    }

    /// A live point was acked this long after it arrived.
    pub(super) fn note_live_delay(&mut self, delay: Duration) {
        let Some(publisher) = &self.publisher else {
            return;
        };
        let doublings = (self.earlier.split_count() / SPLITS_PER_DOUBLING).min(MAX_DOUBLINGS);
        let allowed = publisher.settings.longest_wait() + LATE_AFTER * (1 << doublings);
        self.fresh_first.is_late |= delay > allowed;
    }

    /// Returns whether it has asked.
    pub(super) fn ask_for_split(&mut self, now: Instant) -> bool {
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

    /// Whether `second`, the part that goes second, may send or read now.
    pub(super) fn has_capacity_for(&self, second: Part, now: Instant) -> bool {
        let (Some(tracks), Some(publisher)) = (&self.tracks, &self.publisher) else {
            return false;
        };
        if !tracks.has_backlog() || publisher.settings.gathering.is_some() {
            return tracks.has_backlog();
        }
        // A partition that is only waiting for a narrow link counts, and one that is sick does not.
        let is_working = |track: &&Track| {
            let expected = track.window.latency + self.speed.crossing_time(track.bytes_ahead());
            !track.is_silent_beyond(expected, now)
        };
        let working = tracks.all.iter().filter(is_working);
        let in_flight: usize = working
            .clone()
            .map(|it| it.bytes_in_flight_of(second))
            .sum();
        let round_trip = working.clone().filter_map(|it| it.window.quickest()).min();
        let allowed = self
            .speed
            .bytes_in(round_trip.unwrap_or_default() + MAX_QUEUEING);
        let mut firsts = working.map(|track| track.held(second.other()));
        !firsts.any(|held| held.has_waiting()) && (in_flight == 0 || in_flight < allowed)
    }
}
