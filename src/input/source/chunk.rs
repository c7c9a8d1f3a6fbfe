//! Messages that are consumed but not yet stored.

use std::collections::BTreeMap;

use rdkafka::Message;
use rdkafka::message::BorrowedMessage;

use crate::kafka_client::consumer;
use sdp_formats::batching::{Unpacked, unpack};
use sdp_formats::json;
use sdp_formats::message::BATCH_ID_HEADER;
use sdp_formats::point::{MAX_REQUEST_BYTES, Origin, Points};

const GZIP_MAGIC: &[u8] = b"\x1f\x8b";
/// They describe the message's wrapping, which does not go on.
const DROPPED_HEADERS: [&str; 2] = [BATCH_ID_HEADER, "content-encoding"];

#[derive(Default)]
pub(super) struct Chunk {
    pub points: Points,
    /// For each partition, the last offset whose points are here.
    pub offsets: BTreeMap<i32, i64>,
    messages: usize,
}

impl Chunk {
    pub fn bytes(&self) -> usize {
        // A message costs memory for its origin, even if it has no point.
        self.points.bytes() + self.messages * 32
    }

    /// About what [`Chunk::add`] will add. A gzip stream ends with its plain size.
    pub fn bytes_of(message: &BorrowedMessage<'_>) -> usize {
        let body = message.payload().unwrap_or_default();
        let plain_size = body.last_chunk().filter(|_| body.starts_with(GZIP_MAGIC));
        let bytes = plain_size.map_or(body.len(), |size| u32::from_le_bytes(*size) as usize);
        bytes.min(MAX_REQUEST_BYTES)
    }

    /// What is no point goes in as a record, for the engine to make a dead letter of.
    pub fn add(&mut self, message: &BorrowedMessage<'_>) {
        let (partition, offset) = (message.partition(), message.offset());
        self.offsets.insert(partition, offset);
        self.messages += 1;
        self.points.set_origin(Origin::Offset { partition, offset });
        let mut inflated = Vec::new();
        let unpacked = message.payload().map(|body| unpack(body, &mut inflated));
        let record = match unpacked {
            None => None,
            Some(Unpacked::One(record)) => Some(record),
            Some(Unpacked::Many(values)) => {
                for value in values.iter().map(|value| value.get().as_bytes()) {
                    match json::check_point(value) {
                        Ok(point) => self.points.push_json(&point),
                        Err(_) => push_bare(&mut self.points, [value].into_iter()),
                    }
                }
                return;
            }
        };
        let headers = consumer::headers(message);
        let was_unwrapped = record.map(<[u8]>::len) != message.payload().map(<[u8]>::len);
        let dropped = &DROPPED_HEADERS[..1 + usize::from(was_unwrapped)];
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
            return push_bare(&mut self.points, parts);
        }
        let timestamp_ms = message.timestamp().to_millis();
        (self.points).push_record(message.key(), record, timestamp_ms, headers.into_iter());
    }
}

/// A value for a dead letter, cut to what the queue can hold. Its origin leads to the rest.
fn push_bare<'a>(points: &mut Points, parts: impl Iterator<Item = &'a [u8]>) {
    let kept: Vec<u8> = parts.flatten().copied().take(MAX_REQUEST_BYTES).collect();
    points.push_record(None, Some(&kept), None, [].into_iter());
}
