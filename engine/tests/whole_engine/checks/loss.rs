//! Guarantees 2, 5 and 14: each acknowledged point is accounted for, and each loss is reported.

use crate::ledger::Ledger;
use crate::plan::QUEUES;
use crate::report::{Check, Coverage};
use crate::world::World;

/// Each acknowledged point is delivered, is a dead letter, or is one that a drop, a purge or damage
/// took. A point that was moved is looked for in the first queue, beside any copy that was sent there.
pub fn check(ledger: &Ledger, at: usize, letters: &[Vec<usize>; QUEUES], coverage: &mut Coverage) {
    for (serial, passage) in ledger.passages(at).filter(|(_, it)| it.is_acknowledged) {
        let passages = &ledger.points[serial].passages;
        let outcomes = |queue: usize| {
            let passage = &passages[queue];
            let letters = letters[queue].iter().filter(|it| **it == serial).count() as u32;
            passage.stored_ids + letters + passage.dropped + u32::from(passage.is_damaged)
        };
        let is_in_first = || outcomes(0) > u32::from(passages[0].is_acknowledged);
        let is_moved = at != 0 && passage.was_moved && (is_in_first() || passages[0].is_damaged);
        assert!(
            outcomes(at) > 0 || is_moved,
            "queue {at} has lost point {serial}"
        );
        coverage.count(Check::Loss, None);
    }
}

impl World {
    /// The totals that status shows have every point that is gone, unless the cursor store has lost
    /// them since. They have no more than were dropped or damaged.
    pub(super) fn check_loss_is_reported(&self, at: usize, letters: &[usize]) {
        let (status, ledger) = (self.status(at), self.ledger.lock());
        let known_since = self.census.totals_known_since;
        let (mut dropped, mut lost_to_damage, mut damaged) = (0, 0, ledger.most_unreadable(at));
        for (serial, passage) in ledger.passages(at) {
            let is_gone = passage.is_acknowledged
                && passage.first_arrival.is_none()
                && !passage.was_moved
                && !letters.contains(&serial);
            dropped +=
                u64::from(is_gone && passage.dropped > 0 && passage.last_seen_at > known_since);
            // A crash can leave a refused point both set aside and queued, and each copy is counted.
            if passage.is_damaged
                && ledger.has_disk_failed
                && ledger.points[serial].may_be_refused()
            {
                damaged += 1;
            }
            // A letter's write can be cut short too, and a retry or a move then comes upon it.
            if (ledger.has_crashed || ledger.has_disk_failed)
                && ledger.were_letters_taken[at]
                && ledger.points[serial].may_be_refused()
            {
                damaged += u64::from(passage.copies);
            }
            lost_to_damage += u64::from(is_gone && passage.dropped == 0 && known_since.is_none());
        }
        let most = self.census.dropped_points[at];
        let least = match ledger.has_crashed {
            true => dropped.saturating_sub(status.damaged_points),
            false => most,
        };
        assert!(
            (least..=most).contains(&status.dropped_points),
            "queue {at} reports {} dropped points, of {least} to {most}",
            status.dropped_points
        );
        // A drop counts the damaged points that it takes.
        let reported = (status.damaged_points + status.dropped_points).saturating_sub(dropped);
        // At a start, nothing tells how many points the last block had if its header is damaged.
        // The block is then reported, unless a purge or a drop takes it unread.
        let is_discarded = most > 0 || self.census.was_purged[at];
        let is_uncountable =
            self.census.has_lost_last_block[at] && (status.damaged_blocks > 0 || is_discarded);
        assert!(
            (lost_to_damage <= reported || is_uncountable) && status.damaged_points <= damaged,
            "queue {at} reports {} damaged points, of {lost_to_damage} to {damaged}",
            status.damaged_points
        );
    }
}
