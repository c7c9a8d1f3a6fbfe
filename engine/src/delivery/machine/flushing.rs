//! When to flush a destination that gathers points into files, or to commit a transaction.

use std::time::Instant;

use super::action::Action;
use super::state::{Machine, Terms, Unflushed};
use super::track::Track;
use crate::progress::Part;
use crate::settings::Publisher;

/// While a destination fails, a flush has no more than this, so that each retry costs little.
const RETRY_FLUSH_BYTES: usize = 2 << 20;

impl Machine {
    /// A destination that gathers is to write all that is sealed by now.
    pub fn hurry(&mut self, now: Instant) {
        self.unflushed.is_hurried = true;
        self.more_is_sealed(now);
    }

    /// Returns whether a flush is under way. Nothing is sent meanwhile.
    pub(super) fn flush_if_due(
        &mut self,
        publisher: &Publisher,
        terms: Terms,
        now: Instant,
    ) -> bool {
        let (Some(limits), Some(tracks)) = (publisher.settings.flushing(), &self.tracks) else {
            return false;
        };
        let has_sends = self.has_sends_in_flight();
        self.unflushed.flushing_since.take_if(|_| !has_sends);
        if self.unflushed.flushing_since.is_some() {
            return true;
        }
        let has_waiting = tracks.all.iter().any(Track::has_any_waiting);
        let has_all = !has_waiting && tracks.all.iter().all(|it| tracks.has_read_all(it));
        // Only an ack shows that a failure is over, so a retry does not wait for the usual time.
        let is_retry = self.failing.is_some();
        let is_due =
            is_retry || self.unflushed.is_hurried || self.flush_due_at().is_none_or(|at| at <= now);
        let can_take_no_more = terms.is_full
            || self.unflushed.points >= limits.points
            || is_retry && self.unflushed.bytes >= RETRY_FLUSH_BYTES
            || tracks.all.iter().any(Track::is_draining)
            || !has_waiting && (!self.may_read(publisher) || tracks.are_full(now));
        if has_sends && (can_take_no_more || has_all && is_due) {
            self.begin_flush(now);
        } else if has_all && tracks.hold_nothing() {
            self.unflushed = Unflushed::default();
        }
        self.unflushed.flushing_since.is_some()
    }

    pub(super) fn flush_due_at(&self) -> Option<Instant> {
        let max_wait = self.publisher.as_ref()?.settings.flushing()?.max_wait;
        let oldest = (self.unflushed.oldest).filter(|_| self.unflushed.points > 0)?;
        Some(oldest.read_at + max_wait.saturating_sub(oldest.waited))
    }

    pub(super) fn begin_flush(&mut self, now: Instant) {
        self.forget_unflushed();
        self.unflushed.flushing_since = Some(now);
        let commits = (self.publisher.as_ref()).is_some_and(|it| it.settings.is_exactly_once);
        // A transaction's connection has one track, and picks the partitions itself.
        let sent = (self.tracks.as_ref().filter(|_| commits)).and_then(|tracks| {
            let track = tracks.all.first()?;
            let loaded = || tracks.loaded(track, Part::Live);
            Some(track.held(Part::Live).sent().unwrap_or_else(loaded))
        });
        (self.actions).push_back(sent.map_or(Action::Flush, Action::Commit));
    }

    pub(super) fn forget_unflushed(&mut self) {
        self.unflushed = Unflushed {
            is_hurried: self.unflushed.is_hurried,
            ..Unflushed::default()
        };
    }
}
