//! The batches that one track holds of one part of the feed, in their order.

use std::collections::VecDeque;

use sdp_storage::Cursor;

use super::held_batch::{HeldBatch, State};
use crate::progress::Progress;
use crate::waiters::Run;

#[derive(Default)]
pub(super) struct Held {
    /// Covers what is held or done with. While it is on a scan, so does that scan's cursor.
    pub loaded: Cursor,
    /// The index of the scan that feeds it.
    pub scan: Option<usize>,
    batches: VecDeque<HeldBatch>,
    /// Batches are numbered as they come, and this is the number of the oldest.
    first_number: u64,
    /// No batch before the one with this number has a point that waits.
    waiting_from: u64,
    bytes: usize,
}

impl Held {
    pub fn after(done: Cursor) -> Self {
        Self {
            loaded: done,
            ..Self::default()
        }
    }

    pub fn is_empty(&self) -> bool {
        self.batches.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn unfinished_points(&self) -> usize {
        self.batches.iter().map(HeldBatch::unfinished).sum()
    }

    fn end_number(&self) -> u64 {
        self.first_number + self.batches.len() as u64
    }

    pub fn has_waiting(&self) -> bool {
        self.waiting_from < self.end_number()
    }

    /// The number of the first batch with a point that waits.
    pub fn next_waiting(&self) -> Option<u64> {
        self.has_waiting().then_some(self.waiting_from)
    }

    pub fn add(&mut self, batch: HeldBatch) {
        self.bytes += batch.held_bytes();
        self.batches.push_back(batch);
    }

    pub fn get_mut(&mut self, number: u64) -> Option<&mut HeldBatch> {
        let at = number.checked_sub(self.first_number)?;
        self.batches.get_mut(at as usize)
    }

    /// Applies a change that alters how much memory the batch takes.
    pub fn resize(&mut self, number: u64, change: impl FnOnce(&mut HeldBatch)) {
        if let Some(batch) = self.get_mut(number) {
            let before = batch.held_bytes();
            change(batch);
            let after = batch.held_bytes();
            self.bytes = self.bytes + after - before;
        }
    }

    /// Points of this batch wait again.
    pub fn note_waiting(&mut self, number: u64) {
        self.waiting_from = self.waiting_from.min(number);
    }

    /// Lets go of the oldest batches while they are done, and finds the first that waits.
    pub fn tidy(&mut self) {
        while let Some(batch) = self.batches.pop_front_if(|it| it.unfinished() == 0) {
            self.first_number += 1;
            self.bytes -= batch.held_bytes();
        }
        self.waiting_from = self.waiting_from.max(self.first_number);
        while (self.get_mut(self.waiting_from)).is_some_and(|it| it.waiting() == 0) {
            self.waiting_from += 1;
        }
    }

    /// A cursor for what is done with, unless nothing is held. Points that are done past a gap are
    /// added to `past_gaps`.
    pub fn done(&self, past_gaps: &mut Progress) -> Option<Cursor> {
        let oldest = self.batches.front()?;
        let prefix = oldest.done_prefix();
        let starts = [prefix].into_iter().chain(std::iter::repeat(0));
        for (batch, start) in self.batches.iter().zip(starts) {
            batch.add_done(start, past_gaps);
        }
        Some(oldest.through(prefix))
    }

    /// What is done with once all in flight is acked, unless that is all that has been loaded.
    pub fn sent(&self) -> Option<Cursor> {
        let unsent = self.batches.iter().find(|batch| batch.waiting() > 0)?;
        Some(unsent.through(unsent.sent_prefix()))
    }

    /// Forgets every batch. It must be off its scan.
    pub fn rewind(&mut self, past_gaps: &mut Progress) {
        if let Some(done) = self.done(past_gaps) {
            self.loaded = done;
        }
        self.first_number = self.end_number();
        self.waiting_from = self.first_number;
        (self.batches, self.bytes) = (VecDeque::new(), 0);
    }

    /// Forgets the newest batches as far as none of their points was ever sent, and returns whether
    /// there were any. It must be off its scan.
    pub fn drop_unsent(&mut self) -> bool {
        let before = self.batches.len();
        while let Some(batch) = self.batches.pop_back_if(|it| !it.was_sent()) {
            self.bytes -= batch.held_bytes();
            self.loaded = batch.before;
        }
        self.waiting_from = self.waiting_from.min(self.end_number());
        self.batches.len() < before
    }

    /// The points before the floor of `done` need not be sent. Those in flight may arrive anyway.
    pub fn skip(&mut self, done: &Cursor) {
        self.loaded = self.loaded.union(done);
        for batch in &mut self.batches {
            batch.set(0..batch.count_before(done.floor()), State::Done);
            batch.before = batch.before.union(done);
        }
        self.tidy();
    }

    pub fn add_unfinished_runs(&self, runs: &mut Vec<Run>) {
        for batch in &self.batches {
            batch.add_runs(batch.done_prefix()..batch.len(), runs);
        }
    }
}
