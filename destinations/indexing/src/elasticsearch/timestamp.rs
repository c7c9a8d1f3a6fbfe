//! A point's instant as `@timestamp`. No mapping can read every form of a time, or tell seconds from
//! milliseconds, so the server gets it in the one form that it cannot mistake.

use std::io::Write;

use jiff::Timestamp;
use sdp_formats::json::{Scalar, members};
use sdp_formats::point_time;

use crate::point::Point;

/// Writes the point as a document. Returns whether that differs from the point.
pub fn write_stamped(body: &mut Vec<u8>, point: &Point<'_>) -> bool {
    let json = point.json;
    let instant = |micros| Timestamp::from_microsecond(micros).unwrap_or_default();
    match members(json).find(|it| it.name == b"@timestamp") {
        Some(own) => {
            if let Some(micros) = misread_instant(own.value) {
                let at = own.value.as_ptr().addr() - json.as_ptr().addr();
                body.extend_from_slice(&json[..at]);
                let _ = write!(body, r#""{}""#, instant(micros));
                body.extend_from_slice(&json[at + own.value.len()..]);
                return true;
            }
        }
        None => {
            if let Some(fields) = json.strip_prefix(b"{") {
                let comma = members(json).next().map_or("", |_| ",");
                let _ = write!(
                    body,
                    r#"{{"@timestamp":"{:.3}"{comma}"#,
                    instant(point.micros)
                );
                body.extend_from_slice(fields);
                return true;
            }
        }
    }
    body.extend_from_slice(json);
    false
}

/// The time in `value`, unless the server reads it too: as RFC 3339, or as milliseconds.
fn misread_instant(value: &[u8]) -> Option<i64> {
    let micros = point_time::of_value(value)?;
    let is_understood = match Scalar::of(value) {
        Scalar::Integer(count) => count == i128::from(micros / 1000),
        Scalar::Text(text) => {
            let is_plain = text.get(10..11) == Some("T") && !text.contains(['[', 'z']);
            is_plain && text.parse::<Timestamp>().is_ok()
        }
        _ => false,
    };
    (!is_understood).then_some(micros)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::point::PointId;

    #[test]
    fn a_timestamp_goes_first_and_a_points_own_changes_only_if_it_would_be_misread() {
        let kept = |json| (json, json);
        for (json, expected) in [
            ("{}", r#"{"@timestamp":"1970-01-01T00:00:01.500Z"}"#),
            (
                r#"{"a":1}"#,
                r#"{"@timestamp":"1970-01-01T00:00:01.500Z","a":1}"#,
            ),
            (
                r#"{"a":1,"@timestamp":1790000000.5,"b":2}"#,
                r#"{"a":1,"@timestamp":"2026-09-21T14:13:20.5Z","b":2}"#,
            ),
            kept(r#"{"@timestamp":1790000000500}"#),
            kept(r#"{"@timestamp":"2026-09-21T16:13:20.123456789+02:00"}"#),
            kept(r#"{"@timestamp":"soon"}"#),
        ] {
            let point = Point {
                arrived_micros: 0,
                id: PointId {
                    stream: sdp_storage::Stream { run: 1, lane: 0 },
                    number: 7,
                    checksum: None,
                },
                stream: sdp_storage::Stream { run: 1, lane: 0 },
                number: 7,
                json: json.as_bytes(),
                micros: 1_500_000,
            };
            let mut body = Vec::new();
            assert_eq!(write_stamped(&mut body, &point), json != expected);
            assert_eq!(String::from_utf8(body).unwrap(), expected);
        }
    }
}
