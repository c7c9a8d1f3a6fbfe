//! Checking the retained files against their checksums and their index.

use std::collections::VecDeque;
use std::sync::Arc;

use sdp_storage::{Damage, Log, Position, SegmentId, Step};

/// Goes through the files that were retained when it was made.
pub struct RetainedCheck {
    log: Arc<Log>,
    files: VecDeque<SegmentId>,
    sound_blocks: u64,
    files_done: u64,
    points_done: u64,
}

impl RetainedCheck {
    pub(crate) fn new(log: &Arc<Log>) -> Self {
        Self {
            log: log.clone(),
            files: log.retained_segments().into(),
            sound_blocks: 0,
            files_done: 0,
            points_done: 0,
        }
    }

    /// Reads the next file, and returns what is damaged or missing in it. `None` after the last.
    pub fn next_file(&mut self) -> sdp_storage::Result<Option<Vec<Damage>>> {
        let Some(id) = self.files.pop_front() else {
            return Ok(None);
        };
        let mut found = Vec::new();
        self.files_done += 1;
        if let Some(mut segment) = self.log.segment(id, Position::default()) {
            loop {
                match segment.step()? {
                    Some(Step::Block(_)) => self.sound_blocks += 1,
                    Some(Step::Damage(damage)) => found.push(damage),
                    Some(Step::End { .. }) | None => break,
                }
            }
            self.points_done += segment.position().index;
            // Delivery has reported such an end, as it does a write that a crash cut short.
            found.retain(|it| !segment.is_undelivered_end(it));
        }
        // Only the log's files are written to, so no crash has cut this one short.
        found.iter_mut().for_each(|it| it.at_end = false);
        Ok(Some(found))
    }

    /// How many points it has gone through, and about how many there are.
    pub fn progress(&self) -> (u64, u64) {
        let points_per_file = self.points_done / self.files_done.max(1);
        (
            self.points_done,
            self.points_done + points_per_file * self.files.len() as u64,
        )
    }

    pub fn sound_blocks(&self) -> u64 {
        self.sound_blocks
    }
}
