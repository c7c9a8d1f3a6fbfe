//! What has gone ahead of a backlog, for the log to free.

use std::ops::Range;

use sdp_storage::Position;

use super::done::Progress;

impl Progress {
    /// The parts of the feed beyond the cursor in which every point is done with.
    pub fn done_ahead(&self) -> impl Iterator<Item = Range<Position>> {
        self.splits.iter().enumerate().map(|(at, split)| {
            let (floor, next) = (split.done.cursor.floor(), self.splits.get(at + 1));
            split.position..next.map_or(floor, |next| floor.min(next.position))
        })
    }
}
