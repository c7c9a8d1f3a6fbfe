//! `retain-ms`: delivered points stay for that long, and give way to any queue's backlog.

use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sdp_storage::{Blocks, Position, Retained, Span, Step};

use super::Store;
use super::expiry::Expiry;
use crate::progress::Progress;
use crate::settings::QueueLimits;
use crate::waiters::Run;
use crate::walk::Walk;

/// Saved for a queue whose totals go back to its first point. It is lost when they are.
pub(super) const TOTALS_ARE_WHOLE: &str = "totals-are-whole";
const LOOK_PERIOD: Duration = Duration::from_secs(1);
/// Each is a file. With more, all that lies between them is left out too, and counts as deleted.
const MAX_GAPS_PER_FILE: usize = 64;

/// A drained file stays open for this share of `retain-ms` after the last one was retained.
/// Otherwise each burst of points would leave a file of its own.
const SMALL_FILES_PER_RETENTION: u32 = 16;
const MAX_GATHERING: Duration = Duration::from_secs(3600);
/// How many entries the index of retained files gains at one look, which holds up delivery.
const INDEXED_PER_LOOK: usize = 1000;

/// What retention remembers from one look to the next, whatever reloads come between.
pub(super) struct RetentionState {
    expiry: Expiry,
    /// When this process last saw a file retained.
    last_retained_at: Option<Instant>,
    /// Until then, a drained log file stays open for more points.
    gathers_until: Option<Instant>,
}

impl RetentionState {
    pub fn new(now: Instant, retained: &Retained) -> Self {
        Self {
            expiry: Expiry::new(now, retained.latest_release_ms()),
            last_retained_at: None,
            gathers_until: None,
        }
    }
}

/// What all the queues of one folder retain.
#[derive(Clone, Default)]
pub(crate) struct AllRetained(Arc<Mutex<Vec<Weak<Retained>>>>);

impl AllRetained {
    pub(super) fn add(&self, retained: &Arc<Retained>) {
        self.0.lock().push(Arc::downgrade(retained));
    }

    fn holding_any(&self) -> Vec<Arc<Retained>> {
        self.0
            .lock()
            .iter()
            .filter_map(Weak::upgrade)
            .filter(|it| it.bytes() > 0)
            .collect()
    }

    pub(super) fn bytes(&self) -> u64 {
        self.holding_any().iter().map(|it| it.bytes()).sum()
    }

    /// Returns whether that freed anything.
    fn delete_oldest(&self) -> bool {
        let oldest = self
            .holding_any()
            .into_iter()
            .min_by_key(|it| it.oldest_release_ms());
        oldest.is_some_and(|it| it.delete_oldest().unwrap_or(false))
    }
}

impl Store {
    /// Deletes retained files until `bytes` more fit within this queue's limits, or none is left.
    pub fn give_way(&self, limits: &QueueLimits, bytes: u64) {
        let is_over =
            || self.log.usage().disk_bytes + bytes + self.retained.bytes() > limits.max_bytes;
        while self.retained.bytes() > 0
            && is_over()
            && self.retained.delete_oldest().unwrap_or(false)
        {}
        while self.all_retained.bytes() > 0
            && self
                .spare_disk_bytes(limits)
                .is_some_and(|spare| spare <= bytes)
            && self.all_retained.delete_oldest()
        {}
    }

    /// Ends once nothing is retained, or is to be. Without `limits` the queue is an orphan, which
    /// keeps what it has, for a publisher that may yet take it over.
    pub async fn tend_retained(self: Arc<Self>, limits: Option<QueueLimits>) {
        self.retention.lock().gathers_until = None;
        let Some(limits) = limits else {
            return;
        };
        loop {
            let tended = match limits.retain.is_zero() {
                false => self.start_retaining().and_then(|()| self.expire(&limits)),
                true => self.retained.turn_off(),
            };
            match tended {
                Ok(()) if limits.retain.is_zero() => return,
                Ok(()) => {}
                Err(error) => self.report.retention_failed(&error),
            }
            self.host.sleep(LOOK_PERIOD).await;
        }
    }

    fn start_retaining(&self) -> sdp_storage::Result<()> {
        if self.retained.is_on() {
            return Ok(());
        }
        let totals = self.report.totals();
        let has_released = totals.delivered_points + totals.dropped_points + self.dead_points() > 0;
        if !has_released && self.saved(TOTALS_ARE_WHOLE).is_some() {
            return self.retained.turn_on(Span::default());
        }
        // Of the points so far, nobody has noted which were delivered.
        self.retained.turn_on(Span::until(self.host.unix_ms()))?;
        (self.log.file_ends().into_iter())
            .try_for_each(|end| self.log.leave_out(end.file, 0..end.index))
    }

    fn expire(&self, limits: &QueueLimits) -> sdp_storage::Result<()> {
        self.give_way(limits, 0);
        let (now, latest_ms) = (self.host.now(), self.retained.latest_release_ms());
        // An open file cannot give way, so it is closed when the disk is short of room.
        let has_room = self.spare_disk_bytes(limits) != Some(0);
        let expired_ms = {
            let state = &mut *self.retention.lock();
            if state.expiry.observe(now, self.host.unix_ms(), latest_ms) {
                state.last_retained_at = Some(now);
            }
            let gathering = (limits.retain / SMALL_FILES_PER_RETENTION).min(MAX_GATHERING);
            state.gathers_until =
                (state.last_retained_at.filter(|_| has_room)).map(|at| at + gathering);
            state.expiry.expired_through_ms(now, limits.retain)
        };
        while !self.is_replaying.load(SeqCst)
            && (self.retained.oldest_release_ms()).is_some_and(|it| it <= expired_ms)
        {
            self.retained.delete_oldest()?;
        }
        self.retained.complete_index(INDEXED_PER_LOOK)
    }

    /// Whether the log's file is to stay open although it may be drained. If so, the disk has a
    /// note of how far it is released.
    pub fn keeps_drained_file_open(&self) -> bool {
        let gathers_until = self.retention.lock().gathers_until;
        gathers_until.is_some_and(|until| self.host.now() < until)
            && self
                .log
                .delete_released()
                .and_then(|()| self.log.mark_drained())
                .is_ok()
    }

    /// When the oldest point arrived that a replay could send.
    pub fn oldest_retained_ms(&self) -> Option<u64> {
        let of_the_log = || match Blocks::new(self.log.clone(), Position::default()).step() {
            Ok(Step::Block(block))
                if self.log.usage().queued_bytes < self.log.usage().disk_bytes =>
            {
                Some(block.arrived_ms())
            }
            _ => None,
        };
        self.retained
            .is_on()
            .then(|| self.retained.oldest_arrival_ms().or_else(of_the_log))?
    }

    /// For a point that becomes a dead letter.
    pub fn leave_out(&self, file: u64, indices: Range<u64>) {
        if let Err(error) = self.log.leave_out(file, indices) {
            self.report.retention_failed(&error);
        }
    }

    /// For the points before `end` that `done` does not cover, and that are about to be discarded.
    pub fn leave_out_undelivered(&self, done: Arc<Progress>, end: Position) {
        if !self.retained.is_on() {
            return;
        }
        let (floor, last_mixed_file) = (
            done.cursor.floor(),
            (!done.is_plain()).then(|| done.reach().file),
        );
        let (mut walk, mut runs) = (Walk::until(&self.log, done, end), Vec::new());
        for file_end in self
            .log
            .file_ends()
            .into_iter()
            .filter(|it| (floor.file..=end.file).contains(&it.file))
        {
            let file = file_end.file;
            let whole = if file == floor.file { floor.index } else { 0 }..if file == end.file {
                end.index
            } else {
                u64::MAX
            };
            let is_mixed = Some(file) <= last_mixed_file;
            let mut is_known = is_mixed;
            while is_known && walk.position() < file_end.min(end) {
                match walk.step_points() {
                    Ok(Some(Ok(points))) => points
                        .iter()
                        .for_each(|it| Run::extend(&mut runs, it.position, 1)),
                    Ok(Some(Err(_))) => {}
                    Ok(None) => break,
                    Err(_) => is_known = false,
                }
            }
            let own: Vec<Run> = runs.extract_if(.., |run| run.file == file).collect();
            if is_known && own.len() <= MAX_GAPS_PER_FILE {
                own.into_iter()
                    .for_each(|run| self.leave_out(file, run.indices));
                continue;
            }
            self.leave_out(file, whole);
            if is_mixed {
                let arrivals = Span {
                    first_ms: self.log.oldest_arrival_ms().ok().flatten().unwrap_or(0),
                    last_ms: self.host.unix_ms(),
                };
                self.retained
                    .note_deleted(arrivals)
                    .unwrap_or_else(|error| self.report.retention_failed(&error));
            }
        }
    }
}
