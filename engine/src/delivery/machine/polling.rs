//! Deciding what to do next, and when.

use std::time::{Duration, Instant};

use super::action::{Action, Count};
use super::faults::timed_out;
use super::link::{Link, connect_deadline};
use super::state::Machine;

/// While sends are in flight, the cursor moves no more often than this.
const RELEASE_PERIOD: Duration = Duration::from_millis(10);

impl Machine {
    /// The next thing to do. After `None` there is nothing until an event or [`Self::wake_at`].
    pub fn poll(&mut self, now: Instant) -> Option<Action> {
        if self.actions.is_empty() {
            self.decide(now);
        }
        self.actions.pop_front()
    }

    /// Like [`Self::poll`], but it decides nothing new. A command can so see the effects of all
    /// that came before it.
    pub fn poll_decided(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    pub fn wake_at(&self, now: Instant) -> Option<Instant> {
        let is_delivering = self.publisher.is_some() && !self.is_held();
        let for_link = match self.link {
            Link::Down { retry_at } => retry_at.filter(|_| is_delivering),
            Link::Connecting { deadline } => self
                .watch_at
                .into_iter()
                .chain([deadline])
                .filter(|at| *at > now)
                .min(),
            Link::Up => self.next_timer_while_connected(now),
        };
        let times = [for_link, self.release_at(), self.control.recheck_at];
        times.into_iter().flatten().filter(|at| *at > now).min()
    }

    fn decide(&mut self, now: Instant) {
        if self.release_at().is_some_and(|at| at <= now) {
            return self.release(now);
        }
        if self.dispose_of_refused() || !self.apply_control(now) || !self.actions.is_empty() {
            return;
        }
        let Some(publisher) = self.publisher.clone().filter(|_| !self.is_held()) else {
            return;
        };
        match self.link {
            Link::Down { retry_at } if retry_at.is_none_or(|at| at <= now) => {
                let deadline = connect_deadline(&publisher, now);
                self.link = Link::Connecting { deadline };
                self.start_watching_connecting(&publisher, now);
                self.actions.push_back(Action::Connect(publisher));
            }
            Link::Connecting { deadline } if deadline <= now => {
                let cause = timed_out(&publisher, self.slow_step.as_deref());
                self.connection_failed(cause, now);
            }
            Link::Connecting { .. } => self.watch_connecting(&publisher, now),
            Link::Up => self.decide_while_connected(&publisher, now),
            Link::Down { .. } => {}
        }
    }

    fn release_at(&self) -> Option<Instant> {
        let wait = match self.has_sends_in_flight() {
            true => RELEASE_PERIOD,
            false => Duration::ZERO,
        };
        self.unreleased_points.map(|_| self.released_at + wait)
    }

    /// Hands the feed its progress, if that has changed.
    pub fn release(&mut self, now: Instant) {
        let Some(points) = self.unreleased_points.take() else {
            return;
        };
        self.released_at = now;
        let (progress, splits) = (self.progress(), self.earlier.split_count());
        self.earlier.advance_to(&progress);
        if let Some(tracks) = &mut self.tracks
            && self.earlier.split_count() < splits
        {
            // The cursor has jumped over points that went ahead, whose files may now be deleted.
            tracks.skip_done(&self.earlier, &mut self.actions);
        }
        let exact = (self.tracks.as_ref()).and_then(|tracks| tracks.exact_count(&self.earlier));
        let count = exact.unwrap_or(Count::FewerBy(points));
        self.actions.push_back(Action::Release(progress, count));
    }

    /// Returns whether a track has found a point that the destination will never take.
    pub(super) fn dispose_of_refused(&mut self) -> bool {
        let tracks = self.tracks.iter_mut().flat_map(|tracks| &mut tracks.all);
        let refused = (0..).zip(tracks).find_map(|(at, track)| track.refused(at));
        self.actions.extend(refused.map(Action::Dispose));
        !self.actions.is_empty()
    }
}
