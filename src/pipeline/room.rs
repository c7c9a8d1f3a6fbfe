//! Whether a queue may grow: `max-bytes`, `min-free` and `dead-max-bytes`.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use bytesize::ByteSize;
use sdp_storage::{Disk, OsDisk};

use super::Queue;
use crate::config::{MinFree, QueueLimits, WhenFull};

/// A queue this small keeps flowing whatever `min-free` says.
const NEARLY_EMPTY_BYTES: u64 = 1 << 20;

/// Room for a request, held until it is written.
pub(crate) struct Reservation {
    queue: Arc<Queue>,
    bytes: u64,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.queue.reserved_bytes.fetch_sub(self.bytes, SeqCst);
    }
}

impl Queue {
    /// `bytes` is before compression, so the request is certain to fit.
    pub(crate) fn reserve(
        self: &Arc<Self>,
        limits: &QueueLimits,
        bytes: u64,
    ) -> Result<Reservation, String> {
        let others = self.reserved_bytes.fetch_add(bytes, SeqCst);
        let reservation = Reservation {
            queue: self.clone(),
            bytes,
        };
        let usage = self.log.usage();
        // Otherwise the largest request could never enter the smallest queue.
        let is_first =
            others == 0 && usage.queued_bytes < NEARLY_EMPTY_BYTES && bytes > limits.max_bytes / 2;
        if limits.when_full == WhenFull::Block
            && usage.disk_bytes + others + bytes > limits.max_bytes
            && !is_first
        {
            return Err(format!(
                "the queue of {} is full (max-bytes is {}); restore delivery or raise max-bytes",
                self.name,
                ByteSize(limits.max_bytes)
            ));
        }
        if usage.queued_bytes >= NEARLY_EMPTY_BYTES && self.spare_disk_bytes(limits) == Some(0) {
            return Err(format!(
                "the queue of {} may not grow, as its file system is below min-free; free some \
                 space, restore delivery or lower min-free",
                self.name
            ));
        }
        Ok(reservation)
    }

    pub(crate) fn check_dead_room(&self, limits: &QueueLimits) -> Result<(), String> {
        if self.dead.log.usage().queued_bytes < limits.dead_max_bytes {
            return Ok(());
        }
        Err(format!(
            "the dead letters of {0} have reached dead-max-bytes ({1}); see `admin dead list {0}`, \
             then retry or purge them",
            self.name,
            ByteSize(limits.dead_max_bytes)
        ))
    }

    /// How much the queue may still grow, by the tighter of its limits.
    pub(crate) fn room_bytes(&self, limits: &QueueLimits) -> u64 {
        let room = limits.max_bytes.saturating_sub(self.log.usage().disk_bytes);
        room.min(self.spare_disk_bytes(limits).unwrap_or(u64::MAX))
    }

    /// Free space above `min-free`. If it cannot be told, the write itself will say.
    fn spare_disk_bytes(&self, limits: &QueueLimits) -> Option<u64> {
        let space = self
            .log
            .dir()
            .ancestors()
            .find_map(|dir| OsDisk.space(dir).ok())?;
        let min_free = match limits.min_free {
            MinFree::Bytes(bytes) => bytes,
            MinFree::Percent(percent) => (space.total_bytes as f64 * percent / 100.0) as u64,
        };
        Some(space.free_bytes.saturating_sub(min_free))
    }
}
