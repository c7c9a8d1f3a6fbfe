//! A source's view of the queues that it feeds: what they have had, and what has left them.

mod uncopied;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use sdp_formats::point::{Points, read_of};
use sdp_formats::provenance::ReadingId;
use sdp_storage::{Position, Record};

use self::uncopied::UncopiedLetters;
use crate::admission::{FromSource, Route};
use crate::queue::Queue;
use crate::store::Place;
use crate::walk::{Found, Walk};

/// Past either of these, [`Feeding::first_undelivered`] gives no answer, as it has to read them.
const MAX_POINTS_LOOKED_AT: u64 = 50_000;
const MAX_BLOCKS_LOOKED_AT: usize = 256;

/// An offset for each of some readings.
pub type ReadingOffsets = BTreeMap<ReadingId, u64>;

/// Points that a source has read. Each reading's are in order, and follow those that it gave before.
pub struct SourceChunk<'a> {
    pub points: &'a Points,
    /// In order, the indexes of the points that only the queues which take resends are to get.
    pub resent: &'a [usize],
    /// The offsets that it covers.
    pub offsets: Vec<(ReadingId, Range<u64>)>,
}

/// Where each queue's log ended at one moment.
pub struct QueueEnds(Vec<Position>);

pub struct Feeding(Vec<Fed>);

struct Fed {
    queue: Arc<Queue>,
    takes_resends: bool,
    letters: UncopiedLetters,
}

impl Feeding {
    pub(crate) fn new(queues: Vec<Arc<Queue>>, taking_resends: &[String]) -> Self {
        let fed = |queue: Arc<Queue>| Fed {
            takes_resends: taking_resends.iter().any(|name| name == queue.name()),
            letters: UncopiedLetters::default(),
            queue,
        };
        Self(queues.into_iter().map(fed).collect())
    }

    fn queues(&self) -> impl Iterator<Item = &Arc<Queue>> {
        self.0.iter().map(|fed| &fed.queue)
    }

    /// `None` if one of the queues has lost its publisher.
    pub(crate) fn route(&self) -> Option<Route> {
        let routed = |queue: &Arc<Queue>| Some((queue.clone(), queue.publisher()?));
        let queues = self.queues().map(routed).collect::<Option<_>>()?;
        Some(Route(queues, None))
    }

    /// Which of the chunk's points each queue is to leave out.
    pub(crate) fn divide(&self, chunk: &SourceChunk<'_>) -> FromSource {
        FromSource {
            read_to: (chunk.offsets.iter().map(|(id, it)| (*id, it.end))).collect(),
            left_out: self.0.iter().map(|fed| fed.left_out(chunk)).collect(),
        }
    }

    /// The first offset that one of the queues may lack, if the group's offset is `committed`.
    pub fn first_lacking(&self, reading: ReadingId, committed: u64) -> u64 {
        let next = |queue: &Arc<Queue>| queue.store.readings.next(reading);
        let lowest = self.queues().map(next).min().flatten();
        lowest.map_or(committed, |it| it.offset.max(committed))
    }

    /// Notes that the offsets before this one, which no chunk has brought, cannot be read.
    pub fn pass(&self, reading: ReadingId, offset: u64) {
        (self.queues()).for_each(|queue| queue.store.readings.pass(reading, offset));
    }

    /// For each reading of which a queue has given up undelivered points, their highest offset. Ask
    /// after [`Self::has_released`], since those points leave their queue too.
    pub fn dropped(&self) -> ReadingOffsets {
        let mut dropped = ReadingOffsets::new();
        for (reading, offset) in self.queues().flat_map(|it| it.store.readings.dropped()) {
            let highest = dropped.entry(reading).or_default();
            *highest = offset.max(*highest);
        }
        dropped
    }

    /// Has each queue that has dropped points from these offsets on take them all again. Returns
    /// whether any has. No chunk may be on its way meanwhile.
    pub fn forget_dropped(&self, committed: &[(ReadingId, u64)]) -> bool {
        let forget = |queue: &Arc<Queue>| queue.store.readings.forget_dropped(committed);
        self.queues().map(forget).filter(|&it| it).count() > 0
    }

    pub fn ends(&self) -> QueueEnds {
        QueueEnds(self.queues().map(|it| it.store.log.end()).collect())
    }

    /// Whether all that the queues held then has left them.
    pub fn has_released(&self, ends: &QueueEnds) -> bool {
        (self.queues().zip(&ends.0)).all(|(queue, &end)| queue.has_released(end))
    }

    /// Of the points that the queues held then and still hold, each reading's lowest offset. `None`
    /// if that cannot be found out quickly.
    pub fn first_undelivered(&self, ends: &QueueEnds) -> Option<ReadingOffsets> {
        let mut firsts = ReadingOffsets::new();
        for (queue, &end) in self.queues().zip(&ends.0) {
            if queue.points_before(end) > MAX_POINTS_LOOKED_AT {
                return None;
            }
            let walk = Walk::until(&queue.store.log, queue.delivery.progress(), end);
            find_lowest_offsets(walk, &mut firsts)?;
        }
        Some(firsts)
    }

    /// It changes whenever [`Self::first_undelivered`] may have.
    pub fn released_points(&self) -> u64 {
        let released = |queue: &Arc<Queue>| {
            (queue.metrics().stored_points.get()).wrapping_sub(queue.queued_points())
        };
        self.queues().map(released).fold(0, u64::wrapping_add)
    }

    /// For each reading with dead letters that have yet to reach their source's topic, an offset
    /// that none of them is below. `None` while that is not known. Ask after
    /// [`Self::has_released`], since a point that is refused leaves its queue as a letter.
    pub fn first_uncopied(&mut self) -> Option<ReadingOffsets> {
        let mut firsts = ReadingOffsets::new();
        for Fed { queue, letters, .. } in &mut self.0 {
            for (reading, offset) in letters.firsts(queue)? {
                keep_lowest(&mut firsts, reading, offset);
            }
        }
        Some(firsts)
    }

    /// Has the destinations that gather write what they have.
    pub fn hurry(&self) {
        self.queues().for_each(|queue| _ = queue.hurry());
    }
}

impl Fed {
    /// A flag for each point, or none at all if the queue is to take them all.
    fn left_out(&self, chunk: &SourceChunk<'_>) -> Vec<bool> {
        let overlap = |(reading, offsets): &(ReadingId, Range<u64>)| {
            let next = self.queue.store.readings.next(*reading)?;
            (next > Place::start_of(offsets.start)).then_some((*reading, next))
        };
        let had = BTreeMap::from_iter(chunk.offsets.iter().filter_map(overlap));
        let resent = if self.takes_resends {
            &[]
        } else {
            chunk.resent
        };
        if had.is_empty() && resent.is_empty() {
            return Vec::new();
        }
        let has_had = |record: Record<'_>| {
            let (reading, place) = Place::in_reading(record)?;
            Some(place < *had.get(&reading)?)
        };
        let is_left_out =
            |(at, record)| resent.binary_search(&at).is_ok() || has_had(record) == Some(true);
        let records = chunk.points.records().enumerate();
        records.map(is_left_out).collect()
    }
}

/// `None` unless it came to the walk's end, or if a retried point does not name its reading.
fn find_lowest_offsets(mut walk: Walk, lowest: &mut ReadingOffsets) -> Option<()> {
    for _ in 0..MAX_BLOCKS_LOOKED_AT {
        let records = match walk.step().ok()? {
            Some(Found::Records(records)) => records,
            Some(Found::Damage(_)) => return None,
            None => return Some(()),
        };
        for read in records.into_iter().filter_map(read_of) {
            keep_lowest(lowest, read.reading?, read.offset);
        }
    }
    None
}

fn keep_lowest(offsets: &mut ReadingOffsets, reading: ReadingId, offset: u64) {
    let lowest = offsets.entry(reading).or_insert(offset);
    *lowest = offset.min(*lowest);
}
