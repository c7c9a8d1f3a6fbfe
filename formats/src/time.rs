//! Wall-clock time as it is shown.

use std::time::{Duration, UNIX_EPOCH};

/// The last millisecond of the year 9999, past which RFC 3339 has no form.
const LATEST_MS: u64 = 253_402_300_799_999;

/// Always 24 characters, such as `2026-09-21T14:13:20.000Z`.
pub fn rfc3339(unix_ms: u64) -> String {
    let time = UNIX_EPOCH + Duration::from_millis(unix_ms.min(LATEST_MS));
    humantime::format_rfc3339_millis(time).to_string()
}
