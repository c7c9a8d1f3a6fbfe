//! Deciding, as records are written, where each batch starts and ends.

use std::time::{Duration, Instant};

use crate::record::Record;

/// One bit of a `u64` each.
pub const MAX_LANES: usize = 64;

/// What a reader holds for a record beside its bytes: its position and its framing.
pub(crate) const HELD_BYTES_PER_RECORD: usize = 32;

/// A batch is sealed by whichever of these it reaches first.
#[derive(Clone, Copy, Debug)]
pub struct BatchLimits {
    pub records: usize,
    /// The values' bytes, plus one for each value's separator.
    pub bytes: usize,
    /// From the batch's first record.
    pub wait: Duration,
}

#[derive(Clone, Copy, Debug)]
pub enum Placement {
    /// Outside any batch.
    Single,
    /// In the open batch of a lane below [`MAX_LANES`].
    Lane(u8, BatchLimits),
}

/// Batches sealed, by cause.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Seals {
    pub count: u64,
    pub bytes: u64,
    pub age: u64,
    pub forced: u64,
}

#[derive(Clone, Copy, Default)]
struct Lane {
    next_number: u64,
    records: usize,
    bytes: usize,
    deadline: Option<Instant>,
    /// What a reader must hold of the open batch.
    held_bytes: usize,
    /// [`Lanes::written_bytes`] when the open batch began.
    began_at: u64,
}

pub(crate) struct Lanes {
    lanes: [Lane; MAX_LANES],
    /// A bit for each lane whose batch may still grow.
    pub open: u64,
    pub seals: Seals,
    /// How much of the log this run has made durable.
    pub written_bytes: u64,
}

pub(crate) struct Placed {
    pub lane: u8,
    pub number: u64,
    pub starts_batch: bool,
}

impl Default for Lanes {
    fn default() -> Self {
        Self {
            lanes: [Lane::default(); MAX_LANES],
            open: 0,
            seals: Seals::default(),
            written_bytes: 0,
        }
    }
}

impl Lanes {
    pub fn place(&mut self, placement: Placement, record: Record<'_>, now: Instant) -> Placed {
        let (lane, starts_batch) = match placement {
            Placement::Single => {
                self.seal_all();
                (0, false)
            }
            Placement::Lane(lane, limits) => {
                let lane = lane % MAX_LANES as u8;
                (lane, self.grow(lane, record, limits, now))
            }
        };
        let next_number = &mut self.lanes[usize::from(lane)].next_number;
        *next_number += 1;
        Placed {
            lane,
            number: *next_number - 1,
            starts_batch,
        }
    }

    /// Returns whether the record starts a batch.
    fn grow(&mut self, lane: u8, record: Record<'_>, limits: BatchLimits, now: Instant) -> bool {
        let (bit, bytes) = (1 << lane, record.value.len() + 1);
        let lane = &mut self.lanes[usize::from(lane)];
        let was_open = self.open & bit != 0;
        let overflows = was_open && lane.bytes + bytes > limits.bytes;
        self.seals.bytes += u64::from(overflows);
        let starts_batch = overflows || !was_open;
        if starts_batch {
            (lane.records, lane.bytes, lane.held_bytes) = (0, 0, 0);
            lane.began_at = self.written_bytes;
            lane.deadline = now.checked_add(limits.wait);
        }
        lane.records += 1;
        lane.bytes += bytes;
        lane.held_bytes += record.size() + HELD_BYTES_PER_RECORD;
        self.open &= !bit;
        if lane.records >= limits.records {
            self.seals.count += 1;
        } else if lane.bytes >= limits.bytes {
            self.seals.bytes += 1;
        } else {
            self.open |= bit;
        }
        starts_batch
    }

    fn open_lanes(&self) -> impl Iterator<Item = (usize, &Lane)> {
        let lanes = self.lanes.iter().enumerate();
        lanes.filter(|(at, _)| self.open >> at & 1 == 1)
    }

    fn deadlines(&self) -> impl Iterator<Item = (usize, Instant)> {
        (self.open_lanes()).filter_map(|(at, lane)| Some((at, lane.deadline?)))
    }

    fn force(&mut self, lanes: u64) {
        self.seals.forced += u64::from((self.open & lanes).count_ones());
        self.open &= !lanes;
    }

    /// Seals the largest open batches until a reader can hold the rest in `max_bytes`.
    pub fn seal_to_fit(&mut self, max_bytes: usize) {
        let held = |(_, lane): &(usize, &Lane)| lane.held_bytes;
        while self.open_lanes().map(|it| held(&it)).sum::<usize>() > max_bytes
            && let Some((largest, _)) = self.open_lanes().max_by_key(held)
        {
            self.force(1 << largest);
        }
    }

    pub fn seal_spanning(&mut self, log_bytes: u64) {
        let pins = |(_, lane): &(usize, &Lane)| self.written_bytes - lane.began_at >= log_bytes;
        self.force(self.open_lanes().filter(pins).map(|(at, _)| 1 << at).sum());
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.deadlines().map(|(_, deadline)| deadline).min()
    }

    pub fn seal_expired(&mut self, now: Instant) {
        let expired = self.deadlines().filter(|&(_, deadline)| deadline <= now);
        let expired: u64 = expired.map(|(lane, _)| 1 << lane).sum();
        self.seals.age += u64::from(expired.count_ones());
        self.open &= !expired;
    }

    pub fn seal_all(&mut self) {
        self.force(u64::MAX);
    }
}
