//! Going through what a log holds now, with progress. What is added meanwhile is left out.

use std::sync::Arc;
use std::time::{Duration, Instant};

use sdp_storage::{Blocks, Cursor, Damage, Log, Position, Record, Step};

use super::output::Output;

const PROGRESS_PERIOD: Duration = Duration::from_millis(200);

pub(super) enum Found<'a> {
    /// The unreleased records of one block.
    Records(Vec<Record<'a>>),
    Damage(Damage),
}

pub(super) struct Walk {
    blocks: Blocks,
    from: Cursor,
    end: Position,
    points: u64,
    points_done: u64,
    shown_at: Instant,
}

impl Walk {
    pub fn new(log: &Arc<Log>) -> Self {
        Self::from(log, log.cursor())
    }

    /// Released records too, as far as their files are still there.
    pub fn whole(log: &Arc<Log>) -> Self {
        Self::from(log, Cursor::default())
    }

    fn from(log: &Arc<Log>, from: Cursor) -> Self {
        Self {
            blocks: Blocks::new(log.clone(), from.floor()),
            from,
            end: log.end(),
            points: log.usage().queued_points,
            points_done: 0,
            shown_at: Instant::now(),
        }
    }

    pub fn next(&mut self, out: &mut dyn Output) -> anyhow::Result<Option<Found<'_>>> {
        if self.blocks.position() >= self.end {
            return Ok(None);
        }
        if self.shown_at.elapsed() >= PROGRESS_PERIOD {
            out.progress(self.points_done, self.points.max(self.points_done))?;
            self.shown_at = Instant::now();
        }
        Ok(match self.blocks.step()? {
            Step::Block(block) => {
                let unreleased = block.entries().filter(|entry| !self.from.covers(entry));
                let records: Vec<Record<'_>> = unreleased.map(|entry| entry.record).collect();
                self.points_done += records.len() as u64;
                Some(Found::Records(records))
            }
            Step::Damage(damage) => Some(Found::Damage(damage)),
            Step::End { .. } => None,
        })
    }

    /// Covers all that was found so far.
    pub fn cursor(&self) -> Cursor {
        Cursor::at(self.blocks.position())
    }
}
