//! What is known of one point.

use std::time::Duration;

use crate::plan::QUEUES;

/// One point. Its serial number is its place in the ledger, and is written in the point.
#[derive(Default)]
pub struct Point {
    pub sender: usize,
    pub key: Option<u64>,
    /// As it stands in a batch.
    pub json: Vec<u8>,
    /// As it was sent.
    pub raw: Vec<u8>,
    pub is_from_source: bool,
    /// Its sender does not wait for one answer before it sends its next request.
    pub is_pipelined: bool,
    /// It is not what its format says.
    pub is_unreadable: bool,
    pub breaks_schema: bool,
    /// Every broker rejects it. A lake does not.
    pub is_poison: bool,
    /// It was sent alone, and was over the broker's limit.
    pub was_too_large: bool,
    pub offered_at: Duration,
    pub passages: [Passage; QUEUES],
}

impl Point {
    pub fn may_be_refused(&self) -> bool {
        self.is_unreadable || self.breaks_schema || self.is_poison || self.was_too_large
    }
}

/// A point's way through one queue.
#[derive(Default)]
pub struct Passage {
    /// Its sender was told that this queue has it.
    pub is_acknowledged: bool,
    /// How often it may have been put in the queue: by its sender, a move or a retry of its letter.
    /// Each copy has an id of its own.
    pub copies: u32,
    /// Those of the copies that are an idempotent producer's retries, and that the queue must drop
    /// if it has the point.
    pub dropped_retries: u32,
    /// What had befallen the host when it was first offered.
    pub mishaps_before: Mishaps,
    /// Why its latest offer may have stored it once more, if it is an idempotent producer's retry.
    pub retry_excuse: Option<&'static str>,
    /// The ids that it has been sent under, and how many of them a broker has stored.
    pub ids: u32,
    pub stored_ids: u32,
    pub first_arrival: Option<Arrival>,
    /// The last time that it was seen to leave the queue, or to be answered for.
    pub last_seen_at: Option<Duration>,
    /// It was sent alone and refused, so it is a dead letter or is about to be.
    pub was_refused_alone: bool,
    /// The copies that a drop or a purge took.
    pub dropped: u32,
    /// A drop or a purge took it, and a crash brought it back.
    pub was_drop_undone: bool,
    /// It is in a block that the history damaged, or later in that block's chain.
    pub is_damaged: bool,
    /// A move to the first queue found it here, or in the queue that it came from.
    pub was_moved: bool,
    /// A retry found its dead letter.
    pub was_retried: bool,
    /// The queue's count of reroutings when it was offered.
    pub reroutings_before: u32,
    /// Why the check of order leaves it out.
    pub order_excuse: Option<&'static str>,
    /// Why the check of duplicates would let one more copy of it reach a broker.
    pub duplicate_excuse: Option<&'static str>,
}

/// Counts the events after which a queue may not know an idempotent producer's retry.
#[derive(Clone, Copy, Default)]
pub struct Mishaps {
    pub crashes: u32,
    pub changed_bytes: u32,
    /// Its calls that have failed, and the times that it was filled.
    pub disk_faults: u32,
    pub is_disk_full: bool,
}

impl Passage {
    /// How many ids or letters it may have.
    pub fn most_stored(&self) -> u32 {
        self.copies - self.dropped_retries
    }

    pub fn excuse_order(&mut self, why: &'static str) {
        self.order_excuse.get_or_insert(why);
    }

    pub fn excuse_duplicate(&mut self, why: &'static str) {
        self.duplicate_excuse.get_or_insert(why);
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Arrival {
    pub is_at_fallback: bool,
    pub partition: u32,
    /// Counts all arrivals.
    pub rank: u64,
    pub at: Duration,
    /// The queue's count of reroutings by then.
    pub reroutings: u32,
}

/// The number after `"n":`.
pub fn serial_in(text: &[u8]) -> usize {
    let start = (text.windows(4))
        .position(|it| it == b"\"n\":")
        .expect("a point without a number");
    let digits = text[start + 4..]
        .iter()
        .take_while(|byte| byte.is_ascii_digit());
    digits.fold(0, |serial, digit| serial * 10 + usize::from(digit - b'0'))
}
