//! The delivered points that arrived in a period, file by file.

use std::collections::VecDeque;
use std::ops::Range;

use sdp_storage::{Blocks, Segment, Step};

use crate::delivery::copies::Stretch;
use crate::progress::Point;
use crate::queue::Queue;

/// So that finding a point in one takes no time to speak of.
const MAX_SINGLES: usize = 200;

pub(super) struct Reading<'a> {
    queue: &'a Queue,
    arrived_ms: Range<u64>,
    /// Files, by their identities.
    left: VecDeque<u64>,
    end: Option<(u64, u64)>,
    /// A file, and the index and the offset in it from which to go on.
    pub place: Option<(u64, (u64, u64))>,
    /// The file of the last point that it gave, and the index after it.
    pub last_taken: (u64, u64),
    /// It has met damage, or a file that was deleted before its turn.
    pub has_gaps: bool,
}

impl<'a> Reading<'a> {
    /// From an earlier one's `place`, and as far as its `last_taken`.
    pub fn new(
        queue: &'a Queue,
        arrived_ms: Range<u64>,
        place: Option<(u64, (u64, u64))>,
        end: Option<(u64, u64)>,
    ) -> Self {
        let mut left = queue.store.log.segment_identities();
        let index_of = |left: &[u64], file| left.iter().position(|it| *it == file);
        if let Some((file, _)) = end {
            left.truncate(index_of(&left, file).map_or(0, |at| at + 1));
        }
        left.drain(
            ..place
                .and_then(|(file, _)| index_of(&left, file))
                .unwrap_or(0),
        );
        Self {
            queue,
            arrived_ms,
            left: left.into(),
            end,
            place,
            last_taken: (0, 0),
            has_gaps: false,
        }
    }

    /// About `max_bytes` of them, each lane's in their order. None at the end.
    pub fn next(&mut self, max_bytes: usize) -> sdp_storage::Result<Vec<Stretch>> {
        let mut round = Round::default();
        while round.bytes < max_bytes
            && let Some(&file) = self.left.front()
        {
            let segment = self.queue.store.log.segment(file);
            self.has_gaps |= segment.is_none();
            let wanted = segment.filter(|it| {
                it.arrivals
                    .is_none_or(|span| span.overlaps(&self.arrived_ms))
            });
            let from = self
                .place
                .filter(|it| it.0 == file)
                .map_or((0, 0), |it| it.1);
            let has_more = match wanted {
                Some(segment) => {
                    self.read(&segment, segment.blocks(from), &mut round, max_bytes)?
                }
                None => false,
            };
            if !has_more {
                self.left.pop_front();
            }
        }
        Ok(round.stretches)
    }

    /// Returns whether the file may have more.
    fn read(
        &mut self,
        segment: &Segment,
        mut blocks: Blocks,
        round: &mut Round,
        max_bytes: usize,
    ) -> sdp_storage::Result<bool> {
        let (file, mut scratch) = (segment.identity, Vec::new());
        let end = self
            .end
            .filter(|it| it.0 == file)
            .map_or(u64::MAX, |it| it.1);
        // In a file that is still in the log, the others are not delivered yet.
        let done = segment
            .arrivals
            .is_none()
            .then(|| self.queue.delivery.progress());
        // A drop since then is in the progress, and must be in what it leaves out too.
        let Some(segment) = self
            .queue
            .store
            .log
            .segment(file)
            .filter(|it| it.arrivals == segment.arrivals)
        else {
            return Ok(true);
        };
        while round.bytes < max_bytes {
            match blocks.step()? {
                Step::Block(block) if self.arrived_ms.contains(&block.arrived_ms()) => {
                    for entry in block
                        .entries()
                        .filter(|it| it.position.index < end && !segment.leaves_out(it))
                    {
                        let point = Point::from(entry);
                        if done
                            .as_ref()
                            .is_none_or(|done| done.covers(&point, &mut scratch))
                        {
                            round.add(&point, entry.starts_batch, block.arrived_ms());
                            self.last_taken = (file, point.position.index + 1);
                        }
                    }
                }
                Step::Block(_) => {}
                Step::Damage(_) => match self.queue.store.log.segment(file) {
                    Some(now) if now.arrivals != segment.arrivals => return Ok(true),
                    _ => self.has_gaps = true,
                },
                Step::End { .. } => return Ok(false),
            }
            let position = blocks.position();
            self.place = Some((file, (position.index, position.offset)));
        }
        Ok(true)
    }
}

#[derive(Default)]
struct Round {
    stretches: Vec<Stretch>,
    /// For each lane, its latest stretch.
    latest: Vec<usize>,
    bytes: usize,
}

impl Round {
    fn add(&mut self, point: &Point<'_>, starts_batch: bool, arrived_ms: u64) {
        // A point may become a message of its own.
        self.bytes += point.record.size() + size_of::<sdp_formats::message::Message>();
        let lane = usize::from(point.stream.lane);
        self.latest
            .resize(self.latest.len().max(lane + 1), usize::MAX);
        let latest = self
            .stretches
            .get_mut(self.latest[lane])
            .filter(|it| match point.is_single {
                true => it.records.len() < MAX_SINGLES,
                false => !starts_batch,
            });
        if !latest.is_some_and(|it| it.add(point)) {
            self.latest[lane] = self.stretches.len();
            self.stretches
                .push(Stretch::starting_with(point, arrived_ms));
        }
    }
}
