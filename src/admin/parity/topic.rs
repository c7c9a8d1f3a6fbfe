//! Reading a Kafka topic, as far as it reached when it was opened.
//!
//! `--since` goes by a point's own time, and Kafka can seek only by a record's. A point is measured
//! before it is sent, so those that count lie in records from `--since` on, however late they came.
//! That fails if a device's clock is ahead, or if a sender stamps its records wrongly or not at all.
//! So reading starts a margin early, and goes further back if the records show that it must.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{anyhow, bail};
use rdkafka::consumer::Consumer as _;
use rdkafka::error::KafkaError;
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset, TopicPartitionList};
use sdp_formats::confluent::schema_header;
use sdp_formats::resends::{Seen, checksum};
use sdp_kafka_client::consumer::{self, Consumer};
use sdp_kafka_client::partition::Partition;
use sdp_kafka_client::{KafkaSettings, offsets};

use super::summary::Summary;

const LOOKUP: Duration = Duration::from_secs(10);
const STALL: Duration = Duration::from_secs(30);
/// Enough to know the resends among 40 million points. One that is missed shows as a row too many.
const SEEN_BYTES: usize = 256 << 20;
/// How far a point's own time may be ahead of its record's before any record has shown such a thing.
const MARGIN_MS: i64 = 3_600_000;
/// So many offsets before the one that a seek finds are read too, as a sample of what it skips.
const SAMPLED_OFFSETS: i64 = 8;
/// It joins no group and commits nothing, but the client wants a name.
const READ_ONLY: &[(&str, &str)] = &[
    ("group.id", "sdp-forwarder-parity"),
    ("enable.auto.commit", "false"),
    ("enable.partition.eof", "true"),
    // If retention overtakes it, it must not jump to the end.
    ("auto.offset.reset", "earliest"),
    ("fetch.queue.backoff.ms", "10"),
];

pub(super) struct Topic {
    client: Consumer,
    name: String,
    /// By partition. Each is read from its end backwards, a stretch at a time.
    unread: BTreeMap<i32, Range<i64>>,
    seen: Seen,
    /// The most that a point has been ahead of its record. One without a time is ahead without end.
    lead_ms: i64,
}

impl Topic {
    pub fn open(settings: &KafkaSettings, name: &str) -> anyhow::Result<Self> {
        let client = consumer::create(settings, READ_ONLY).map_err(|cause| anyhow!(cause))?;
        let mut unread = BTreeMap::new();
        for partition in consumer::partitions(&client, name, LOOKUP).map_err(|it| anyhow!(it))? {
            let (start, end) = client.fetch_watermarks(name, partition, LOOKUP)?;
            unread.insert(partition, start..end);
        }
        Ok(Self {
            client,
            name: name.to_owned(),
            unread,
            seen: Seen::within(SEEN_BYTES),
            lead_ms: 0,
        })
    }

    pub fn unread_offsets(&self) -> u64 {
        let lengths = self.unread.values().map(|it| it.end - it.start);
        lengths.map(|it| it.max(0).cast_unsigned()).sum()
    }

    /// Reads the records that may have points of this time or later.
    pub fn read_since(&mut self, since_ms: i64, summary: &mut Summary) -> anyhow::Result<()> {
        let mut margin_ms = MARGIN_MS;
        loop {
            let starts = self.starts_at(since_ms.saturating_sub(margin_ms));
            self.read_from(&starts, summary)?;
            if self.unread_offsets() == 0 || self.lead_ms <= margin_ms - MARGIN_MS / 2 {
                return Ok(());
            }
            margin_ms = self.lead_ms.saturating_add(MARGIN_MS);
        }
    }

    pub fn read_rest(&mut self, summary: &mut Summary) -> anyhow::Result<()> {
        self.read_from(&BTreeMap::new(), summary)
    }

    /// A partition that the broker cannot search by time is left out.
    fn starts_at(&self, time_ms: i64) -> BTreeMap<i32, i64> {
        let partitions = self.unread.keys().map(|&it| Partition::new(&self.name, it));
        let found = offsets::at_time(&self.client, &Vec::from_iter(partitions), time_ms, LOOKUP);
        let start = |(partition, offset): (Partition, Option<i64>)| {
            let offset = offset.unwrap_or(self.unread.get(&partition.number)?.end);
            Some((partition.number, offset - SAMPLED_OFFSETS))
        };
        found.into_iter().filter_map(start).collect()
    }

    /// Reads what is unread from these offsets on, and all of a partition that has none.
    fn read_from(
        &mut self,
        starts: &BTreeMap<i32, i64>,
        summary: &mut Summary,
    ) -> anyhow::Result<()> {
        let (mut stretches, mut assignment) = (BTreeMap::new(), TopicPartitionList::new());
        for (&partition, unread) in &mut self.unread {
            let start = (starts.get(&partition)).map_or(unread.start, |&it| it.max(unread.start));
            if start < unread.end {
                stretches.insert(partition, start..unread.end);
                assignment.add_partition_offset(&self.name, partition, Offset::Offset(start))?;
                unread.end = start;
            }
        }
        self.client.incremental_assign(&assignment)?;
        let (mut progress_at, mut error) = (Instant::now(), None);
        while !stretches.is_empty() {
            if progress_at.elapsed() > STALL {
                let cause = self.client.context().take_trouble().or(error);
                bail!(
                    "{}",
                    cause.as_deref().unwrap_or(
                        "the brokers stopped sending; check them and the network, and try again"
                    )
                );
            }
            let polled = self.client.poll(Duration::from_secs(1));
            if let Some(complaint) = self.client.context().take_damage() {
                bail!(
                    "{} has a damaged record batch, so it cannot be compared; check the broker's disk: {complaint}",
                    self.name
                );
            }
            let finished = match polled {
                Some(Ok(message)) => {
                    let Some(stretch) = stretches.get(&message.partition()) else {
                        continue;
                    };
                    progress_at = Instant::now();
                    if stretch.contains(&message.offset()) {
                        self.lead_ms = self.lead_ms.max(add(&message, &mut self.seen, summary));
                    }
                    (message.offset() + 1 >= stretch.end).then(|| message.partition())
                }
                Some(Err(KafkaError::PartitionEOF(partition))) => Some(partition),
                other => {
                    let latest = other.and_then(Result::err);
                    error = latest.map(|it| it.to_string()).or(error);
                    None
                }
            };
            if let Some(partition) = finished.filter(|it| stretches.remove(it).is_some()) {
                // Otherwise the client would go on to fetch what has been read already.
                let mut one = TopicPartitionList::new();
                one.add_partition(&self.name, partition);
                self.client.incremental_unassign(&one)?;
            }
        }
        Ok(())
    }
}

/// Adds the message's points. Returns by how many milliseconds they are ahead of the message.
fn add(message: &BorrowedMessage<'_>, seen: &mut Seen, summary: &mut Summary) -> i64 {
    let id = consumer::batch_id(message);
    let is_new = |index, record: &[u8]| {
        let sum = checksum(None, record);
        id.is_none_or(|id| seen.insert(id.stream, id.first.saturating_add(index), sum))
    };
    let header = schema_header(consumer::headers(message));
    let latest_micros = summary.add_message(header, message.payload().unwrap_or_default(), is_new);
    match message.timestamp().to_millis() {
        Some(record_ms) => latest_micros.map_or(0, |it| (it / 1000).saturating_sub(record_ms)),
        None => i64::MAX,
    }
}
