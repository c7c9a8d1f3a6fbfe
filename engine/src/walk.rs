//! Going through what a log holds now. What is added meanwhile is left out.

use std::sync::Arc;

use sdp_storage::{Blocks, Cursor, Damage, Log, Position, Record, Step};

use crate::progress::{Point, Progress};

pub enum Found<'a> {
    /// The records of one block that are not done with.
    Records(Vec<Record<'a>>),
    Damage(Damage),
}

pub struct Walk {
    blocks: Blocks,
    done: Arc<Progress>,
    end: Position,
    points: u64,
    points_found: u64,
}

impl Walk {
    /// The records that the log's own cursor does not cover.
    pub(crate) fn unreleased(log: &Arc<Log>) -> Self {
        Self::until(log, Arc::new(Progress::at(log.cursor())), log.end())
    }

    /// Those of them that stand at `from` or later.
    pub(crate) fn unreleased_from(log: &Arc<Log>, from: Position) -> Self {
        let done = log.cursor().union(&Cursor::at(from));
        Self::until(log, Arc::new(Progress::at(done)), log.end())
    }

    /// Released records too, as far as their files are still there.
    pub(crate) fn whole(log: &Arc<Log>) -> Self {
        Self::until(log, Arc::default(), log.end())
    }

    pub(crate) fn until(log: &Arc<Log>, done: Arc<Progress>, end: Position) -> Self {
        Self {
            blocks: Blocks::new(log.clone(), done.cursor.floor()),
            done,
            end,
            points: log.usage().queued_points,
            points_found: 0,
        }
    }

    pub fn step(&mut self) -> sdp_storage::Result<Option<Found<'_>>> {
        Ok(self.step_points()?.map(|found| match found {
            Ok(points) => Found::Records(points.into_iter().map(|point| point.record).collect()),
            Err(damage) => Found::Damage(damage),
        }))
    }

    pub(crate) fn step_points(
        &mut self,
    ) -> sdp_storage::Result<Option<Result<Vec<Point<'_>>, Damage>>> {
        if !is_before(self.blocks.position(), self.end) {
            return Ok(None);
        }
        Ok(match self.blocks.step()? {
            Step::Block(block) => {
                let mut scratch = Vec::new();
                let queued = block.entries().map(Point::from).filter(|it| {
                    is_before(it.position, self.end) && !self.done.covers(it, &mut scratch)
                });
                let points: Vec<_> = queued.collect();
                self.points_found += points.len() as u64;
                Some(Ok(points))
            }
            Step::Damage(damage) => Some(Err(damage)),
            Step::End { .. } => None,
        })
    }

    /// How many points it has found, and about how many there are.
    pub fn progress(&self) -> (u64, u64) {
        (self.points_found, self.points.max(self.points_found))
    }

    /// All that it has found stands before this.
    pub(crate) fn position(&self) -> Position {
        let position = self.blocks.position();
        if is_before(self.end, position) {
            self.end
        } else {
            position
        }
    }
}

/// By blocks alone, as the end of a file that could not be counted at start has too few records.
fn is_before(one: Position, other: Position) -> bool {
    (one.file, one.offset) < (other.file, other.offset)
}
