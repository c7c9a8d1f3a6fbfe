//! Which points a replay sends. That is fixed when it is ordered, so that every reader of it, in
//! this process or a later one, finds the same points at the same positions.

use std::ops::Range;
use std::sync::Arc;

use sdp_storage::{Cursor, Entry, LeftOutRecords, Log, Position, SegmentId, Step};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::progress::{Point, Progress};

/// A position in it has an index into `files` where a log's has a file number. Those numbers will
/// not do, as they start again whenever a process finds the log empty.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Selection {
    pub(super) arrived_ms: Range<u64>,
    /// The files that have any of its points, oldest first.
    pub(super) files: Vec<SelectedFile>,
    /// What had been delivered when it was ordered, if a file was still in the log then.
    #[serde(serialize_with = "put_delivered", deserialize_with = "take_delivered")]
    delivered: Progress,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct SelectedFile {
    number: u64,
    identity: u64,
    /// The index after its last selected record.
    pub end_index: u64,
    /// It was still in the log, where not every record has been delivered.
    was_in_log: bool,
}

impl SelectedFile {
    pub fn id(&self) -> SegmentId {
        SegmentId {
            number: self.number,
            identity: self.identity,
        }
    }
}

/// What was found while a selection was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Count {
    pub points: u64,
    /// The points in damaged or missing parts of files that overlap the period.
    pub missing_points: u64,
    /// Points are missing, whether or not their number is known.
    pub has_gaps: bool,
}

impl Selection {
    fn empty(delivered: &Progress, arrived_ms: Range<u64>) -> Self {
        Self {
            arrived_ms,
            files: Vec::new(),
            delivered: delivered.clone(),
        }
    }

    /// Reads every file that may have points of the period, and counts those that were delivered.
    /// `on_progress` gets the count so far after each file, and can end the work with an error.
    pub fn make(
        log: &Arc<Log>,
        delivered: &Progress,
        arrived_ms: Range<u64>,
        mut on_progress: impl FnMut(u64) -> std::io::Result<()>,
    ) -> anyhow::Result<(Self, Count)> {
        let mut selection = Self::empty(delivered, arrived_ms);
        let mut count = Count::default();
        let reached = delivered.files_reached();
        for id in log.segments() {
            let is_reached = reached.iter().any(|it| it.contains(&id.number));
            let file = selection.count_file(log, id, is_reached, &mut count)?;
            if file.end_index > 0 {
                selection.files.push(file);
            }
            on_progress(count.points)?;
        }
        if !selection.files.iter().any(|it| it.was_in_log) {
            selection.delivered = Progress::default();
        }
        Ok((selection, count))
    }

    /// `is_reached` says whether delivery has come to the file, in case it is still in the log.
    fn count_file(
        &self,
        log: &Arc<Log>,
        id: SegmentId,
        is_reached: bool,
        count: &mut Count,
    ) -> sdp_storage::Result<SelectedFile> {
        let mut file = SelectedFile {
            number: id.number,
            identity: id.identity,
            end_index: 0,
            was_in_log: false,
        };
        let (mut position, mut scratch) = (Position::default(), Vec::new());
        // A file that expires meanwhile is in the span of deleted points, which the caller checks.
        'moved: while let Some(mut segment) = log.segment(id, position) {
            match segment.arrivals() {
                Some(arrivals) if !arrivals.overlaps(&self.arrived_ms) => break,
                Some(_) => {}
                // A backlog has no delivered points, and may be long.
                None if !is_reached => break,
                None => file.was_in_log = true,
            }
            let left_out = segment.left_out();
            loop {
                let damage = match segment.step()? {
                    None => continue 'moved,
                    Some(Step::End { .. }) => break 'moved,
                    Some(Step::Damage(damage)) => Some(damage),
                    Some(Step::Block(block)) if self.arrived_ms.contains(&block.arrived_ms()) => {
                        for entry in block.entries() {
                            if self.was_delivered(&file, &left_out, entry, &mut scratch) {
                                count.points += 1;
                                file.end_index = entry.position.index + 1;
                            }
                        }
                        None
                    }
                    Some(Step::Block(_)) => None,
                };
                // No sender was told that the points of a torn write were stored.
                if damage.is_some_and(|it| !segment.is_undelivered_end(&it)) {
                    let lost = position.index..segment.position().index;
                    count.missing_points += left_out.others_among(lost);
                    count.has_gaps = true;
                }
                position = segment.position();
            }
        }
        Ok(file)
    }

    pub(super) fn was_delivered(
        &self,
        file: &SelectedFile,
        left_out: &LeftOutRecords,
        entry: Entry<'_>,
        scratch: &mut Vec<u8>,
    ) -> bool {
        !left_out.contains(entry.position.index)
            && (!file.was_in_log || self.delivered.covers(&Point::from(entry), scratch))
    }

    /// For an order of version 0.1, which named only its last file and the index after its last point.
    pub fn ending_at(
        log: &Arc<Log>,
        delivered: &Progress,
        arrived_ms: Range<u64>,
        (last_identity, end_index): (u64, u64),
    ) -> Self {
        let mut selection = Self::empty(delivered, arrived_ms);
        let mut ids = log.segments();
        // Files expire oldest first, so if the last one is gone, all are.
        let last = ids.iter().position(|it| it.identity == last_identity);
        ids.truncate(last.map_or(0, |at| at + 1));
        for id in ids {
            let Some(segment) = log.segment(id, Position::default()) else {
                continue;
            };
            let arrivals = segment.arrivals();
            if arrivals.is_none_or(|it| it.overlaps(&selection.arrived_ms)) {
                selection.files.push(SelectedFile {
                    number: id.number,
                    identity: id.identity,
                    end_index: if id.identity == last_identity {
                        end_index
                    } else {
                        u64::MAX
                    },
                    was_in_log: arrivals.is_none(),
                });
            }
        }
        selection
    }

    /// Converts the place that version 0.1 saved: a file's identity, and an index and an offset in
    /// that file. If the file has expired, so have those before it, and nothing is covered.
    pub fn cursor_at(&self, (identity, (index, offset)): (u64, (u64, u64))) -> Cursor {
        let file = self.files.iter().position(|it| it.identity == identity);
        file.map_or_else(Cursor::default, |file| {
            Cursor::at(Position {
                file: file as u64,
                index,
                offset,
            })
        })
    }
}

/// The files' identities stand beside it, so it needs no tie to the log. It is empty if it covers nothing.
fn put_delivered<S: Serializer>(delivered: &Progress, to: S) -> Result<S::Ok, S::Error> {
    let bytes = (*delivered != Progress::default()).then(|| delivered.encode_untied());
    bytes.unwrap_or_default().serialize(to)
}

fn take_delivered<'de, D: Deserializer<'de>>(from: D) -> Result<Progress, D::Error> {
    match &Vec::deserialize(from)?[..] {
        [] => Ok(Progress::default()),
        bytes => Progress::decode_untied(bytes)
            .ok_or_else(|| de::Error::custom("its record of the delivered points cannot be read")),
    }
}
