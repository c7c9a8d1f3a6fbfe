//! A point's own time, in microseconds since 1970, from any ordinary way to write one.

use std::ops::Range;

use jiff::civil::{Date, DateTime, Time};
use jiff::fmt::strtime::BrokenDownTime;
use jiff::tz::{Offset, TimeZone};

use crate::json::{Scalar, members};

const DAY_MICROS: i64 = 86_400_000_000;
const YEAR_SECONDS: i64 = 365 * 86_400;
/// From 1990 to the end of 2099. A number outside this is more likely a duration, a counter or a
/// zero for "unknown". The range spans less than a factor of 1,000, so the size tells the unit.
const PLAUSIBLE_SECONDS: Range<i64> = 631_152_000..4_102_444_800;
const DATES_IN_DIGITS: Range<i64> = 19_700_101..22_000_101;
const MAX_TEXT_BYTES: usize = 100;

/// Only with all three digits, or `2026-09` would be in January.
const ORDINAL: &str = "%Y-%j";
/// None in which day and month could be taken for each other.
const DATES: [&str; 15] = [
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%Y%m%d",
    "%d %b %Y",
    "%d/%b/%Y",
    "%d-%b-%Y",
    "%b %d, %Y",
    "%b %d %Y",
    "%Y-%b-%d",
    "%d %B %Y",
    "%B %d, %Y",
    "%B %d %Y",
    "%G-W%V-%u",
    ORDINAL,
];
const TIMES: [&str; 6] = [
    "%I:%M:%S%.f %p",
    "%I:%M %p",
    "%H:%M:%S%.f",
    "%H:%M",
    "%H%M%S%.f",
    "%H%M",
];
const WEEKDAYS: [&str; 7] = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"];
/// In minutes east of UTC.
#[rustfmt::skip]
const ZONES: [(&str, i32); 28] = [
    ("Z", 0), ("UT", 0), ("UTC", 0), ("GMT", 0), ("WET", 0), ("WEST", 60), ("CET", 60),
    ("CEST", 120), ("EET", 120), ("EEST", 180), ("SAST", 120), ("MSK", 180), ("SGT", 480),
    ("HKT", 480), ("AWST", 480), ("JST", 540), ("KST", 540), ("ACST", 570), ("ACDT", 630),
    ("AEST", 600), ("AEDT", 660), ("NZST", 720), ("NZDT", 780), ("EST", -300), ("EDT", -240),
    ("MDT", -360), ("PDT", -420), ("HST", -600),
];
/// Each is in use for several zones: America shares its names with China, Cuba, Malaysia and the
/// Philippines, and Britain with Bangladesh. The system's database knows some by one meaning.
const AMBIGUOUS_ZONES: [&str; 7] = ["AST", "BST", "CDT", "CST", "IST", "MST", "PST"];

/// Days since 1970, in UTC.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Day(i64);

impl Day {
    pub fn of(micros: i64) -> Self {
        Self(micros.div_euclid(DAY_MICROS))
    }

    /// The year, the month and the day.
    pub fn date(self) -> (i16, i8, i8) {
        let midnight = jiff::Timestamp::from_microsecond(self.0 * DAY_MICROS).unwrap_or_default();
        let date = Offset::UTC.to_datetime(midnight);
        (date.year(), date.month(), date.day())
    }
}

impl std::fmt::Display for Day {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (year, month, day) = self.date();
        write!(f, "{year:04}-{month:02}-{day:02}")
    }
}

/// By the first of `fields` that holds a time. A dot in a name leads into an object.
#[inline]
pub fn of_point(point: &[u8], fields: &[String]) -> Option<i64> {
    fields
        .iter()
        .find_map(|field| of_value(value_at(point, field)?))
}

/// A field whose own name has the dots goes first.
fn value_at<'a>(object: &'a [u8], path: &str) -> Option<&'a [u8]> {
    let named = |name: &str| members(object).find(|it| it.name == name.as_bytes());
    named(path).map(|it| it.value).or_else(|| {
        let mut dots = path.match_indices('.');
        dots.find_map(|(at, _)| value_at(named(&path[..at])?.value, &path[at + 1..]))
    })
}

/// `json` is one value.
#[inline]
pub fn of_value(json: &[u8]) -> Option<i64> {
    match Scalar::of(json) {
        Scalar::Integer(count) => of_integer(count.try_into().ok()?),
        Scalar::Text(text) => of_text(&text),
        _ => of_fraction(str::from_utf8(json).ok()?.parse().ok()?),
    }
}

/// A time without a zone is taken as UTC.
pub fn of_text(text: &str) -> Option<i64> {
    let text = text.trim();
    match (text.parse(), text.parse()) {
        (Ok(count), _) => of_integer(count),
        (_, Ok(count)) => of_fraction(count),
        _ if text.len() > MAX_TEXT_BYTES => None,
        _ => written_out(text),
    }
}

pub(crate) fn of_integer(count: i64) -> Option<i64> {
    of_digits(count).or_else(|| of_count(count))
}

/// Reads digits such as `20260921`, to the day, the minute, the second or the millisecond.
fn of_digits(digits: i64) -> Option<i64> {
    let mut lengths = [0, 4, 6, 9].into_iter();
    lengths.find_map(|digits_after| as_date_and_time(digits, digits_after))
}

fn as_date_and_time(digits: i64, digits_after_date: u32) -> Option<i64> {
    if !DATES_IN_DIGITS.contains(&(digits / 10_i64.pow(digits_after_date))) {
        return None;
    }
    let all = format!("{digits:0<17}");
    written_out(&format!("{}T{}.{}", &all[..8], &all[8..14], &all[14..]))
}

fn of_count(count: i64) -> Option<i64> {
    // `2026092114` is an hour in 2026, or a second in 2034. Once the clock nears the second, it is
    // taken as that: otherwise about one real time in a hundred would be lost from 2032 on.
    let is_far_ahead = || count > jiff::Timestamp::now().as_second() + YEAR_SECONDS;
    if as_date_and_time(count, 2).is_some() && is_far_ahead() {
        return None;
    }
    Some((i128::from(count) * 1_000_000 / i128::from(per_second(count)?)) as i64)
}

fn of_fraction(count: f64) -> Option<i64> {
    let whole = Some(count).filter(|it| (0.0..i64::MAX as f64).contains(it))? as i64;
    if count.fract() == 0.0 {
        return of_integer(whole);
    }
    let (micros, per_second) = match as_date_and_time(whole, 6) {
        Some(micros) => (micros, 1),
        None => (of_count(whole)?, per_second(whole)?),
    };
    let fraction = count.fract() * 1e6 / per_second as f64;
    Some(micros + fraction.round().min(999_999.0) as i64)
}

fn per_second(count: i64) -> Option<i64> {
    let mut units = [1, 1_000, 1_000_000, 1_000_000_000].into_iter();
    units.find(|unit| PLAUSIBLE_SECONDS.contains(&(count / unit)))
}

fn written_out(text: &str) -> Option<i64> {
    let text = match text.split_once(' ') {
        Some((word, rest))
            if WEEKDAYS
                .iter()
                .any(|it| word.to_lowercase().starts_with(it)) =>
        {
            rest
        }
        _ => text,
    };
    // `date` and C put the year last.
    if let [month, day, time, zone @ .., year] = &text.split_whitespace().collect::<Vec<_>>()[..]
        && time.contains(':')
        && month.starts_with(char::is_alphabetic)
    {
        return date_first(&format!("{day} {month} {year} {time} {}", zone.concat()));
    }
    date_first(text)
}

fn date_first(text: &str) -> Option<i64> {
    let (date, rest) = take(&DATES, text, |it| it.to_date().ok().filter(is_plausible))?;
    let rest = rest
        .trim_start_matches(['T', 't', ' ', ':', '_', ','])
        .replace(',', ".");
    let (time, zone) = match rest.starts_with(|c: char| c.is_ascii_digit()) {
        true => take(&TIMES, &rest, |it| it.to_time().ok())?,
        false => (Time::midnight(), &*rest),
    };
    // Where clocks change, one hour of the year comes twice and one never.
    let zoned = zone_of(zone.trim())?.to_ambiguous_timestamp(DateTime::from_parts(date, time));
    Some(zoned.unambiguous().ok()?.as_microsecond())
}

fn is_plausible(date: &Date) -> bool {
    (1900..5138).contains(&date.year())
}

/// By the first of `patterns` that fits the start of `text`. Also returns the rest.
fn take<'a, T>(
    patterns: &[&str],
    text: &'a str,
    finish: impl Fn(BrokenDownTime) -> Option<T>,
) -> Option<(T, &'a str)> {
    patterns.iter().find_map(|pattern| {
        let (parsed, length) = BrokenDownTime::parse_prefix(pattern, text).ok()?;
        let rest = text.get(length..)?;
        let is_whole = !rest.starts_with(|c: char| c.is_ascii_digit())
            && (*pattern != ORDINAL || length == "2026-060".len());
        Some((finish(parsed).filter(|_| is_whole)?, rest))
    })
}

/// An offset counts, whatever name follows it.
fn zone_of(text: &str) -> Option<TimeZone> {
    let fixed = |minutes: i32| Offset::from_seconds(minutes * 60).ok().map(TimeZone::fixed);
    let after_name = ["GMT", "UTC"]
        .iter()
        .find_map(|name| text.strip_prefix(name));
    let text = after_name
        .map(str::trim_start)
        .filter(|it| it.starts_with(['+', '-']))
        .unwrap_or(text);
    let word = text
        .split([' ', '[', ']', '(', ')'])
        .find(|it| !it.is_empty())
        .unwrap_or("Z");
    let offset = word.trim_start_matches("GMT").trim_start_matches("UTC");
    if let Some(digits) = offset.strip_prefix(['+', '-']) {
        let (hours, minutes) = match digits.split_once(':') {
            Some(parts) => parts,
            None if digits.len() > 2 => digits.split_at_checked(digits.len() - 2)?,
            None => (digits, "0"),
        };
        let east =
            i32::from(hours.parse::<u8>().ok()?) * 60 + i32::from(minutes.parse::<u8>().ok()?);
        return fixed(if offset.starts_with('-') { -east } else { east });
    }
    let is_it = |name: &str| name.eq_ignore_ascii_case(word);
    match ZONES.iter().find(|(name, _)| is_it(name)) {
        Some(&(_, minutes)) => fixed(minutes),
        None if AMBIGUOUS_ZONES.into_iter().any(is_it) => None,
        None => TimeZone::get(word).ok(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// 2024-02-29, 23:59:59 UTC.
    const SECONDS: i64 = 1_709_251_199;

    fn of(point: &str) -> Option<i64> {
        of_point(point.as_bytes(), &["time".into(), "meta.ts".into()])
    }

    #[test]
    fn every_ordinary_way_to_write_a_time_gives_it() {
        let numbers = [
            "1709251199",
            "1709251199.9",
            "1.709251199e9",
            "1709251199999",
            "1709251199999999",
            "1709251199999999999",
            "1709251199.123456789012",
            "20240229235959",
            "20240229235959123",
            "20240229235959.5",
        ];
        let texts = [
            "2024-02-29T23:59:59Z",
            "2024-02-29 23:59:59",
            "2024-03-01T01:59:59+02:00",
            "2024-03-01 01:59:59+0200",
            "2024-03-01T01:59:59.5+02",
            "2024-02-29T18:59:59,123-0500",
            "2024-03-01 00:59:59 CET",
            "2024-02-29 18:59:59 EST",
            "2024-03-01 07:59:59 +0800 CST",
            "2024-02-29 23:59:59 UTC",
            "2024-03-01 00:59:59.123 +0100 CET",
            "2024-03-01 05:29:59 GMT+5:30",
            "2024-03-01T08:59:59 Asia/Tokyo",
            "2024-03-01T00:59:59+01:00[Europe/Paris]",
            "2024-03-01T00:59:59[Europe/Paris]",
            "20240301T015959+0200",
            "2024/02/29 23:59:59",
            "Thu, 29 Feb 2024 23:59:59 GMT",
            "Fri Mar  1 00:59:59 CET 2024",
            "Thu Feb 29 23:59:59 2024",
            "01/Mar/2024:01:59:59 +0200",
            "Feb 29, 2024 11:59:59 PM",
            "2024-W09-4T23:59:59Z",
            "2024-060T23:59:59Z",
            "2024-03-01 01:59:59 GMT +0200",
            "29 February 2024 23:59:59",
            "February 29, 2024 11:59:59.123 PM",
            "2024-Feb-29 23:59:59",
        ];
        let quoted = numbers.iter().chain(&texts).map(|it| format!("\"{it}\""));
        for time in quoted.chain(numbers.map(String::from)) {
            let found = of(&format!(r#"{{"meta":{{"ts":1790000000}},"time":{time}}}"#));
            assert_eq!(found.map(|it| it / 1_000_000), Some(SECONDS), "{time}");
        }
        for date in [
            "20240229",
            r#""20240229""#,
            r#""2024-02-29""#,
            "202402292359",
        ] {
            let day = Day::of(of(&format!(r#"{{"time":{date}}}"#)).unwrap());
            assert_eq!(day.to_string(), "2024-02-29", "{date}");
        }
        assert_eq!(
            of(r#"{"time":1709251199.25}"#),
            Some(SECONDS * 1_000_000 + 250_000)
        );
    }

    #[test]
    fn digits_that_could_be_an_hour_are_no_count_while_that_is_years_ahead() {
        let is_near = jiff::Timestamp::now().as_second() + YEAR_SECONDS >= 2_026_092_114;
        assert_eq!(of_text("2026092114").is_some(), is_near);
        // No day has an hour 99.
        assert_eq!(of_text("2026092199"), Some(2_026_092_199_000_000));
    }

    #[test]
    fn a_date_that_is_written_out_may_be_older_than_any_count() {
        assert_eq!(of_text("1900-01-01"), Some(-2_208_988_800_000_000));
        assert_eq!(of_text("1970-01-01T00:00:01Z"), Some(1_000_000));
    }

    #[test]
    fn what_is_no_time_or_could_be_two_gives_way_to_the_next_field() {
        for time in [
            "null",
            "-5",
            "0",
            "0.25",
            "86400",
            "250000000",
            "9999999999",
            "20240229.5",
            "20241399",
            "2089092114",
            r#""2089092114""#,
            r#""2024-03-01 01:59:59 CST""#,
            r#""2024-03-01 01:59:59 MST""#,
            r#""Fri Mar  1 00:59:59 BST 2024""#,
            r#""2024-10-27T02:30:00[Europe/Paris]""#,
            r#""soon""#,
            r#""NaN""#,
            "[1]",
            "1e999",
            r#""03/01/2024""#,
            r#""2024-03-01 01:59:59 IST""#,
            r#""2024-02-30""#,
            r#""2024-09""#,
            r#""2024-21-09""#,
            r#""2024-02-29T25:00""#,
        ] {
            assert_eq!(of(&format!(r#"{{"time":{time}}}"#)), None, "{time}");
            for next in [r#""meta":{"ts":1709251199}"#, r#""meta.ts":1709251199"#] {
                assert_eq!(
                    of(&format!(r#"{{"time":{time},{next}}}"#)),
                    Some(SECONDS * 1_000_000),
                    "{time}"
                );
            }
        }
    }
}
