//! How `max-memory` is shared out. Each part bounds its own use by its share, so none can starve
//! another, and a shortage only ever makes someone wait.

use std::sync::Arc;

use tokio::sync::Semaphore;

const MIB: usize = 1 << 20;
/// Code, threads, TLS and the cursor store.
const BASE_BYTES: usize = 22 * MIB;
/// Room for the largest request.
const LEAST_INPUT_BYTES: usize = 20 * MIB;
/// A queue's two threads, its compressor and its client, with nothing in flight.
const PUBLISHER_BYTES: usize = 3 * MIB / 2;
/// A writer's buffers while it takes large points.
const WRITER_BYTES: usize = 4 * MIB;
/// What it takes to deliver one point of the largest size.
const LEAST_SHARE_BYTES: usize = 12 * MIB;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Memory {
    /// For all requests, from their first byte to their sync.
    pub input_bytes: usize,
    /// How many queues may write large requests at once.
    pub writers: usize,
    /// For all publishers, their clients included.
    pub publisher_bytes: usize,
    /// What each costs when idle.
    pub idle_publisher_bytes: usize,
    /// If each cannot have this much to deliver with, they take turns.
    pub least_share_bytes: usize,
}

impl Memory {
    pub fn within(max_bytes: usize) -> Self {
        let input_bytes = LEAST_INPUT_BYTES.max(max_bytes / 4);
        let writers = (max_bytes / 16 / WRITER_BYTES).max(1);
        Self {
            input_bytes,
            writers,
            publisher_bytes: max_bytes
                .saturating_sub(BASE_BYTES + input_bytes + writers * WRITER_BYTES),
            idle_publisher_bytes: PUBLISHER_BYTES,
            least_share_bytes: LEAST_SHARE_BYTES,
        }
    }

    /// Whether so many publishers fit, of which so many gather points into files.
    pub fn fits(&self, publishers: usize, gathering: usize) -> bool {
        let shares = publishers.min(gathering + 1);
        publishers * self.idle_publisher_bytes + shares * self.least_share_bytes
            <= self.publisher_bytes
    }

    /// The share of one that gathers, and that of any other. The first never takes turns, as each
    /// would cut a file short.
    pub(crate) fn shares(&self, publishers: usize, gathering: usize) -> (Share, Share) {
        let pool = (self.publisher_bytes).saturating_sub(publishers * self.idle_publisher_bytes);
        let bytes = self.least_share_bytes.max(pool / publishers.max(1));
        let turns = (pool / bytes).saturating_sub(gathering).max(1);
        let turns = (turns < publishers - gathering).then(|| Arc::new(Semaphore::new(turns)));
        (Share { bytes, turns: None }, Share { bytes, turns })
    }
}

/// What one publisher may hold while it delivers.
#[derive(Clone)]
pub(crate) struct Share {
    bytes: usize,
    /// Set if not all may at once.
    pub turns: Option<Arc<Semaphore>>,
}

impl Share {
    /// For batches that are not yet whole. Up to three scans may each hold this.
    pub fn open_bytes(&self) -> usize {
        self.bytes / 16
    }

    /// For points that are read and not yet acked. Each is held up to four times over: as stored,
    /// as a message, in the client's queue and in its request.
    pub fn held_bytes(&self) -> usize {
        self.bytes / 7
    }

    pub fn message_bytes(&self) -> usize {
        self.bytes / 12
    }

    /// For the points of a replay, which go beside those of delivery and are held as often.
    pub fn copy_bytes(&self) -> usize {
        self.bytes / 40
    }

    /// For a destination that gathers, which has no client's copies.
    pub fn gathering_bytes(&self) -> usize {
        self.bytes * 3 / 4
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shares_in_use_never_add_up_to_more_than_the_budget() {
        for max_bytes in [64 * MIB, 100 * MIB, 256 * MIB, 4096 * MIB] {
            let memory = Memory::within(max_bytes);
            assert!(memory.fits(1, 1) && memory.fits(4, 0));
            for (publishers, gathering) in (1..=256).flat_map(|all| [(all, 0), (all, all / 3)]) {
                let (_, share) = memory.shares(publishers, gathering);
                let turns = share.turns.map(|turns| turns.available_permits());
                let active = gathering + turns.unwrap_or(publishers - gathering);
                let total = BASE_BYTES
                    + memory.input_bytes
                    + memory.writers * WRITER_BYTES
                    + publishers * PUBLISHER_BYTES
                    + active * share.bytes;
                assert!(total <= max_bytes || !memory.fits(publishers, gathering));
            }
        }
    }
}
