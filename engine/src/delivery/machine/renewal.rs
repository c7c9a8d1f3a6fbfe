//! Replacing a connection that is still up.
//!
//! 1. A connection is due when nothing succeeds on it, when its host's name has moved, or when it
//!    is old.
//! 2. Its successor is made while it goes on working. If that fails, nothing else changes.
//! 3. Sending pauses until the answers on their way are in, so that nothing is sent twice.
//! 4. The successor takes over. The tracks keep their windows and their faults, and try again at once.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::action::Action;
use super::link::connect_deadline;
use super::state::{Machine, RenewalStage};
use super::track::Track;
use crate::settings::Publisher;

/// Behind a balancer or a proxy, a move shows in no name. Only a new connection finds the new node.
const MAX_AGE: Duration = Duration::from_secs(600);
/// A connection that is merely old is in no hurry.
const AGE_RETRY_PAUSE: Duration = Duration::from_secs(60);

impl Machine {
    /// The name that the connection was made by has none of its addresses any more.
    pub fn name_moved(&mut self) {
        self.renewal.has_name_moved = true;
    }

    pub fn successor_connected(&mut self) {
        self.renewal.stage = RenewalStage::Ready;
    }

    pub fn successor_failed(&mut self, now: Instant) {
        let pause = match self.publisher.as_deref().filter(|_| self.needs_successor()) {
            Some(publisher) => publisher.settings.renewal_period(),
            None => AGE_RETRY_PAUSE,
        };
        self.renewal.stage = RenewalStage::NotBegun;
        self.renewal.not_before = now + pause;
        self.actions.push_back(Action::DropSuccessor);
    }

    /// Takes the next step, if one is due. Returns whether sending may go on.
    pub(super) fn renew(&mut self, publisher: &Arc<Publisher>, now: Instant) -> bool {
        let is_due = self.renewal_timer().is_some_and(|at| at <= now);
        match self.renewal.stage {
            RenewalStage::Ready => return self.swap_connections(publisher, now),
            _ if !is_due => return true,
            RenewalStage::Connecting { .. } => self.successor_failed(now),
            // A successor would fence this producer, so there can be only one at a time.
            RenewalStage::NotBegun if publisher.settings.is_exactly_once => {
                if self.has_sends_in_flight() {
                    return true;
                }
                self.disconnect(now);
            }
            RenewalStage::NotBegun => {
                let deadline = connect_deadline(publisher, now);
                self.renewal.stage = RenewalStage::Connecting { deadline };
                self.actions.push_back(Action::Connect(publisher.clone()));
            }
        }
        false
    }

    /// When the next step is due without an event.
    pub(super) fn renewal_timer(&self) -> Option<Instant> {
        let (renewal, publisher) = (&self.renewal, self.publisher.as_ref()?);
        self.terms.filter(|terms| terms.is_renewable)?;
        let due_at = match renewal.stage {
            RenewalStage::Connecting { deadline } => return Some(deadline),
            RenewalStage::Ready => return None,
            RenewalStage::NotBegun if renewal.has_name_moved => renewal.connected_at,
            // While some partitions are sick, their sends would have to be given up.
            RenewalStage::NotBegun if self.failing.is_some() => {
                renewal.fruitless_since? + publisher.settings.renewal_period()
            }
            RenewalStage::NotBegun if renewal.was_used => renewal.connected_at + MAX_AGE,
            RenewalStage::NotBegun => return None,
        };
        Some(due_at.max(renewal.not_before))
    }

    /// Whether there is more against the connection than its age.
    fn needs_successor(&self) -> bool {
        self.renewal.has_name_moved || self.renewal.fruitless_since.is_some()
    }

    fn swap_connections(&mut self, publisher: &Publisher, now: Instant) -> bool {
        let is_needed = self.needs_successor();
        let least_time = match is_needed {
            true => publisher.settings.send_timeout,
            false => Duration::from_secs(1),
        };
        if !self.await_answers(least_time, now) {
            return false;
        }
        if self.has_sends_in_flight() {
            if !is_needed {
                self.successor_failed(now);
                return false;
            }
            // A partition that failed before may only be slow now. Its timeout will tell.
            let may_answer = |track: &Track| {
                track.sends_in_flight() > 0 && track.gave_up_at.is_none() && !track.is_blamed()
            };
            if self.all_tracks().iter().any(may_answer) {
                return true;
            }
            self.drop_held_points(now);
        }
        let tracks = self.tracks.iter_mut().flat_map(|tracks| &mut tracks.all);
        tracks.for_each(|track| track.meet_successor(now));
        self.actions.push_back(Action::UseSuccessor);
        self.begin_connection_life(now);
        false
    }
}
