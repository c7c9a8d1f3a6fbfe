//! The operator's commands. Each tells the ledger which points it touches.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use crate::census;
use crate::plan::NAMES;
use crate::world::{Operator, RELEASE_TIME, World};

/// A command's result, once it has ended.
pub type Outcome<T> = Rc<RefCell<Option<anyhow::Result<T>>>>;

impl World {
    pub fn set_paused(&self, at: usize, is_paused: bool) -> bool {
        self.ledger.lock().orders.given += 1;
        self.queue(at).unwrap().set_paused(is_paused).is_ok()
    }

    pub fn purge(&mut self, at: usize) {
        let (queue, ledger) = (self.queue(at).unwrap(), self.ledger.clone());
        if std::mem::replace(&mut ledger.lock().orders.is_purging[at], true) {
            return;
        }
        if !queue.has_publisher() {
            self.census.unretained_before[at] = usize::MAX;
        }
        self.census.was_purged[at] = true;
        self.census.expect_drop(at);
        self.command(async move {
            let dropped = || queue.metrics().dropped_points.get();
            let (before, purged) = (dropped(), queue.purge().await);
            assert!(
                purged.unwrap_or(0) <= dropped() - before,
                "a purge is not counted"
            );
            ledger.lock().orders.is_purging[at] = false;
        });
    }

    pub fn retry_dead(&mut self, at: usize) -> Outcome<u64> {
        let (engine, queue) = (self.engine().clone(), self.queue(at).unwrap());
        let (host, ledger) = (self.host.clone(), self.ledger.clone());
        ledger.lock().were_letters_taken[at] = true;
        self.command(async move {
            const WHY: &str = "its dead letter was retried";
            for serial in census::letters(&host, &queue) {
                let mut ledger = ledger.lock();
                let passage = ledger.passage(serial, at);
                passage.was_retried = true;
                passage.copies += 1;
                passage.excuse_order(WHY);
                passage.excuse_duplicate(WHY);
            }
            engine.retry_dead(&queue, &mut Operator::default()).await
        })
    }

    /// Moves an orphan's points and letters to the first queue. `None` if a move is under way.
    pub fn move_orphan(&mut self, orphan: usize) -> Option<Outcome<(u64, u64)>> {
        let (engine, ledger) = (self.engine().clone(), self.ledger.clone());
        let (from, to) = (self.queue(orphan)?, self.queue(0)?);
        let mut locked = self.ledger.lock();
        if locked.orders.moving_from.is_some() {
            return None;
        }
        locked.orders.moving_from = Some(orphan);
        locked.orders.given += 1;
        locked.were_letters_taken[orphan] = true;
        drop(locked);
        self.census.expect_move(orphan);
        Some(self.command(async move {
            let moved = engine
                .move_points((&from, &to), &mut Operator::default())
                .await;
            ledger.lock().orders.moving_from = None;
            moved
        }))
    }

    /// Gives the first publisher a new name, and its queue with it.
    pub fn rename(&mut self) {
        let name = format!("{}{}", NAMES[0], self.ledger.lock().orders.given);
        self.reload(|plan| {
            let publisher = &mut plan.publishers[0];
            publisher.renamed_from = Some(std::mem::replace(&mut publisher.name, name));
        });
    }

    /// Orders a replay of all that `from` has delivered. Returns whether the engine took the order.
    pub fn replay(&mut self, from: usize, to: usize) -> bool {
        let (Some(source), Some(target)) = (self.queue(from), self.queue(to)) else {
            return false;
        };
        if self.status(from).replay.is_some() {
            return false;
        }
        self.check_replay(from);
        let delivered_by = self.now().saturating_sub(RELEASE_TIME);
        self.ledger.lock().begin_replay(from, delivered_by);
        let ordered =
            (self.engine()).replay((&source, &target), 0..u64::MAX, &mut Operator::default());
        let is_taken = ordered.is_ok();
        self.process.as_mut().unwrap().replays[from] = ordered.ok();
        match is_taken {
            true => self.count("replays"),
            false => self.note_cancelled(from),
        }
        is_taken
    }

    pub fn cancel_replay(&mut self, from: usize) {
        if let Some(queue) = self.queue(from)
            && self.status(from).replay.is_some()
        {
            self.count("cancelled replays");
            self.note_cancelled(from);
            let _ = self.engine().cancel_replay(&queue);
            self.run_for(Duration::ZERO);
        }
    }

    fn note_cancelled(&self, from: usize) {
        if let Some(replay) = &mut self.ledger.lock().replays[from] {
            replay.is_cancelled = true;
        }
    }
}
