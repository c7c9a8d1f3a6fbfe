//! Reading again what was released, a file at a time, wherever that file is by now.

use std::ops::Range;
use std::sync::Arc;

use super::{Retained, Span};
use crate::block::Entry;
use crate::blocks::Blocks;
use crate::cursor::Position;
use crate::error::Result;
use crate::files::{Extent, FileName};
use crate::log::Log;

/// One file, retained or still in the log. One that has moved since reads as damage.
pub struct Segment {
    pub identity: u64,
    /// `None` while it is in the log, where it may have records that are not yet released.
    pub arrivals: Option<Span>,
    number: u64,
    alone: Arc<Log>,
    /// In ascending order, and apart.
    left_out: Vec<Range<u64>>,
}

impl Segment {
    /// From a place that an earlier reading had reached.
    pub fn blocks(&self, (index, offset): (u64, u64)) -> Blocks {
        Blocks::new(
            self.alone.clone(),
            Position {
                file: self.number,
                index,
                offset,
            },
        )
    }

    pub fn leaves_out(&self, entry: &Entry<'_>) -> bool {
        let index = entry.position.index;
        let next = self.left_out.partition_point(|it| it.end <= index);
        self.left_out
            .get(next)
            .is_some_and(|it| it.contains(&index))
    }
}

impl Log {
    /// The identities of the retained files and then of its own, oldest first.
    pub fn segment_identities(&self) -> Vec<u64> {
        // Its own first, so that a file which moves meanwhile is not missed.
        let own: Vec<u64> = self.all_files().map(|file| file.name.identity).collect();
        let kept = self
            .retained()
            .map(|it| Vec::from_iter(it.state.lock().kept.iter().map(|it| it.name.identity)));
        let mut all = kept.unwrap_or_default();
        let moved = all[all.len().saturating_sub(own.len())..].to_vec();
        all.extend(own.into_iter().filter(|it| !moved.contains(it)));
        all
    }

    /// `None` if it has been deleted.
    pub fn segment(&self, identity: u64) -> Option<Segment> {
        let own = self.all_files().find(|file| file.name.identity == identity);
        let retained = self.retained()?;
        let state = retained.state.lock();
        // The notes on what to leave out went when it was turned off.
        let own = own.filter(|_| retained.is_on());
        let kept = state.kept.iter().find(|it| it.name.identity == identity);
        let (dir, suffix, name, size): (_, _, FileName, _) = match (own, kept) {
            (Some(file), _) => (self.dir(), String::new(), file.name, file.size),
            (None, Some(it)) => (
                &*retained.dir,
                it.suffix(),
                it.name,
                Extent {
                    records: it.records,
                    bytes: it.bytes,
                },
            ),
            (None, None) => return None,
        };
        let mut left_out = state.left_out.get(&identity).cloned().unwrap_or_default();
        left_out.sort_by_key(|it| it.start);
        left_out.dedup_by(|next, last| {
            let touches = next.start <= last.end;
            last.end = if touches {
                last.end.max(next.end)
            } else {
                last.end
            };
            touches
        });
        Some(Segment {
            identity,
            arrivals: kept.filter(|_| own.is_none()).map(|it| it.arrivals),
            number: name.number,
            alone: Log::of_one_file(self.disk.clone(), (dir, suffix), name, size),
            left_out,
        })
    }

    /// Notes that these records of the file with this number are about to be released undelivered.
    pub fn leave_out(&self, file: u64, indices: Range<u64>) -> Result<()> {
        let file = self.view(file).file.filter(|it| it.name.number == file);
        match (self.retained().filter(|it| Retained::is_on(it)), file) {
            (Some(retained), Some(file)) if !indices.is_empty() => {
                retained.leave_out(file.name.identity, indices)
            }
            _ => Ok(()),
        }
    }

    /// The end of each of its files, oldest first.
    pub fn file_ends(&self) -> Vec<Position> {
        self.all_files().map(|file| file.end()).collect()
    }
}
