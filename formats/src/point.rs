//! Points as inputs hand them over, and what the queue keeps beside each one's bytes.

use std::borrow::Cow;

use sdp_storage::{Record, Records, wire};

use crate::confluent::{self, without_json_prefix};
use crate::json;
pub use crate::json::{MAX_DEPTH, MAX_POINT_BYTES};
use crate::provenance::{Provenance, Read, ReadingId};

/// After decompression.
pub const MAX_REQUEST_BYTES: usize = 16 << 20;

/// Kafka's limit.
const MAX_TOPIC_BYTES: usize = 249;

const HAS_KEY: u8 = 1;
const HAS_VALUE: u8 = 2;
const HAS_TIMESTAMP: u8 = 4;
const HAS_SCHEMA_ID: u8 = 8;
const HAS_PROVENANCE: u8 = 16;
/// It has meta only for its provenance or its flags, and is no Kafka record.
const IS_BARE: u8 = 32;
/// Of a dead letter: another queue has one for the same record.
const IS_ECHO: u8 = 64;
/// Its schema could not be had when it was stored.
const IS_UNCHECKED: u8 = 128;
/// Provenance is a header too, before the schema's id. Its last two bytes give its whole length.
const PROVENANCE_NAME: &[u8] = b"\x08sdp-from";
/// A schema's id is stored as the record's last header.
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
    /// Of dead letters that are being retried, each with the index of its point.
    origins: Vec<(usize, String)>,
    /// The header for the points added from now on.
    provenance: Vec<u8>,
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
        self.meta.clear();
        if !self.provenance.is_empty() {
            let flags = HAS_VALUE | HAS_PROVENANCE | IS_BARE;
            self.meta.extend_from_slice(&[Content::Json as u8, flags]);
            self.meta.extend_from_slice(&self.provenance);
            self.has_kafka_records = true;
        }
        self.records.push(Record {
            meta: &self.meta,
            value: point,
        });
    }

    /// Applies to the points added from now on.
    #[inline]
    pub fn set_provenance(&mut self, provenance: Option<&Provenance<'_>>) {
        self.provenance.clear();
        if let Some(provenance) = provenance {
            put_provenance(provenance, &mut self.meta, &mut self.provenance);
        }
    }

    /// Adds a Kafka record as it came. The engine screens it.
    #[inline]
    pub fn push_record<'a>(
        &mut self,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        timestamp_ms: Option<i64>,
        headers: impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)>,
    ) {
        let flags = key.map_or(0, |_| HAS_KEY)
            | value.map_or(0, |_| HAS_VALUE)
            | timestamp_ms.map_or(0, |_| HAS_TIMESTAMP)
            | self.provenance.first().map_or(0, |_| HAS_PROVENANCE);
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
        meta.extend_from_slice(&self.provenance);
        let value = value.unwrap_or_default();
        self.records.push(Record { meta, value });
        self.has_kafka_records = true;
    }

    /// Adds a record that was read from a queue.
    pub fn push_stored(&mut self, record: Record<'_>) {
        self.has_kafka_records |= !record.meta.is_empty();
        self.records.push(record);
    }

    /// Adds a dead letter's record, which keeps its origin should it become one again.
    pub fn push_retried(&mut self, record: Record<'_>, origin: String) {
        self.origins.push((self.len(), origin));
        self.push_stored(record);
    }

    /// For the dead letter of the `record` at `index`. `request` names what brought these points.
    pub fn origin_of(&self, (index, record): (usize, Record<'_>), request: &str) -> String {
        match (
            self.origins.binary_search_by_key(&index, |it| it.0),
            read_of(record),
        ) {
            (Ok(at), _) => self.origins[at].1.clone(),
            (
                _,
                Some(Read {
                    topic,
                    partition,
                    offset,
                    ..
                }),
            ) => {
                format!("topic {topic}, partition {partition}, offset {offset}")
            }
            _ => request.to_owned(),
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

    pub fn records(&self) -> impl Iterator<Item = Record<'_>> + Clone {
        self.records.iter()
    }
}

/// What a record's value is known to be. For a Kafka record it is the first byte of its meta.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    /// Not looked at yet, a dead letter that failed the look, or Avro that waits for its schema.
    Unscreened = 0,
    /// Accepted with batching off, so never looked at.
    Opaque = 1,
    Json = 2,
    /// JSON once Confluent's prefix, its byte-order mark, outer space and line breaks are dropped.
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
        *flags &= !(IS_ECHO | IS_UNCHECKED);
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

/// Appends the header that holds it.
#[inline]
fn put_provenance(provenance: &Provenance<'_>, scratch: &mut Vec<u8>, out: &mut Vec<u8>) {
    scratch.clear();
    provenance.put(scratch);
    let start = out.len();
    out.extend_from_slice(PROVENANCE_NAME);
    wire::put_varint(out, scratch.len() as u64 + 3);
    out.extend_from_slice(scratch);
    let length = (out.len() - start) as u16 + 2;
    out.extend_from_slice(&length.to_le_bytes());
}

/// Notes in a record's meta the topic that it was sent to, unless it knows its topic.
pub fn note_topic(meta: &mut Vec<u8>, topic: &str) {
    let before_id = split_schema_id(meta).0;
    let (before, provenance) = split_provenance(before_id);
    let mut provenance = Provenance::parse(provenance).unwrap_or_default();
    if provenance.topic().is_some() || topic.len() > MAX_TOPIC_BYTES {
        return;
    }
    provenance.sent_to = Some(topic);
    let mut noted = match before {
        [_, _, ..] => before.to_vec(),
        _ => vec![Content::Json as u8, HAS_VALUE | IS_BARE],
    };
    noted[1] |= HAS_PROVENANCE;
    put_provenance(&provenance, &mut Vec::new(), &mut noted);
    noted.extend_from_slice(&meta[before_id.len()..]);
    *meta = noted;
}

/// Its [`Provenance`] as stored, or nothing.
#[inline]
pub fn provenance_bytes(record: Record<'_>) -> &[u8] {
    split_provenance(split_schema_id(record.meta).0).1
}

/// Where a source read it, if one did.
#[inline]
pub fn read_of(record: Record<'_>) -> Option<Read<'_>> {
    Provenance::parse(provenance_bytes(record))?.read
}

#[inline]
fn split_provenance(meta: &[u8]) -> (&[u8], &[u8]) {
    let split = || {
        let (before, length) = meta.split_last_chunk()?;
        let start = meta.len().checked_sub(u16::from_le_bytes(*length).into())?;
        let mut value = before.get(start..)?.strip_prefix(PROVENANCE_NAME)?;
        wire::take_varint(&mut value).map(|_| (&meta[..start], value))
    };
    let has_any = meta.get(1).is_some_and(|flags| flags & HAS_PROVENANCE != 0);
    has_any.then(split).flatten().unwrap_or((meta, &[]))
}

/// For a record that joins a queue by another way than its source, and so out of its order.
#[inline]
pub fn forget_reading(meta: &mut [u8]) {
    let before_id = split_schema_id(meta).0;
    let (end, length) = (before_id.len(), split_provenance(before_id).1.len());
    if length > 0 {
        let end = end - size_of::<u16>();
        ReadingId::forget(&mut meta[end - length..end]);
    }
}

/// Marks a dead letter's meta as not the one to copy to its source's dead-letter topic.
pub fn mark_as_echo(meta: &mut [u8]) {
    if let [_, flags, ..] = meta {
        *flags |= IS_ECHO;
    }
}

pub fn is_echo(record: Record<'_>) -> bool {
    record.meta.get(1).is_some_and(|flags| flags & IS_ECHO != 0)
}

/// Marks a screened record's meta as having yet to meet its schema. Screening it again unmarks it.
pub fn mark_as_unchecked(meta: &mut Vec<u8>) {
    match &mut meta[..] {
        [_, flags, ..] => *flags |= IS_UNCHECKED,
        _ => *meta = vec![Content::Json as u8, HAS_VALUE | IS_BARE | IS_UNCHECKED],
    }
}

#[inline]
pub fn is_unchecked(record: Record<'_>) -> bool {
    (record.meta.get(1)).is_some_and(|flags| flags & IS_UNCHECKED != 0)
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
    /// `None` for a point that came over HTTP, from a file or out of a batch.
    #[inline]
    pub fn of(record: Record<'a>) -> Option<Self> {
        let meta = &mut split_provenance(split_schema_id(record.meta).0).0;
        let [_content, flags] = wire::take_array(meta)?;
        let has = |flag: u8| flags & flag != 0;
        if has(IS_BARE) {
            return None;
        }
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

/// The value of the header in which Confluent's serializers can name the record's schema.
pub fn schema_header(record: Record<'_>) -> Option<&[u8]> {
    confluent::schema_header(KafkaRecord::of(record)?.headers())
}

/// The part of the record's value that is a JSON object, if any is.
#[inline]
pub fn json_text(record: Record<'_>) -> &[u8] {
    match without_json_prefix(record.value) {
        text if text.len() < record.value.len() && schema_header(record).is_none() => text,
        _ => record.value,
    }
}

/// `bytes` as one line of text: unchanged if they are one, without Confluent's prefix and their line
/// breaks if they are JSON, and otherwise in Base64.
pub fn as_line(bytes: &[u8]) -> Cow<'_, [u8]> {
    // A fold has no early exit, so it is vectorised.
    let has_control = bytes
        .iter()
        .fold(false, |found, &byte| found | (byte < b' '));
    if !has_control && simdutf8::basic::from_utf8(bytes).is_ok() {
        return Cow::Borrowed(bytes);
    }
    json::check_point(without_json_prefix(bytes)).unwrap_or_else(|_| {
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
    fn provenance_is_no_header_and_makes_no_point_a_kafka_record() {
        let read = Read {
            topic: &"t".repeat(249),
            offset: 9,
            ..Read::default()
        };
        let mut points = Points::default();
        points.set_provenance(Some(&Provenance {
            read: Some(read),
            ..Provenance::default()
        }));
        let header = (&b"sdp-from"[..], Some(&b"theirs"[..]));
        points.push_record(None, Some(b""), None, [header].into_iter());
        points.push_json(b"{}");
        let [record, point] = points.records().collect::<Vec<_>>()[..] else {
            panic!()
        };
        let mut meta = Vec::new();
        screened_meta(record.meta, Content::Avro, SchemaId(7), &mut meta);
        let record = Record {
            meta: &meta,
            ..record
        };
        assert_eq!([read_of(record), read_of(point)], [Some(read); 2]);
        assert!(KafkaRecord::of(record).unwrap().headers().eq([header]));
        assert!(KafkaRecord::of(point).is_none());
    }

    #[test]
    fn any_bytes_become_one_printable_line() {
        assert_eq!(&*as_line(b"{\"a\": 1}"), b"{\"a\": 1}");
        assert_eq!(&*as_line(b"{\r\n\"a\":1\n}\n"), b"{\"a\":1}");
        assert_eq!(&*as_line(b"\0\0\0\0\x07{}"), b"{}");
        assert_eq!(&*as_line(b"\x1b[2J"), b"G1sySg==");
    }
}
