//! Tuning the C library's allocator.

use crate::config::Config;

/// Left to itself, glibc learns to keep freed blocks of up to 32 MiB, for each thread apart, and
/// the process outgrows `max-memory` with memory that nothing uses.
/// Keeping some saves page faults, where each publisher has the room.
pub(super) fn give_back_freed_memory(config: &Config) {
    let is_roomy = config.max_memory_bytes >= config.publishers.len() * (128 << 20);
    let (mapped_from, kept) = match is_roomy {
        true => (2 << 20, 2200 << 10),
        false => (256 << 10, 256 << 10),
    };
    // SAFETY: these only set two of the allocator's limits.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, mapped_from);
        libc::mallopt(libc::M_TRIM_THRESHOLD, kept);
    }
}
