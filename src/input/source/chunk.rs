//! Messages that are consumed but not yet stored.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use rdkafka::Message;
use rdkafka::message::BorrowedMessage;
use sdp_engine::{ReadingOffsets, SourceChunk};
use sdp_formats::batching::{Unpacked, unpack};
use sdp_formats::json;
use sdp_formats::message::{BATCH_ID_HEADER, REPLAY_HEADER};
use sdp_formats::point::{MAX_REQUEST_BYTES, Points};
use sdp_formats::provenance::{Provenance, Read, ReadingId, SOURCE_HEADER, UPSTREAM_HEADER};
use sdp_formats::resends::{Seen, checksum};
use sdp_kafka_client::consumer;

const GZIP_MAGIC: &[u8] = b"\x1f\x8b";
/// They describe the message's wrapping, which does not go on.
const DROPPED_HEADERS: [&str; 5] = [
    BATCH_ID_HEADER,
    REPLAY_HEADER,
    SOURCE_HEADER,
    UPSTREAM_HEADER,
    "content-encoding",
];

#[derive(Default)]
pub(super) struct Chunk {
    pub points: Points,
    /// The indexes of those that the source had before, with the same id and bytes. Only lakes take
    /// them.
    pub resent: Vec<usize>,
    /// Those that it has a message of.
    pub topics: BTreeSet<String>,
    offsets: BTreeMap<ReadingId, Range<u64>>,
    messages: usize,
    keeps_batch_keys: bool,
}

impl Chunk {
    /// Only a lake has a use for the key of a batch that is taken apart.
    pub fn new(feeds_a_lake: bool) -> Self {
        Self {
            keeps_batch_keys: feeds_a_lake,
            ..Self::default()
        }
    }

    pub fn bytes(&self) -> usize {
        // Messages without a point must end a chunk too.
        self.points.bytes() + size_of_val(&*self.resent) + self.messages * 32
    }

    pub fn for_queues(&self) -> SourceChunk<'_> {
        SourceChunk {
            points: &self.points,
            resent: &self.resent,
            offsets: Vec::from_iter(self.offsets.clone()),
        }
    }

    /// For each reading, the offset after its last message here.
    pub fn next_offsets(&self) -> ReadingOffsets {
        (self.offsets.iter().map(|(reading, it)| (*reading, it.end))).collect()
    }

    /// About what [`Chunk::add`] will add. A gzip stream ends with its plain size.
    pub fn bytes_of(message: &BorrowedMessage<'_>) -> usize {
        let body = message.payload().unwrap_or_default();
        let plain_size = body.last_chunk().filter(|_| body.starts_with(GZIP_MAGIC));
        let bytes = plain_size.map_or(body.len(), |size| u32::from_le_bytes(*size) as usize);
        bytes.min(MAX_REQUEST_BYTES)
    }

    /// What is no point goes in as a record, for the engine to make a dead letter of.
    /// `topic` has the parts that all of its topic's points share. Without `seen`, all are new.
    pub fn add(
        &mut self,
        message: &BorrowedMessage<'_>,
        topic: Read<'_>,
        reading: ReadingId,
        seen: Option<&mut Seen>,
    ) {
        let (partition, offset) = (message.partition(), message.offset());
        let offsets = self.offsets.entry(reading).or_insert_with(|| {
            self.topics.insert(topic.topic.to_owned());
            offset.cast_unsigned()..0
        });
        offsets.end = offset.cast_unsigned().saturating_add(1);
        self.messages += 1;
        let mut inflated = Vec::new();
        let unpacked = message.payload().map(|body| unpack(body, &mut inflated));
        let (count, sent_ms) = match &unpacked {
            Some(Unpacked::Many(values, sent_ms)) => (values.len(), *sent_ms),
            _ => (1, None),
        };
        // With another count, something on the way has changed the body and kept the header.
        let id = consumer::batch_id(message).filter(|id| id.count == count);
        let upstream =
            |index: Option<u32>| id.map(|id| (id.stream, id.first + u64::from(index.unwrap_or(0))));
        // A replay is for a destination that has lost points, so having had them is no reason to drop them.
        let is_replayed = || consumer::headers(message).any(|it| it.0 == REPLAY_HEADER.as_bytes());
        let mut seen = seen.filter(|_| id.is_some() && !is_replayed());
        let mut is_new = |index, key: Option<&[u8]>, value: &[u8]| {
            (seen.as_mut().zip(upstream(index))).is_none_or(|(seen, (stream, number))| {
                seen.insert(stream, number, checksum(key, value))
            })
        };
        // Each of a batch's points stores a copy.
        let is_affordable = |key: &&[u8]| key.len().saturating_mul(count) <= MAX_REQUEST_BYTES;
        let batch_key = (message.key().filter(is_affordable)).filter(|_| self.keeps_batch_keys);
        let provenance = |index: Option<u32>| {
            let (partition, offset) = (partition.cast_unsigned(), offset.cast_unsigned());
            let read = Some(Read {
                partition,
                offset,
                index,
                reading: Some(reading),
                upstream: upstream(index),
                ..topic
            });
            Provenance {
                sent_ms,
                read,
                sent_to: None,
                key: index.and(batch_key),
            }
        };
        let record = match unpacked {
            None => None,
            Some(Unpacked::One(record)) => Some(record),
            Some(Unpacked::Many(values, _)) => {
                for (index, value) in (0..).zip(values) {
                    let points = self.next_point(is_new(Some(index), None, value));
                    points.set_provenance(Some(&provenance(Some(index))));
                    match json::check_point(value) {
                        Ok(point) => points.push_json(&point),
                        Err(_) => push_bare(points, [value].into_iter()),
                    }
                }
                return;
            }
        };
        let points = self.next_point(is_new(None, message.key(), record.unwrap_or_default()));
        points.set_provenance(Some(&provenance(None)));
        let headers = consumer::headers(message);
        let was_unwrapped = record.map(<[u8]>::len) != message.payload().map(<[u8]>::len);
        let dropped = &DROPPED_HEADERS[..DROPPED_HEADERS.len() - usize::from(!was_unwrapped)];
        let headers = headers.filter(|(name, _)| !dropped.iter().any(|it| it.as_bytes() == *name));
        let headers: Vec<_> = headers.collect();
        let in_headers = headers
            .iter()
            .flat_map(|&(name, value)| [Some(name), value]);
        let parts = [record, message.key()]
            .into_iter()
            .chain(in_headers)
            .flatten();
        if parts.clone().map(<[u8]>::len).sum::<usize>() > MAX_REQUEST_BYTES {
            return push_bare(points, parts);
        }
        let timestamp_ms = message.timestamp().to_millis();
        points.push_record(message.key(), record, timestamp_ms, headers.into_iter());
    }

    /// The caller adds one point.
    fn next_point(&mut self, is_new: bool) -> &mut Points {
        self.resent.extend((!is_new).then_some(self.points.len()));
        &mut self.points
    }
}

/// A value for a dead letter, cut to what the queue can hold. Its origin leads to the rest.
fn push_bare<'a>(points: &mut Points, parts: impl Iterator<Item = &'a [u8]>) {
    let kept: Vec<u8> = parts.flatten().copied().take(MAX_REQUEST_BYTES).collect();
    points.push_record(None, Some(&kept), None, [].into_iter());
}
