//! Turning a sealed batch into messages. The same batch and settings give the same bytes.

use std::io::Write;
use std::ops::{Deref, Range};
use std::sync::Arc;

use bytes::Bytes;
use flate2::Compression;
use flate2::write::GzEncoder;
use sdp_storage::{Batch, Record};

use super::{append_json, stable_hash};
use crate::config::{BatchCompression, BatchFormat, PublisherConfig};
use crate::point::KafkaRecord;
use crate::publisher::{BatchId, Message};
use crate::{avro, clock, json};

const GZIP_LEVEL: u32 = 4;

/// What a message's body has beyond its points and one separator for each.
pub(super) fn framing_bytes(format: BatchFormat) -> usize {
    opening(format, 0).len() + closing(format).len() - 1
}

fn opening(format: BatchFormat, arrived_ms: u64) -> String {
    match format {
        BatchFormat::Array => "[".into(),
        BatchFormat::Envelope => {
            format!(
                r#"{{"Timestamp":"{}","Events":["#,
                clock::rfc3339(arrived_ms)
            )
        }
    }
}

fn closing(format: BatchFormat) -> &'static [u8] {
    match format {
        BatchFormat::Array => b"]",
        BatchFormat::Envelope => b"]}",
    }
}

/// A batch that single messages can borrow their bytes from.
#[derive(Clone)]
pub(crate) struct SharedBatch(pub Arc<Batch>);

impl Deref for SharedBatch {
    type Target = Batch;

    fn deref(&self) -> &Batch {
        &self.0
    }
}

impl AsRef<[u8]> for SharedBatch {
    fn as_ref(&self) -> &[u8] {
        self.records.as_ref()
    }
}

/// Some consecutive points of a batch.
pub(crate) struct Encoded {
    pub points: Range<usize>,
    /// An error is one point that cannot be put in a message.
    pub message: Result<Message, String>,
}

pub(crate) struct Encoder {
    config: Arc<PublisherConfig>,
    avro: Arc<avro::Decoder>,
    /// The same after a restart, and different on another host.
    lane_key: String,
}

impl Encoder {
    pub fn new(config: Arc<PublisherConfig>, avro: Arc<avro::Decoder>) -> Self {
        let system = rustix::system::uname();
        Self {
            lane_key: format!("{}/{}", system.nodename().to_string_lossy(), config.name),
            config,
            avro,
        }
    }

    pub fn sends_singly(&self, batch: &Batch) -> bool {
        batch.singles || !self.config.batching.enabled
    }

    /// Gives `emit` messages that cover `points`, in order.
    pub fn encode(&self, batch: &SharedBatch, points: Range<usize>, emit: impl FnMut(Encoded)) {
        let records = batch.records.iter().enumerate();
        let records = records.take(points.end).skip(points.start);
        match self.sends_singly(batch) {
            true => self.encode_singles(batch, records, emit),
            false => self.encode_arrays(batch, records, emit),
        }
    }

    fn encode_singles<'a>(
        &self,
        batch: &SharedBatch,
        records: impl Iterator<Item = (usize, Record<'a>)>,
        mut emit: impl FnMut(Encoded),
    ) {
        let owner = Bytes::from_owner(batch.clone());
        let mut key = Vec::new();
        for (at, record) in records {
            let points = at..at + 1;
            let mut message =
                pass_through(record, id_of(batch, &points), |part| owner.slice_ref(part));
            key.clear();
            if message.key.is_none() && json::key_of(record.value, &self.config.key, &mut key) {
                match KafkaRecord::of(record) {
                    // Its null key passes through, but its device still keeps to one partition.
                    Some(_) => message.slot = Some(stable_hash(&key)),
                    None => message.key = Some(Bytes::copy_from_slice(&key)),
                }
            }
            emit(Encoded {
                points,
                message: Ok(message),
            });
        }
    }

    /// One array as a rule. Avro grows when it is decoded, and `batch-max-bytes` may have been
    /// lowered since the batch was sealed, so there can be more.
    fn encode_arrays<'a>(
        &self,
        batch: &Batch,
        records: impl Iterator<Item = (usize, Record<'a>)>,
        mut emit: impl FnMut(Encoded),
    ) {
        let batching = &self.config.batching;
        let opening = opening(batching.format, batch.arrived_ms);
        let max_bytes = batching
            .max_bytes
            .saturating_sub(closing(batching.format).len());
        let mut records = records.peekable();
        while let Some(&(start, _)) = records.peek() {
            let capacity = batch.records.bytes().min(max_bytes) + opening.len() + 2;
            let mut body = Vec::with_capacity(capacity);
            body.extend_from_slice(opening.as_bytes());
            let mut points = start..start;
            let mut unfit = None;
            while let Some(&(_, record)) = records.peek() {
                let length = body.len();
                if !points.is_empty() {
                    body.push(b',');
                }
                let appended = append_json(record, &self.avro, &mut body);
                if !points.is_empty() && (appended.is_err() || body.len() > max_bytes) {
                    body.truncate(length);
                    break;
                }
                records.next();
                points.end += 1;
                if let Err(cause) = appended {
                    unfit = Some(cause);
                    break;
                }
            }
            let message = match unfit {
                Some(cause) => Err(cause),
                None => self.finish_array(body, id_of(batch, &points)),
            };
            emit(Encoded { points, message });
        }
    }

    fn finish_array(&self, mut body: Vec<u8>, id: BatchId) -> Result<Message, String> {
        body.extend_from_slice(closing(self.config.batching.format));
        let mut headers = Vec::new();
        if self.config.batching.compression == BatchCompression::Gzip {
            let mut gzip = GzEncoder::new(Vec::new(), Compression::new(GZIP_LEVEL));
            let compressed = gzip.write_all(&body).and_then(|()| gzip.finish());
            body = compressed.map_err(|error| format!("cannot compress the batch: {error}"))?;
            headers.push(("content-encoding".into(), Some("gzip".into())));
        }
        let lane = id.stream.lane;
        Ok(Message {
            id,
            key: Some(format!("{}/{lane}", self.lane_key).into()),
            body: Some(body.into()),
            headers,
            timestamp_ms: None,
            slot: Some(stable_hash(self.lane_key.as_bytes()) + u32::from(lane)),
        })
    }
}

fn id_of(batch: &Batch, points: &Range<usize>) -> BatchId {
    BatchId {
        stream: batch.stream,
        first: batch.first + points.start as u64,
        count: points.len(),
    }
}

/// A record as it arrived. `own` turns each part of it into [`Bytes`].
pub(crate) fn pass_through(
    record: Record<'_>,
    id: BatchId,
    own: impl Fn(&[u8]) -> Bytes,
) -> Message {
    let kafka = KafkaRecord::of(record);
    let headers = kafka.iter().flat_map(KafkaRecord::headers);
    Message {
        id,
        key: kafka.and_then(|kafka| kafka.key).map(&own),
        body: kafka
            .map_or(Some(record.value), |kafka| kafka.value)
            .map(&own),
        headers: headers
            .map(|(name, value)| (own(name), value.map(&own)))
            .collect(),
        timestamp_ms: kafka.and_then(|kafka| kafka.timestamp_ms),
        slot: None,
    }
}
