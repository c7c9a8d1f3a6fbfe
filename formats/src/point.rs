//! Points as inputs hand them over, and what the queue keeps beside each one's bytes.

use std::borrow::Cow;

use sdp_storage::{Record, Records, wire};

use crate::json;
pub use crate::json::{MAX_DEPTH, MAX_POINT_BYTES};

/// After decompression.
pub const MAX_REQUEST_BYTES: usize = 16 << 20;

const HAS_KEY: u8 = 1;
const HAS_VALUE: u8 = 2;
const HAS_TIMESTAMP: u8 = 4;
const HAS_SCHEMA_ID: u8 = 8;
/// A schema's id is written as a last header, so that a version without them can still read on.
const SCHEMA_ID_PREFIX: &[u8] = b"\x08sdp-avro\x09";
const SCHEMA_ID_BYTES: usize = SCHEMA_ID_PREFIX.len() + size_of::<u64>();

/// A hash of an Avro schema's text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SchemaId(pub u64);

impl SchemaId {
    /// For a record that was stored without one.
    pub const UNRECORDED: Self = Self(0);
}

/// How an idempotent producer numbered a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sequence {
    pub producer_id: i64,
    pub epoch: i16,
    pub first: i32,
    pub count: i32,
}

/// The points of one request, in one buffer.
#[derive(Clone, Debug, Default)]
pub struct Points {
    records: Records,
    has_kafka_records: bool,
    meta: Vec<u8>,
    /// Each with the index of the first point that it applies to.
    origins: Vec<(usize, Origin)>,
}

/// Where some of a request's points came from, should they become dead letters.
#[derive(Clone, Debug)]
pub enum Origin {
    Offset {
        partition: i32,
        offset: i64,
    },
    /// That of a dead letter which is being retried.
    Earlier(String),
}

impl Points {
    pub fn with_capacity(bytes: usize) -> Self {
        Self {
            records: Records::with_capacity(bytes),
            ..Self::default()
        }
    }

    pub fn reserve(&mut self, bytes: usize) {
        self.records.reserve(bytes);
    }

    /// Adds a point that is already validated, and has no line break.
    #[inline]
    pub fn push_json(&mut self, point: &[u8]) {
        self.records.push(Record {
            meta: &[],
            value: point,
        });
    }

    /// Adds a Kafka record as it came. The engine screens it.
    pub fn push_record<'a>(
        &mut self,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        timestamp_ms: Option<i64>,
        headers: impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)>,
    ) {
        let flags = key.map_or(0, |_| HAS_KEY)
            | value.map_or(0, |_| HAS_VALUE)
            | timestamp_ms.map_or(0, |_| HAS_TIMESTAMP);
        let meta = &mut self.meta;
        meta.clear();
        meta.extend_from_slice(&[Content::Unscreened as u8, flags]);
        if let Some(timestamp_ms) = timestamp_ms {
            wire::put_varint(meta, timestamp_ms.cast_unsigned());
        }
        if let Some(key) = key {
            wire::put_bytes(meta, key);
        }
        for (name, value) in headers {
            wire::put_bytes(meta, name);
            wire::put_varint(meta, value.map_or(0, |value| value.len() as u64 + 1));
            meta.extend_from_slice(value.unwrap_or_default());
        }
        let value = value.unwrap_or_default();
        self.records.push(Record { meta, value });
        self.has_kafka_records = true;
    }

    /// Adds a record that was read from a queue.
    pub fn push_stored(&mut self, record: Record<'_>) {
        self.has_kafka_records |= !record.meta.is_empty();
        self.records.push(record);
    }

    /// Applies to the points added from now on.
    pub fn set_origin(&mut self, origin: Origin) {
        self.origins.push((self.len(), origin));
    }

    pub fn origin_of(&self, index: usize, request: &str) -> String {
        let applying = self.origins.partition_point(|(first, _)| *first <= index);
        match self.origins[..applying].last().map(|(_, origin)| origin) {
            Some(Origin::Offset { partition, offset }) => {
                format!("{request}, partition {partition}, offset {offset}")
            }
            Some(Origin::Earlier(origin)) => origin.clone(),
            None => request.to_owned(),
        }
    }

    pub fn len(&self) -> usize {
        self.records.len()
    }

    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.records.bytes()
    }

    pub fn has_kafka_records(&self) -> bool {
        self.has_kafka_records
    }

    pub fn records(&self) -> impl Iterator<Item = Record<'_>> {
        self.records.iter()
    }
}

/// What a record's value is known to be. For a Kafka record it is the first byte of its meta.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    /// Not looked at yet, or a dead letter that failed the look.
    Unscreened = 0,
    /// Accepted with batching off, so never looked at.
    Opaque = 1,
    Json = 2,
    /// JSON once its byte-order mark, outer space and line breaks are dropped.
    PaddedJson = 3,
    Avro = 4,
}

impl Content {
    #[inline]
    pub fn of(record: Record<'_>) -> Self {
        match record.meta.first() {
            None | Some(2) => Self::Json,
            Some(0) => Self::Unscreened,
            Some(3) => Self::PaddedJson,
            Some(4) => Self::Avro,
            Some(_) => Self::Opaque,
        }
    }
}

/// Makes `out` a record's meta once it is screened. Avro that is new to the queue gets `schema`.
#[inline]
pub fn screened_meta(meta: &[u8], content: Content, schema: SchemaId, out: &mut Vec<u8>) {
    out.clear();
    out.extend_from_slice(meta);
    if let [its_content, flags, ..] = &mut out[..] {
        let is_new_avro = content == Content::Avro && *its_content != Content::Avro as u8;
        *its_content = content as u8;
        if is_new_avro {
            *flags |= HAS_SCHEMA_ID;
            out.extend_from_slice(SCHEMA_ID_PREFIX);
            out.extend_from_slice(&schema.0.to_le_bytes());
        }
    }
}

/// The schema that an Avro record was accepted under.
#[inline]
pub fn schema_id(record: Record<'_>) -> SchemaId {
    split_schema_id(record.meta).1
}

#[inline]
fn split_schema_id(meta: &[u8]) -> (&[u8], SchemaId) {
    match (meta.get(1), meta.split_last_chunk::<SCHEMA_ID_BYTES>()) {
        (Some(flags), Some((rest, &[.., a, b, c, d, e, f, g, h])))
            if flags & HAS_SCHEMA_ID != 0 =>
        {
            (rest, SchemaId(u64::from_le_bytes([a, b, c, d, e, f, g, h])))
        }
        _ => (meta, SchemaId::UNRECORDED),
    }
}

/// A stored record's Kafka parts.
#[derive(Clone, Copy, Debug)]
pub struct KafkaRecord<'a> {
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub timestamp_ms: Option<i64>,
    headers: &'a [u8],
}

impl<'a> KafkaRecord<'a> {
    /// `None` for a point that came over HTTP or from a file.
    pub fn of(record: Record<'a>) -> Option<Self> {
        let meta = &mut split_schema_id(record.meta).0;
        let [_content, flags] = wire::take_array(meta)?;
        let has = |flag: u8| flags & flag != 0;
        Some(Self {
            timestamp_ms: match has(HAS_TIMESTAMP) {
                true => Some(wire::take_varint(meta)?.cast_signed()),
                false => None,
            },
            key: match has(HAS_KEY) {
                true => Some(wire::take_bytes(meta)?),
                false => None,
            },
            value: has(HAS_VALUE).then_some(record.value),
            headers: meta,
        })
    }

    pub fn headers(&self) -> impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)> + use<'a> {
        let mut rest = self.headers;
        std::iter::from_fn(move || {
            let name = wire::take_bytes(&mut rest)?;
            let value = match wire::take_varint(&mut rest)?.checked_sub(1) {
                Some(length) => Some(rest.split_off(..usize::try_from(length).ok()?)?),
                None => None,
            };
            Some((name, value))
        })
    }
}

/// `bytes` as one line of text: unchanged if they are one, without its line breaks if they are
/// JSON, and otherwise in Base64.
pub fn as_line(bytes: &[u8]) -> Cow<'_, [u8]> {
    // A fold has no early exit, so it is vectorised.
    let has_control = bytes
        .iter()
        .fold(false, |found, &byte| found | (byte < b' '));
    if !has_control && simdutf8::basic::from_utf8(bytes).is_ok() {
        return Cow::Borrowed(bytes);
    }
    json::check_point(bytes).unwrap_or_else(|_| {
        let is_json = str::from_utf8(bytes)
            .is_ok_and(|text| serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok());
        if !is_json {
            return Cow::Owned(crate::text::base64(bytes).into_bytes());
        }
        // No JSON string holds a raw line break.
        let kept = bytes.iter().filter(|byte| !b"\r\n".contains(byte));
        Cow::Owned(kept.copied().collect())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kafka_record_keeps_null_and_empty_apart() {
        let headers: [(&[u8], Option<&[u8]>); 3] =
            [(b"a", None), (b"", Some(b"")), (b"c", Some(b"v"))];
        let mut points = Points::default();
        points.push_record(Some(b""), None, Some(-1), headers.into_iter());
        points.push_record(None, Some(b""), None, std::iter::empty());
        let stored: Vec<_> = points.records().filter_map(KafkaRecord::of).collect();
        let parts = |at: usize| (stored[at].key, stored[at].value, stored[at].timestamp_ms);
        assert_eq!(parts(0), (Some(&b""[..]), None, Some(-1)));
        assert_eq!(parts(1), (None, Some(&b""[..]), None));
        assert_eq!(stored[0].headers().collect::<Vec<_>>(), headers);
    }

    #[test]
    fn a_schema_id_is_no_header_and_is_never_replaced() {
        let mut points = Points::default();
        let header = (&b"sdp-avro"[..], Some(&b"12345678"[..]));
        points.push_record(None, Some(b""), None, [header].into_iter());
        let record = points.records().next().unwrap();
        assert_eq!(schema_id(record), SchemaId::UNRECORDED);
        let (mut first, mut second) = (Vec::new(), Vec::new());
        screened_meta(record.meta, Content::Avro, SchemaId(7), &mut first);
        screened_meta(&first, Content::Avro, SchemaId(8), &mut second);
        let record = Record {
            meta: &second,
            ..record
        };
        assert_eq!(schema_id(record), SchemaId(7));
        assert!(KafkaRecord::of(record).unwrap().headers().eq([header]));
    }

    #[test]
    fn any_bytes_become_one_printable_line() {
        assert_eq!(&*as_line(b"{\"a\": 1}"), b"{\"a\": 1}");
        assert_eq!(&*as_line(b"{\r\n\"a\":1\n}\n"), b"{\"a\":1}");
        assert_eq!(&*as_line(b"\x1b[2J"), b"G1sySg==");
    }
}
