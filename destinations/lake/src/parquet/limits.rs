//! What a flush may take of memory, and of the queue's disk.

use std::path::PathBuf;

use sdp_engine::settings::MinFree;

/// A row's id, its place in the order of ids, whether the lake holds it, and its state in delivery.
const ROW_BYTES: usize = 19;
const ROW_GROUP_BYTES: usize = 32 << 20;
/// Beyond this, points or a file wait on disk even if memory would hold them.
const IN_MEMORY_BYTES: usize = 32 << 20;

/// A third of the memory is for the rows' ids, a quarter for a row group, and a fifth each for
/// the gathered points and for a file.
pub struct Limits {
    pub memory_bytes: usize,
    /// `flush-max-bytes`.
    pub flush_bytes: u64,
    /// What does not fit in memory waits here, in files that have no name.
    pub scratch_dir: PathBuf,
    pub min_free: MinFree,
}

impl Limits {
    pub fn rows(&self) -> usize {
        self.memory_bytes / 3 / ROW_BYTES
    }

    /// Of the gathered points, and again of a file.
    pub fn in_memory_bytes(&self) -> usize {
        IN_MEMORY_BYTES.min(self.memory_bytes / 5)
    }

    pub fn row_group_bytes(&self) -> usize {
        ROW_GROUP_BYTES.min(self.memory_bytes / 4)
    }

    /// A full disk must still drain, so a file then stays within memory.
    pub fn file_bytes(&self) -> u64 {
        match self.has_disk_for(self.flush_bytes) {
            true => self.flush_bytes,
            false => self.flush_bytes.min(self.in_memory_bytes() as u64),
        }
    }

    /// The queue comes first: its `min-free` must be left.
    pub fn has_disk_for(&self, bytes: u64) -> bool {
        rustix::fs::statvfs(&self.scratch_dir).is_ok_and(|disk| {
            let reserve = self.min_free.bytes_of(disk.f_blocks * disk.f_frsize);
            disk.f_bavail * disk.f_frsize >= reserve.saturating_add(bytes)
        })
    }
}
