//! Deciding, as records are written, where each batch starts and ends.

use std::time::{Duration, Instant};

/// One bit of a `u64` each.
pub const MAX_LANES: usize = 64;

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
}

pub(crate) struct Lanes {
    lanes: [Lane; MAX_LANES],
    /// A bit for each lane whose batch may still grow.
    pub open: u64,
    pub seals: Seals,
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
        }
    }
}

impl Lanes {
    pub fn place(&mut self, placement: Placement, value_bytes: usize, now: Instant) -> Placed {
        let (lane, starts_batch) = match placement {
            Placement::Single => {
                self.seal_all();
                (0, false)
            }
            Placement::Lane(lane, limits) => {
                let lane = lane % MAX_LANES as u8;
                (lane, self.grow(lane, value_bytes + 1, limits, now))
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
    fn grow(&mut self, lane: u8, bytes: usize, limits: BatchLimits, now: Instant) -> bool {
        let bit = 1 << lane;
        let lane = &mut self.lanes[usize::from(lane)];
        let was_open = self.open & bit != 0;
        let overflows = was_open && lane.bytes + bytes > limits.bytes;
        self.seals.bytes += u64::from(overflows);
        let starts_batch = overflows || !was_open;
        if starts_batch {
            (lane.records, lane.bytes) = (0, 0);
            lane.deadline = now.checked_add(limits.wait);
        }
        lane.records += 1;
        lane.bytes += bytes;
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

    fn deadlines(&self) -> impl Iterator<Item = (usize, Instant)> {
        let open = (0..MAX_LANES).filter(|lane| self.open >> lane & 1 == 1);
        open.filter_map(|lane| Some((lane, self.lanes[lane].deadline?)))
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
        self.seals.forced += u64::from(self.open.count_ones());
        self.open = 0;
    }
}
