//! The reverse of `encode`: the points in a message that a broker holds.

use std::io::Read;

use flate2::read::MultiGzDecoder;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use crate::point::MAX_REQUEST_BYTES;

const GZIP_MAGIC: &[u8] = b"\x1f\x8b";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Envelope<'a> {
    #[serde(rename = "Timestamp")]
    _timestamp: IgnoredAny,
    #[serde(borrow, rename = "Events")]
    events: Vec<&'a RawValue>,
}

pub enum Unpacked<'a> {
    /// A single record, or what could not be unpacked.
    One(&'a [u8]),
    /// Each is JSON, though perhaps no point.
    Many(Vec<&'a RawValue>),
}

/// Undoes gzip, into `inflated`, and Confluent's framing of JSON; then an array or an envelope.
pub fn unpack<'a>(mut body: &'a [u8], inflated: &'a mut Vec<u8>) -> Unpacked<'a> {
    if body.starts_with(GZIP_MAGIC) {
        inflated.clear();
        let mut gzip = MultiGzDecoder::new(body).take(MAX_REQUEST_BYTES as u64 + 1);
        if gzip
            .read_to_end(inflated)
            .is_ok_and(|bytes| bytes <= MAX_REQUEST_BYTES)
        {
            body = inflated;
        }
    }
    // Avro can start like this too, so the rest must really be JSON.
    if let [0, _, _, _, _, json @ ..] = body
        && matches!(json.first(), Some(b'{' | b'['))
        && serde_json::from_slice::<IgnoredAny>(json).is_ok()
    {
        body = json;
    }
    let text = body.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(body);
    let many = match text.trim_ascii_start() {
        [b'[', ..] => serde_json::from_slice(text).ok(),
        [b'{', ..] if memchr::memmem::find(text, b"\"Events\"").is_some() => {
            let envelope = serde_json::from_slice::<Envelope<'_>>(text);
            envelope.ok().map(|envelope| envelope.events)
        }
        _ => None,
    };
    many.map_or(Unpacked::One(body), Unpacked::Many)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn parts(body: &[u8]) -> Vec<Vec<u8>> {
        match unpack(body, &mut Vec::new()) {
            Unpacked::One(record) => vec![record.into()],
            Unpacked::Many(values) => values.iter().map(|it| it.get().into()).collect(),
        }
    }

    fn gzip(bytes: &[u8]) -> Vec<u8> {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(bytes).unwrap();
        encoder.finish().unwrap()
    }

    #[test]
    fn every_wrapping_gives_the_same_points() {
        let array = r#"[{"a":1.0}, {"b":2}]"#;
        let envelope = format!(r#"{{"Timestamp":"t","Events":{array}}}"#);
        for text in [array, &envelope, &format!("\u{feff}\r\n{array}\n")] {
            for body in [text.into(), gzip(text.as_bytes())] {
                assert_eq!(parts(&body), [&br#"{"a":1.0}"#[..], br#"{"b":2}"#]);
            }
        }
        assert_eq!(parts(b"\0\0\0\0\x07{}"), [b"{}"]);
    }

    #[test]
    fn anything_else_stays_whole() {
        let too_large = gzip(&vec![b' '; MAX_REQUEST_BYTES + 1]);
        for body in [
            &br#"{"Timestamp":"t","Events":[{}],"deviceId":1}"#[..],
            br#"{"Events":[{}]}"#,
            b"[{},",
            b"\0avro{",
            b"\x1f\x8bnot gzip",
            &too_large,
        ] {
            assert_eq!(parts(body), [body]);
        }
    }
}
