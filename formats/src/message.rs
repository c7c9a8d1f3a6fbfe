//! What a publisher is given to send.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use sdp_storage::{Stream, wire};

use crate::avro::Decoders;
use crate::point::SchemaId;
use crate::provenance::Provenance;

/// The header, or property, that carries a message's [`BatchId`].
pub const BATCH_ID_HEADER: &str = "sdp-batch-id";
/// On Kafka, the header that has the lane's key where a batch has a key of its own.
pub const LANE_HEADER: &str = "sdp-lane";
/// On Kafka, the header that tells what an operator had sent again from what a fault did.
pub const REPLAY_HEADER: &str = "sdp-replay";

#[derive(Clone, Debug)]
pub struct Message {
    pub id: BatchId,
    pub key: Option<Bytes>,
    /// `None` is a Kafka record with a null value.
    pub body: Option<Bytes>,
    /// Every header but the batch id, which the publisher adds last.
    pub headers: Vec<(Bytes, Option<Bytes>)>,
    /// The incoming record's own time, where it had one.
    pub timestamp_ms: Option<i64>,
    /// When set, the partition is `slot % partitions`. Otherwise the key picks it.
    /// A batch has both: the lanes' slots are consecutive, and each lane has a stable key.
    pub slot: Option<u32>,
    /// Its body and key are ours, not a sender's.
    pub is_batch: bool,
    /// When its first point arrived, in milliseconds since 1970.
    pub arrived_ms: u64,
    /// Only for lines, and only if there is something to tell.
    pub details: Option<Arc<Details>>,
}

/// What a destination that looks at each point may want to know beside its bytes.
#[derive(Debug)]
pub struct Details {
    /// Each point's, after its length.
    pub provenances: Vec<u8>,
    /// For each point, after their length: the 8 bytes of its Avro schema's id, or else zeros; and
    /// if a source read it in a record with a key, a byte of 1 and that key.
    pub schemas_and_keys: Vec<u8>,
    /// The schemas of those that were Avro.
    pub avro: Decoders,
}

/// One point of a message whose body has a point a line.
pub struct Line<'a> {
    pub number: u64,
    pub point: &'a [u8],
    /// It has the record's key, whether or not the point was all of that record.
    pub provenance: Provenance<'a>,
    /// The schema that it was decoded by, if it has a provenance and was Avro.
    pub avro: Option<SchemaId>,
}

impl Message {
    pub fn lines(&self) -> impl Iterator<Item = Line<'_>> {
        let (body, mut start) = (self.body(), 0);
        let mut provenances = self.details.as_ref().map_or(&[][..], |it| &it.provenances);
        let mut others = (self.details.as_ref()).map_or(&[][..], |it| &it.schemas_and_keys);
        let ends = (self.id.first..).zip(memchr::memchr_iter(b'\n', body));
        ends.map(move |(number, end)| {
            let provenance = wire::take_bytes(&mut provenances).and_then(Provenance::parse);
            let mut provenance = provenance.unwrap_or_default();
            let mut other = wire::take_bytes(&mut others).unwrap_or_default();
            let avro = wire::take_array(&mut other).map(|id| SchemaId(u64::from_le_bytes(id)));
            provenance.key = provenance.key.or(other.get(1..));
            Line {
                number,
                point: &body[std::mem::replace(&mut start, end + 1)..end],
                provenance,
                avro: avro.filter(|&id| id != SchemaId::UNRECORDED),
            }
        })
    }

    pub fn body(&self) -> &[u8] {
        self.body.as_deref().unwrap_or_default()
    }

    /// Its key, unless it is another forwarder's batch that names its lane. A lane's batches keep
    /// their order only on one partition.
    pub fn routing_key(&self) -> Option<&[u8]> {
        let key = self.key.as_deref()?;
        let lane = self.headers.iter().find(|(name, _)| name == LANE_HEADER);
        lane.and_then(|(_, lane)| lane.as_deref()).or(Some(key))
    }

    /// Key, body and headers, without the broker's framing.
    #[inline]
    pub fn size(&self) -> usize {
        let length = |bytes: &Option<Bytes>| bytes.as_ref().map_or(0, Bytes::len);
        let headers: usize = self
            .headers
            .iter()
            .map(|(name, value)| name.len() + length(value))
            .sum();
        length(&self.key) + length(&self.body) + headers
    }
}

/// Names a message's points: the one at index `i` is number `first + i` of `stream`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BatchId {
    pub stream: Stream,
    pub first: u64,
    pub count: usize,
}

impl BatchId {
    pub fn parse(header: &[u8]) -> Option<Self> {
        let (run, rest) = str::from_utf8(header).ok()?.split_once('-')?;
        let (lane, rest) = rest.split_once(':')?;
        let (first, count) = rest.split_once(':')?;
        let stream = Stream {
            run: u64::from_str_radix(run, 16).ok()?,
            lane: lane.parse().ok()?,
        };
        let id = Self {
            stream,
            first: first.parse().ok()?,
            count: count.parse().ok()?,
        };
        id.first.checked_add(id.count as u64).map(|_| id)
    }
}

/// Writes ids as text, quickly where many are of one stream.
#[derive(Default)]
pub struct IdText {
    text: String,
    /// The stream that begins the text, and where it ends there.
    stream: Option<(Stream, usize)>,
}

impl IdText {
    #[inline]
    pub fn of(&mut self, id: BatchId) -> &str {
        match self.stream {
            Some((stream, end)) if stream == id.stream => self.text.truncate(end),
            _ => {
                self.text = id.stream.to_string();
                self.stream = Some((id.stream, self.text.len()));
            }
        }
        for number in [id.first, id.count as u64] {
            self.text.push(':');
            self.text.push_str(itoa::Buffer::new().format(number));
        }
        &self.text
    }
}

impl fmt::Display for BatchId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(IdText::default().of(*self))
    }
}
