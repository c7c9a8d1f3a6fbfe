//! The guarantees that are asserted once the queues are drained. Those about bytes, ids, resends
//! and memory are asserted as each message is sent, in `ledger`, `connection` and `send`.

mod letters;
mod loss;
mod order;
mod replay;

use crate::plan::QUEUES;
use crate::report::{Check, Coverage};
use crate::world::World;

impl World {
    pub fn dead_letters(&self, at: usize) -> Vec<usize> {
        (self.queue(at)).map_or_else(Vec::new, |queue| self.census.letters(&queue))
    }

    /// What status counts is what an export would find, but for damage that nothing has met yet.
    pub fn check_count(&self, at: usize) {
        let Some(queue) = self.queue(at) else { return };
        let readable = self.census.points(&queue).len();
        let damaged = self.ledger.lock().most_unreadable(at) as usize;
        let counted = queue.queued_points() as usize;
        assert!(
            (readable..=readable + damaged).contains(&counted),
            "queue {at} counts {counted} points, and holds {readable}"
        );
    }

    /// Returns what each check covered. A point that went to several queues counts once for each.
    pub fn check(&mut self) -> Coverage {
        let letters: [_; QUEUES] = std::array::from_fn(|at| self.dead_letters(at));
        let mut coverage = Coverage::default();
        for at in (0..QUEUES).filter(|&at| self.queue(at).is_some()) {
            self.check_letters(at, &letters[at]);
            self.check_loss_is_reported(at, &letters[at]);
        }
        self.check_source_letters(&letters);
        self.census.end_run();
        let ledger = &mut *self.ledger.lock();
        for at in 0..QUEUES {
            loss::check(ledger, at, &letters, &mut coverage);
            order::check(ledger, at, &mut coverage);
            for (_, passage) in ledger.passages(at).filter(|(_, it)| it.is_acknowledged) {
                coverage.count(Check::Duplicates, passage.duplicate_excuse);
            }
        }
        coverage
    }
}
