//! Noting which points leave the queue undelivered, so that no replay sends them.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use sdp_storage::{Position, Span};

use super::retention::Retention;
use crate::progress::Progress;
use crate::waiters::Run;
use crate::walk::Walk;

/// Each gap is noted in a file. With more, all that lies between them is left out too, and counts
/// as deleted.
const MAX_GAPS_PER_FILE: usize = 64;

impl Retention {
    /// For a point that becomes a dead letter.
    pub fn leave_out(&self, file: u64, indices: Range<u64>) {
        if let Err(error) = self.log.leave_out(file, indices) {
            self.report.retention_failed(&error);
        }
    }

    /// A crash can undo a drop or a purge and leave its note, so that points are delivered which no
    /// replay will send. Replays of the time before this start must then say that they have gaps.
    pub fn note_delivered(&self, runs: &[Run]) {
        let is_left_out = |run: &Run| self.log.leaves_out(run.file, &run.indices);
        if self.files.is_on() && !self.has_noted_gap.load(SeqCst) && runs.iter().any(is_left_out) {
            match self.files.note_deleted(Span::until(self.opened_ms)) {
                Ok(()) => self.has_noted_gap.store(true, SeqCst),
                Err(error) => self.report.retention_failed(&error),
            }
        }
    }

    /// For the points before `end` that `done` does not cover, and that are about to be discarded.
    pub fn leave_out_undelivered(&self, done: Arc<Progress>, end: Position) {
        if !self.files.is_on() {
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
            // Only then may the file have delivered points among the undelivered ones.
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
                self.files
                    .note_deleted(arrivals)
                    .unwrap_or_else(|error| self.report.retention_failed(&error));
            }
        }
    }
}
