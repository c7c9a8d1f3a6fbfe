//! Whether a queue may grow: `max-bytes`, `min-free` and `dead-max-bytes`.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use bytesize::ByteSize;
use sdp_formats::advice;
use sdp_storage::Log;
use tokio::sync::Notify;

use super::free_space::spare_bytes;
use super::retention::Retention;
use crate::host::Host;
use crate::queue_name::QueueName;
use crate::settings::{QueueLimits, WhenFull};

/// A log this small may grow whatever `min-free` says, so that points keep flowing.
const NEARLY_EMPTY_BYTES: u64 = 1 << 20;
/// A queue with less room than this, or than an eighth of `max-bytes`, is short of room. It is
/// enough for the largest request and for the files that are only partly delivered.
const AMPLE_ROOM_BYTES: u64 = 32 << 20;

pub(crate) struct Room {
    name: QueueName,
    host: Arc<dyn Host>,
    log: Arc<Log>,
    dead_log: Arc<Log>,
    /// Retained points give way to whatever needs their space.
    retention: Arc<Retention>,
    reserved_bytes: AtomicU64,
    /// Wakes those who wait for room, or for the queue to drain.
    pub freed: Notify,
}

/// Room for a request, held until it is written.
pub(crate) struct Reservation {
    room: Arc<Room>,
    bytes: u64,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.room.reserved_bytes.fetch_sub(self.bytes, SeqCst);
    }
}

#[derive(Clone, Copy)]
pub(crate) struct RoomLeft {
    /// How much the queue may still grow, by the tighter of its limits.
    pub bytes: u64,
    /// By `min-free` alone, which all the queues share. `None` if the file system does not say.
    pub disk_bytes: Option<u64>,
    /// So little is left that new points must not go ahead of a backlog.
    pub is_short: bool,
}

pub(crate) struct NoRoom {
    pub cause: String,
    /// What is on disk is in the way, not only other requests, which will shrink as they are written.
    pub is_disk_taken: bool,
}

impl Room {
    pub(super) fn new(
        name: QueueName,
        log: &Arc<Log>,
        dead_log: &Arc<Log>,
        retention: &Arc<Retention>,
        host: &Arc<dyn Host>,
    ) -> Self {
        Self {
            name,
            host: host.clone(),
            log: log.clone(),
            dead_log: dead_log.clone(),
            retention: retention.clone(),
            reserved_bytes: AtomicU64::new(0),
            freed: Notify::new(),
        }
    }

    /// `bytes` is before compression, so the request is certain to fit.
    pub fn reserve(
        self: &Arc<Self>,
        limits: &QueueLimits,
        bytes: u64,
    ) -> Result<Reservation, NoRoom> {
        let others = self.reserved_bytes.fetch_add(bytes, SeqCst);
        let reservation = Reservation {
            room: self.clone(),
            bytes,
        };
        self.retention.give_way(limits, others + bytes);
        let usage = self.log.usage();
        let nearly_empty_bytes = NEARLY_EMPTY_BYTES.min(limits.max_bytes / 16);
        // Otherwise the largest request could never enter the smallest queue.
        let is_first =
            others == 0 && usage.queued_bytes < nearly_empty_bytes && bytes > limits.max_bytes / 2;
        if limits.when_full == WhenFull::Block
            && usage.disk_bytes + others + bytes > limits.max_bytes
            && !is_first
        {
            return Err(NoRoom {
                cause: format!(
                    "the queue of {} is full (max-bytes is {}); restore delivery or raise max-bytes",
                    self.name,
                    ByteSize(limits.max_bytes)
                ),
                is_disk_taken: usage.disk_bytes + bytes > limits.max_bytes,
            });
        }
        if usage.queued_bytes >= nearly_empty_bytes && self.spare_disk_bytes(limits) == Some(0) {
            return Err(NoRoom {
                cause: format!(
                    "the queue of {} cannot grow, because the free space on its file system is \
                     below min-free; free some space, restore delivery or lower min-free",
                    self.name
                ),
                is_disk_taken: true,
            });
        }
        Ok(reservation)
    }

    pub fn check_dead_max_bytes(&self, limits: &QueueLimits) -> Result<(), String> {
        if self.dead_log.usage().queued_bytes < limits.dead_max_bytes {
            return Ok(());
        }
        Err(format!(
            "the dead letters of {} have reached dead-max-bytes ({}); inspect them with {}, then \
             retry or purge them",
            self.name,
            ByteSize(limits.dead_max_bytes),
            advice::admin("dead list", &[self.name.get()])
        ))
    }

    pub fn check_dead_min_free(&self, limits: &QueueLimits) -> Result<(), String> {
        self.retention.give_way(limits, 0);
        let is_small =
            self.dead_log.usage().queued_bytes < NEARLY_EMPTY_BYTES.min(limits.max_bytes / 16);
        if is_small || self.spare_disk_bytes(limits) != Some(0) {
            return Ok(());
        }
        Err(format!(
            "no more dead letters of {0} can be stored, because the free space on their file \
             system is below min-free; free some space, or inspect them with {1}, then retry or \
             purge them",
            self.name,
            advice::admin("dead list", &[self.name.get()])
        ))
    }

    pub fn left(&self, limits: &QueueLimits) -> RoomLeft {
        let spare_bytes = self.spare_disk_bytes(limits);
        let disk_bytes = spare_bytes.map(|spare| spare + self.retention.bytes_of_all_queues());
        let own_bytes = limits.max_bytes.saturating_sub(self.log.usage().disk_bytes);
        let bytes = own_bytes.min(disk_bytes.unwrap_or(u64::MAX));
        RoomLeft {
            bytes,
            disk_bytes,
            is_short: bytes < AMPLE_ROOM_BYTES.min(limits.max_bytes / 8),
        }
    }

    /// Whether the queue has no points, and no request is on its way to it.
    pub fn is_drained(&self) -> bool {
        self.reserved_bytes.load(SeqCst) == 0 && self.log.usage().is_drained()
    }

    fn spare_disk_bytes(&self, limits: &QueueLimits) -> Option<u64> {
        spare_bytes(&*self.host, &self.log, limits)
    }
}
