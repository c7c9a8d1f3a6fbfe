//! Asking what lies at one offset of one partition, which the reading client's errors do not say.

use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer as _;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{Offset, TopicPartitionList};
use sdp_kafka_client::consumer;
use sdp_kafka_client::partition::Partition;
use tokio_util::sync::CancellationToken;

use crate::config::SourceConfig;

const PATIENCE: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(100);

/// For a client that is not there to read. A broker sends one whole record batch all the same.
pub(super) const SMALL_FETCHES: &[(&str, &str)] = &[
    ("queued.min.messages", "1"),
    ("max.partition.fetch.bytes", "1024"),
];
const READ_ONLY: &[(&str, &str)] = &[
    ("enable.auto.commit", "false"),
    ("enable.partition.eof", "true"),
    ("auto.offset.reset", "error"),
    ("fetch.wait.max.ms", "10"),
];

pub(super) struct Probe<'a> {
    pub config: &'a SourceConfig,
    pub partition: &'a Partition,
    pub leave: &'a CancellationToken,
}

/// A record batch that the broker sends damaged each time.
pub(super) struct DamagedBatch {
    pub complaint: String,
    pub last_offset: i64,
}

impl Probe<'_> {
    /// The damaged batch, if that is what a reader at `offset` meets next. `end` is the partition's.
    /// An error means that a reader gets nothing at all there.
    pub fn damage_at(&self, offset: i64, end: i64) -> Result<Option<DamagedBatch>, String> {
        let Some(complaint) = self.complaint_at(offset)? else {
            return Ok(None);
        };
        // A fetch of any offset in a batch brings all of it, so halving finds where it ends.
        let (mut inside, mut beyond) = (offset, end);
        while beyond - inside > 1 {
            let middle = inside.midpoint(beyond);
            match self.complaint_at(middle)?.as_ref() == Some(&complaint) {
                true => inside = middle,
                false => beyond = middle,
            }
        }
        Ok(Some(DamagedBatch {
            complaint,
            last_offset: inside,
        }))
    }

    /// Each look has a client of its own, as one that has met damage cannot be trusted.
    fn complaint_at(&self, offset: i64) -> Result<Option<String>, String> {
        let client = consumer::create(&self.config.consumer, &[SMALL_FETCHES, READ_ONLY].concat())?;
        let (mut place, Partition { topic, number }) = (TopicPartitionList::new(), self.partition);
        (place.add_partition_offset(topic, *number, Offset::Offset(offset)))
            .and_then(|()| client.assign(&place))
            .map_err(|error| error.to_string())?;
        let deadline = Instant::now() + PATIENCE;
        while Instant::now() < deadline && !self.leave.is_cancelled() {
            // An offset that retention has passed meanwhile is no obstacle either.
            if let Some(
                Ok(_)
                | Err(KafkaError::PartitionEOF(_))
                | Err(KafkaError::MessageConsumption(Code::AutoOffsetReset)),
            ) = client.poll(POLL)
            {
                return Ok(None);
            }
            if let Some(complaint) = client.context().take_damage() {
                return Ok(Some(complaint));
            }
        }
        let trouble = client.context().take_trouble();
        Err(trouble.unwrap_or_else(|| "the broker sends no whole record batch".into()))
    }
}
