//! The time of day.

use std::time::UNIX_EPOCH;

pub fn now_ms() -> u64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}
