//! The UTC day that a point belongs to.

use time::format_description::well_known::{Iso8601, Rfc3339};
use time::{Date, OffsetDateTime};

use sdp_formats::json::{Scalar, members};

const DAY_SECONDS: i64 = 86_400;
/// As seconds this is the year 5138, and as milliseconds 1973, so the unit can be told by size.
const MAX_SECONDS: i64 = 100_000_000_000;

/// Days since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Day(i64);

impl Day {
    pub fn folder(self) -> String {
        let midnight = OffsetDateTime::from_unix_timestamp(self.0 * DAY_SECONDS);
        let date = midnight.unwrap_or(OffsetDateTime::UNIX_EPOCH).date();
        let (year, month, day) = (date.year(), u8::from(date.month()), date.day());
        format!("year={year:04}/month={month:02}/day={day:02}")
    }
}

/// By the first of `fields` that holds a time, or else by when the point arrived.
pub(crate) fn day_of(point: &[u8], fields: &[String], arrived_ms: u64) -> Day {
    let own = fields.iter().find_map(|field| {
        let member = members(point).find(|member| member.name == field.as_bytes())?;
        seconds(Scalar::of(member.value)).filter(|seconds| (0..MAX_SECONDS).contains(seconds))
    });
    Day(own.unwrap_or((arrived_ms / 1000).cast_signed()) / DAY_SECONDS)
}

fn seconds(value: Scalar<'_>) -> Option<i64> {
    let count = match value {
        Scalar::Integer(count) => i64::try_from(count).ok()?,
        Scalar::Double(count) => count as i64,
        Scalar::Text(text) => match text.trim().parse::<f64>() {
            Ok(count) if count.is_finite() => count as i64,
            _ => return written_out(text.trim()),
        },
        _ => return None,
    };
    let units = [1, 1_000, 1_000_000, 1_000_000_000];
    (units.map(|per_second| count / per_second).into_iter()).find(|&it| it < MAX_SECONDS)
}

/// A time without an offset is taken as UTC.
fn written_out(text: &str) -> Option<i64> {
    let exact = OffsetDateTime::parse(text, &Rfc3339)
        .or_else(|_| OffsetDateTime::parse(text, &Iso8601::DEFAULT));
    let date = || Date::parse(text.get(..10)?, &Iso8601::DATE).ok();
    let time = exact.ok().or_else(|| Some(date()?.midnight().assume_utc()));
    time.map(OffsetDateTime::unix_timestamp)
}

#[cfg(test)]
mod tests {
    use super::day_of;

    fn folder(point: &str) -> String {
        let fields = ["time".into(), "timestamp".into()];
        day_of(point.as_bytes(), &fields, 86_400_000).folder()
    }

    #[test]
    fn every_way_to_write_a_time_gives_its_utc_day() {
        for time in [
            "1709251199",
            "1709251199.9",
            "1709251199999",
            "1709251199999999",
            "1709251199999999999",
            r#""1709251199""#,
            r#""2024-03-01T01:59:59+02:00""#,
            r#""2024-03-01T01:59:59+0200""#,
            r#""2024-02-29 23:59:59""#,
        ] {
            let point = format!(r#"{{"timestamp":5,"time":{time}}}"#);
            assert_eq!(folder(&point), "year=2024/month=02/day=29", "{time}");
        }
    }

    #[test]
    fn what_is_no_time_gives_way_to_the_next_field_and_then_to_the_arrival() {
        for time in ["null", "-5", r#""soon""#, r#""NaN""#, "[1]", "1e999"] {
            let next = format!(r#"{{"time":{time},"timestamp":1709251200}}"#);
            assert_eq!(folder(&next), "year=2024/month=03/day=01", "{time}");
            let alone = format!(r#"{{"time":{time}}}"#);
            assert_eq!(folder(&alone), "year=1970/month=01/day=02", "{time}");
        }
    }
}
