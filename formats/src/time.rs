//! Times and dates as they are shown.

use std::time::{Duration, UNIX_EPOCH};

use jiff::SignedDuration;
use jiff::civil::{Date, DateTime};

/// The last millisecond of the year 9999, past which RFC 3339 has no form.
const LATEST_MS: u64 = 253_402_300_799_999;

/// Always 24 characters, such as `2026-09-21T14:13:20.000Z`.
pub fn rfc3339(unix_ms: u64) -> String {
    let time = UNIX_EPOCH + Duration::from_millis(unix_ms.min(LATEST_MS));
    humantime::format_rfc3339_millis(time).to_string()
}

const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);
const DAY_SECONDS: i64 = 86_400;

fn after_epoch(duration: SignedDuration) -> Option<DateTime> {
    EPOCH.checked_add(duration).ok().filter(|it| it.year() > 0)
}

/// Such as `2026-09-21`. `None` outside the years 1 to 9999.
pub fn date_text(days: i32) -> Option<String> {
    let midnight = after_epoch(SignedDuration::from_secs(i64::from(days) * DAY_SECONDS))?;
    Some(midnight.date().to_string())
}

/// The reverse of [`date_text`].
pub fn days_of_date(text: &str) -> Option<i32> {
    let date: Date = (text.len() == "2026-09-21".len()).then(|| text.parse().ok())??;
    let days = date.duration_since(EPOCH.date()).as_secs() / DAY_SECONDS;
    days.try_into().ok().filter(|_| date.year() > 0)
}

/// Such as `2026-09-21T14:13:20.250`, without a zone. `count` is since 1970, in units with `digits`
/// decimal places, up to 9. `None` outside the years 1 to 9999.
pub fn time_text(count: i64, digits: u32) -> Option<String> {
    let per_second = 10_i64.pow(digits);
    let nanoseconds = count.rem_euclid(per_second) * 10_i64.pow(9 - digits);
    let duration = SignedDuration::new(count.div_euclid(per_second), nanoseconds as i32);
    Some(format!("{:.*}", digits as usize, after_epoch(duration)?))
}
