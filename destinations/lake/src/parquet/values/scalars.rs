//! One JSON value as a number or a time. Each function gives `None` for a value that does not fit.

use sdp_formats::json::{Scalar, holds_all_digits};
use sdp_formats::point_time;
use sdp_formats::time::days_of_date;
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

const DAY_MICROS: i64 = 86_400_000_000;
/// Those of a count of microseconds in our age.
const MICROS_DIGITS: usize = 16;

/// The text of a number, or of a string that may hold one.
#[inline]
fn digits(json: &[u8]) -> Option<&str> {
    match json {
        [b'"', text @ .., b'"'] => str::from_utf8(text).ok().map(str::trim),
        [b'-' | b'0'..=b'9', ..] => str::from_utf8(json).ok(),
        _ => None,
    }
}

/// The nearest double to a number or to numeric text.
#[inline]
pub fn double(json: &[u8]) -> Option<f64> {
    digits(json)?.parse().ok().filter(|it: &f64| it.is_finite())
}

#[inline]
pub fn is_double_exact(double: f64, json: &[u8]) -> bool {
    let number = digits(json).unwrap_or_default();
    // An integer is judged by its value, as a large power of two has more digits than others.
    match number.len() > 15 && !number.contains(['.', 'e', 'E']) {
        true => number.parse() == Ok(double as i128) && double.abs() < i128::MAX as f64,
        false => holds_all_digits(double, number),
    }
}

/// A whole number, however it is written. Text is none.
#[inline]
pub fn integer<T: TryFrom<i128>>(json: &[u8]) -> Option<T> {
    let number = digits(json).filter(|_| !json.starts_with(b"\""))?;
    let whole = number.parse::<i64>().map(i128::from).ok();
    whole.or_else(|| scaled(number, 0))?.try_into().ok()
}

/// A number or numeric text, times ten to the power of `scale`.
pub fn decimal(json: &[u8], precision: u8, scale: u8) -> Option<i128> {
    let value = scaled(digits(json)?, scale)?;
    (value.unsigned_abs() < 10_u128.checked_pow(precision.into())?).then_some(value)
}

/// `None` unless the result is whole.
fn scaled(number: &str, scale: u8) -> Option<i128> {
    let (mantissa, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
    let unsigned = mantissa.strip_prefix(['-', '+']).unwrap_or(mantissa);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let all = [whole, fraction].concat();
    let exponent = i64::from(exponent.parse::<i32>().ok()?);
    if all.is_empty() || !all.bytes().all(|it| it.is_ascii_digit()) {
        return None;
    }
    let significant = all.trim_end_matches('0');
    if significant.is_empty() {
        return Some(0);
    }
    let zeros = exponent + i64::from(scale) + whole.len() as i64 - significant.len() as i64;
    let factor = 10_i128.checked_pow(zeros.try_into().ok()?)?;
    let size = significant.parse::<i128>().ok()?.checked_mul(factor)?;
    Some(if mantissa.starts_with('-') {
        -size
    } else {
        size
    })
}

/// Microseconds since 1970. RFC 3339 may give any year, as data often marks "never" with 9999.
pub fn timestamp(json: &[u8]) -> Option<i64> {
    let strict = || {
        let time = OffsetDateTime::parse(digits(json)?, &Rfc3339).ok()?;
        let time = time.checked_to_offset(time::UtcOffset::UTC)?;
        let micros = time.unix_timestamp_nanos().div_euclid(1000);
        micros.try_into().ok().filter(|_| time.year() > 0)
    };
    strict().or_else(|| point_time::of_value(json))
}

/// Whether a time has no digit below a microsecond.
pub fn is_timestamp_exact(json: &[u8]) -> bool {
    let text = digits(json).unwrap_or_default();
    let significant = |digits: &str| digits.trim_end_matches('0').len();
    if double(json).is_some() {
        let mantissa = text.split(['e', 'E']).next().unwrap_or_default();
        return significant(&mantissa.replace('.', "")) <= MICROS_DIGITS;
    }
    text.split(['.', ',']).skip(1).all(|after| {
        let fraction = after.split(|c: char| !c.is_ascii_digit()).next();
        significant(fraction.unwrap_or_default()) <= 6
    })
}

/// Days since 1970. A time fits only if it is midnight in UTC.
pub fn date(json: &[u8]) -> Option<i32> {
    if let Scalar::Text(text) = Scalar::of(json)
        && let Some(days) = days_of_date(&text)
    {
        return Some(days);
    }
    let micros = timestamp(json).filter(|it| it % DAY_MICROS == 0 && is_timestamp_exact(json))?;
    (micros / DAY_MICROS).try_into().ok()
}
