//! Taking turns, where memory is too short for every publisher to hold points at once.
//!
//! 1. A machine that has something to read asks for a turn.
//! 2. It reads and sends for a second, or until it has nothing to do.
//! 3. It drops what it has not begun to send, and parks the rest: it keeps just that much memory,
//!    and the turn goes to the next.
//! 4. It goes on waiting for its answers, for as long as any machine would.
//!
//! So a slow destination gets its points once, a silent one runs into its timeout, and neither
//! keeps the others waiting.

use std::time::{Duration, Instant};

use super::action::Action;
use super::state::{Machine, TurnStage};
use super::track::Track;
use crate::settings::Publisher;

const TURN_TIME: Duration = Duration::from_secs(1);
/// A partition that is blamed for less than this may only be changing its leader.
const BLAME_TIME: Duration = Duration::from_secs(5);
const PARKING_RETRY: Duration = Duration::from_millis(50);

impl Machine {
    pub fn turn_given(&mut self, now: Instant) {
        let until = now + self.share_of_wait(now).unwrap_or_default().max(TURN_TIME);
        self.turn.stage = TurnStage::Held { until };
        (self.turn.is_parked, self.turn.is_repeated) = (false, false);
    }

    /// A machine that cannot park keeps its turn for up to a timeout. Those that wait for it are
    /// owed their share of that time, or they would send for a second in every timeout.
    fn share_of_wait(&self, now: Instant) -> Option<Duration> {
        let TurnStage::AskedFor { at } = self.turn.stage else {
            return None;
        };
        Some((now - at) / self.publisher.as_ref()?.memory.turns.as_ref()?.machines)
    }

    /// Without room to park, the machine keeps its turn until its answers come.
    pub fn parked(&mut self, has_room: bool, now: Instant) {
        let unanswered = || (self.all_tracks().iter()).filter(|it| it.sends_in_flight() > 0);
        if has_room {
            (self.turn.stage, self.turn.is_parked) = (TurnStage::NotHeld, true);
        } else if self.has_sends_in_flight() && unanswered().all(|it| self.is_lost_cause(it, now)) {
            // Such a partition may never answer, and its client holds the points.
            self.disconnect(now);
        } else if !self.turn.is_repeated
            && self.turn.wanted_at.is_some_and(|at| at <= now)
            && unanswered().all(|it| it.is_stalled(now))
        {
            // A turn can be over before a partition is known to be silent. The others would then
            // never be read, as each new connection begins with the same points. More than one
            // repeat could keep the turn from the other machines for ever.
            self.turn_given(now);
            self.turn.is_repeated = true;
        }
    }

    /// Whether it has timed out, or the broker keeps blaming it while it acks another partition.
    fn is_lost_cause(&self, track: &Track, now: Instant) -> bool {
        let is_sick_alone = track.fault.as_ref().is_some_and(|fault| {
            let has_acked = |other: &Track| other.acked_at > Some(fault.sent_at);
            track.is_blamed()
                && now >= fault.since + BLAME_TIME
                && self.all_tracks().iter().any(has_acked)
        });
        track.gave_up_at.is_some() || is_sick_alone
    }

    pub(super) fn may_read(&self, publisher: &Publisher) -> bool {
        publisher.memory.turns.is_none() || matches!(self.turn.stage, TurnStage::Held { .. })
    }

    /// Asks for a turn, or ends it, as is due. Returns whether the machine may read.
    pub(super) fn keep_turn(&mut self, publisher: &Publisher, now: Instant) -> bool {
        if publisher.memory.turns.is_none() {
            return true;
        }
        match self.turn.stage {
            TurnStage::Held { until } if !self.is_turn_over(publisher, until, now) => return true,
            TurnStage::Held { .. } => {
                self.drop_unsent_points(now);
                self.park(now);
            }
            TurnStage::Ending { retry_at } if retry_at <= now || self.held_bytes() == 0 => {
                self.drop_unsent_points(now);
                self.park(now);
            }
            TurnStage::Ending { .. } => {}
            TurnStage::NotHeld if self.turn.wanted_at.is_some_and(|at| at <= now) => {
                self.turn.stage = TurnStage::AskedFor { at: now };
                self.actions.push_back(Action::AskForTurn);
            }
            TurnStage::NotHeld | TurnStage::AskedFor { .. } => {
                if self.turn.is_parked && self.held_bytes() == 0 {
                    self.turn.is_parked = false;
                    self.actions.push_back(Action::Unpark);
                }
            }
        }
        false
    }

    pub(super) fn next_turn_timer(&self) -> Option<Instant> {
        self.publisher.as_ref()?.memory.turns.as_ref()?;
        match self.turn.stage {
            TurnStage::NotHeld => self.turn.wanted_at,
            TurnStage::AskedFor { .. } => None,
            TurnStage::Held { until } => Some(until),
            TurnStage::Ending { retry_at } => Some(retry_at),
        }
    }

    fn is_turn_over(&self, publisher: &Publisher, until: Instant, now: Instant) -> bool {
        let Some(tracks) = &self.tracks else {
            return true;
        };
        // What a destination has gathered is in its own memory, which only a flush frees.
        if publisher.settings.gathering.is_some() && self.has_sends_in_flight() {
            return false;
        }
        let has_nothing_to_do = |track: &Track| match track.is_stalled(now) {
            true => track.has_any_waiting() || tracks.has_read_all(track),
            false => track.retry_at.is_some() || track.is_empty() && tracks.has_read_all(track),
        };
        until <= now || tracks.all.iter().all(has_nothing_to_do)
    }

    /// Also closes the scans, and notes when there will be a use for the next turn.
    fn drop_unsent_points(&mut self, now: Instant) {
        let Some(tracks) = &mut self.tracks else {
            return;
        };
        let was_reading = matches!(self.turn.stage, TurnStage::Held { .. });
        let mut wanted_at = self.turn.wanted_at.filter(|_| !was_reading);
        let has_read_all: Vec<bool> = tracks
            .all
            .iter()
            .map(|it| tracks.has_read_all(it))
            .collect();
        for (at, has_read_all) in has_read_all.into_iter().enumerate() {
            let has_dropped = tracks.drop_unsent(at, &mut self.earlier, &mut self.actions);
            let track = &tracks.all[at];
            if has_dropped || was_reading && !has_read_all && track.retry_at.is_none() {
                // A stalled partition could do nothing with a turn, unless an answer comes.
                let at = match track.is_stalled(now) {
                    true => now + TURN_TIME,
                    false => now,
                };
                wanted_at = Some(wanted_at.map_or(at, |earlier| earlier.min(at)));
            }
        }
        self.turn.wanted_at = wanted_at;
    }

    fn park(&mut self, now: Instant) {
        let retry_at = now + PARKING_RETRY;
        match self.held_bytes() {
            0 => self.end_turn(),
            held_bytes => {
                self.turn.stage = TurnStage::Ending { retry_at };
                self.actions.push_back(Action::Park { held_bytes });
            }
        }
    }

    fn held_bytes(&self) -> usize {
        self.all_tracks().iter().map(Track::held_bytes).sum()
    }

    fn end_turn(&mut self) {
        (self.turn.stage, self.turn.is_parked) = (TurnStage::NotHeld, false);
        self.actions.push_back(Action::EndTurn);
    }

    /// Forgets every point that is held or in flight. They will be read again.
    pub(super) fn drop_held_points(&mut self, now: Instant) {
        if let Some(tracks) = &mut self.tracks {
            for at in 0..tracks.all.len() {
                tracks.rewind(at, &mut self.earlier, &mut self.actions);
            }
        }
        self.forget_unflushed();
        self.turn.wanted_at = Some(now);
        self.end_turn();
    }
}
