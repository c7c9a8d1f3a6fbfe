//! What a publisher is given to send.

use std::fmt;

use bytes::Bytes;

/// The header, or property, that carries a message's [`BatchId`].
pub const BATCH_ID_HEADER: &str = "sdp-batch-id";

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
}

impl Message {
    pub fn body(&self) -> &[u8] {
        self.body.as_deref().unwrap_or_default()
    }

    /// Key, body and headers, without the broker's framing.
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
    pub stream: sdp_storage::Stream,
    pub first: u64,
    pub count: usize,
}

impl fmt::Display for BatchId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.stream, self.first, self.count)
    }
}
