//! Turning stored records into messages. The same records and settings give the same bytes.

use std::io::Write;
use std::sync::Arc;

use bytes::Bytes;
use flate2::Compression;
use flate2::write::GzEncoder;
use sdp_storage::{Record, wire};

use super::{BatchCompression, BatchFormat, Batching, append_json};
use crate::avro::{Decoders, Times};
use crate::hash::stable_hash;
use crate::json::{self, KeyFields};
use crate::message::{BatchId, Details, LANE_HEADER, Message};
use crate::point::{KafkaRecord, provenance_bytes, read_of, schema_id};
use crate::provenance::{Provenance, source_headers};
use crate::time::rfc3339;

const GZIP_LEVEL: u32 = 4;
/// A batch that was sealed under a larger `batch-size` stays whole up to this many points. Beyond
/// that it is cut, since an index pays in memory for each point of a message.
const POINTS_KEPT_WHOLE: usize = 10_000;

/// What a message's body has beyond its points and one separator for each.
pub(super) fn framing_bytes(format: BatchFormat) -> usize {
    opening(format, 0).len() + closing(format).len() - 1
}

fn opening(format: BatchFormat, arrived_ms: u64) -> String {
    match format {
        BatchFormat::Array => "[".into(),
        BatchFormat::Envelope => format!(r#"{{"Timestamp":"{}","Events":["#, rfc3339(arrived_ms)),
        BatchFormat::Lines => String::new(),
    }
}

fn separator(format: BatchFormat) -> u8 {
    match format {
        BatchFormat::Array | BatchFormat::Envelope => b',',
        BatchFormat::Lines => b'\n',
    }
}

fn closing(format: BatchFormat) -> &'static [u8] {
    match format {
        BatchFormat::Array => b"]",
        BatchFormat::Envelope => b"]}",
        BatchFormat::Lines => b"\n",
    }
}

/// A message, or why the first point cannot be put in one.
pub type Encoded = Result<Message, String>;

#[derive(Clone)]
pub struct Encoder {
    pub batching: Batching,
    pub key_fields: KeyFields,
    /// Starts each batch's key. It is the same after a restart, and different on another host.
    pub lane_key: String,
    pub avro_times: Times,
}

impl Encoder {
    /// Lane 0's slot. The others follow it.
    pub fn first_slot(&self) -> u32 {
        stable_hash(self.lane_key.as_bytes())
    }

    /// One point by itself. `owner` holds the record's bytes, and `scratch` is for its key.
    /// A slot takes a look into the point, so it is left out unless it is wanted.
    #[inline(always)]
    pub fn single(
        &self,
        record: Record<'_>,
        (id, arrived_ms): (BatchId, u64),
        owner: &Bytes,
        (scratch, wants_slot): (&mut Vec<u8>, bool),
    ) -> Message {
        let mut message = pass_through(record, (id, arrived_ms), |part| owner.slice_ref(part));
        if message.key.is_none() && (wants_slot || KafkaRecord::of(record).is_none()) {
            let (key, slot) = key_or_slot(record, &self.key_fields, scratch);
            (message.key, message.slot) = (key.map(Bytes::copy_from_slice), slot);
        }
        message
    }

    /// As many of `records` as fit `batch-max-bytes` and `max_bytes`, and at least one: Avro grows
    /// when it is decoded, and a limit may have been lowered since the batch was sealed.
    /// `id` is that of all of them, and `stored_bytes` their size.
    pub fn batch<'a>(
        &self,
        records: impl Iterator<Item = Record<'a>>,
        (id, arrived_ms): (BatchId, u64),
        avro: &Decoders,
        (stored_bytes, max_bytes): (usize, usize),
    ) -> Encoded {
        let (format, mut avro) = (self.batching.format, avro.clone());
        avro.times = self.avro_times;
        let max_bytes =
            (max_bytes.min(self.batching.max_bytes)).saturating_sub(closing(format).len());
        let opening = opening(format, arrived_ms);
        let mut body = Vec::with_capacity(stored_bytes.min(max_bytes) + opening.len() + 2);
        body.extend_from_slice(opening.as_bytes());
        let (mut count, mut provenances, mut schemas_and_keys) = (0, Vec::new(), Vec::new());
        for record in records.take(self.batching.size.max(POINTS_KEPT_WHOLE)) {
            let length = body.len();
            if count > 0 {
                body.push(separator(format));
            }
            let appended = append_json(record, &avro, &mut body);
            if count > 0 && (appended.is_err() || body.len() > max_bytes) {
                body.truncate(length);
                break;
            }
            appended?;
            let provenance = provenance_bytes(record);
            if !provenance.is_empty() || !provenances.is_empty() {
                // Those before the first that has any get a length of 0.
                provenances.resize(provenances.len().max(count), 0);
                wire::put_bytes(&mut provenances, provenance);
                if format == BatchFormat::Lines {
                    schemas_and_keys.resize(schemas_and_keys.len().max(count), 0);
                    put_schema_and_key(record, &mut schemas_and_keys);
                }
            }
            count += 1;
        }
        body.extend_from_slice(closing(format));
        let mut rest = provenances.as_slice();
        let reads = std::iter::from_fn(move || wire::take_bytes(&mut rest))
            .map(|bytes| Provenance::parse(bytes)?.read);
        let mut headers = Vec::from_iter(source_headers(reads).map(as_header));
        let has_details =
            format == BatchFormat::Lines && !(provenances.is_empty() && avro.is_empty());
        let details = has_details.then(|| {
            Arc::new(Details {
                provenances,
                schemas_and_keys,
                avro,
            })
        });
        if self.batching.compression == BatchCompression::Gzip {
            let mut gzip = GzEncoder::new(Vec::new(), Compression::new(GZIP_LEVEL));
            let compressed = gzip.write_all(&body).and_then(|()| gzip.finish());
            body = compressed.map_err(|error| format!("cannot compress the batch: {error}"))?;
            headers.push(("content-encoding".into(), Some("gzip".into())));
        }
        let lane = id.stream.lane;
        Ok(Message {
            id: BatchId { count, ..id },
            key: Some(format!("{}/{lane}", self.lane_key).into()),
            body: Some(body.into()),
            headers,
            timestamp_ms: None,
            slot: Some(self.first_slot() + u32::from(lane)),
            is_batch: true,
            arrived_ms,
            details,
        })
    }
}

/// As [`Details::schemas_and_keys`] has them.
fn put_schema_and_key(record: Record<'_>, out: &mut Vec<u8>) {
    let id = schema_id(record).0.to_le_bytes();
    let key = KafkaRecord::of(record).and_then(|it| it.key);
    let key = key.filter(|_| read_of(record).is_some());
    wire::put_varint(out, (id.len() + key.map_or(0, |it| it.len() + 1)) as u64);
    out.extend_from_slice(&id);
    if let Some(key) = key {
        out.push(1);
        out.extend_from_slice(key);
    }
}

fn as_header((name, text): (&'static str, String)) -> (Bytes, Option<Bytes>) {
    (name.into(), Some(text.into()))
}

/// What picks a single point's partition: its [`Message::routing_key`] or its slot, if either.
#[inline]
pub fn key_or_slot<'a>(
    record: Record<'a>,
    fields: &KeyFields,
    scratch: &'a mut Vec<u8>,
) -> (Option<&'a [u8]>, Option<u32>) {
    let kafka = KafkaRecord::of(record);
    if let Some(kafka @ KafkaRecord { key: Some(key), .. }) = kafka {
        let lane = (kafka.headers()).find(|(name, _)| *name == LANE_HEADER.as_bytes());
        return (lane.and_then(|(_, lane)| lane).or(Some(key)), None);
    }
    scratch.clear();
    match (json::key_of(record.value, fields, scratch), kafka) {
        (false, _) => (None, None),
        // Its null key passes through, but its device still keeps to one partition.
        (true, Some(_)) => (None, Some(stable_hash(scratch))),
        (true, None) => (Some(scratch), None),
    }
}

/// A record as it arrived. `own` turns each part of it into [`Bytes`].
#[inline(always)]
pub fn pass_through(
    record: Record<'_>,
    (id, arrived_ms): (BatchId, u64),
    own: impl Fn(&[u8]) -> Bytes,
) -> Message {
    let (kafka, mut headers) = (KafkaRecord::of(record), Vec::new());
    for (name, value) in kafka.iter().flat_map(KafkaRecord::headers) {
        headers.push((own(name), value.map(&own)));
    }
    if let Some(read) = read_of(record) {
        headers.extend(source_headers([Some(read)].into_iter()).map(as_header));
    }
    Message {
        id,
        key: kafka.and_then(|kafka| kafka.key).map(&own),
        body: kafka
            .map_or(Some(record.value), |kafka| kafka.value)
            .map(&own),
        headers,
        timestamp_ms: kafka.and_then(|kafka| kafka.timestamp_ms),
        slot: None,
        is_batch: false,
        arrived_ms,
        details: None,
    }
}
