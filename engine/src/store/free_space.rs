//! How much of the file system a queue may still take.

use sdp_storage::Log;

use crate::host::Host;
use crate::settings::QueueLimits;

/// The free space above `min-free`. If it cannot be told, the write itself will say.
pub(super) fn spare_bytes(host: &dyn Host, log: &Log, limits: &QueueLimits) -> Option<u64> {
    let disk = host.disk();
    let space = log.dir().ancestors().find_map(|dir| disk.space(dir).ok())?;
    let min_free = limits.min_free.bytes_of(space.total_bytes);
    Some(space.free_bytes.saturating_sub(min_free))
}
