//! Reading a whole Kafka topic, as far as it reached when reading began.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{anyhow, bail};
use rdkafka::consumer::Consumer as _;
use rdkafka::error::KafkaError;
use rdkafka::{Message, Offset, TopicPartitionList};
use sdp_formats::confluent::schema_header;
use sdp_formats::resends::{Seen, checksum};
use sdp_kafka_client::KafkaSettings;
use sdp_kafka_client::consumer;

use super::summary::Summary;

const LOOKUP: Duration = Duration::from_secs(10);
const STALL: Duration = Duration::from_secs(30);
/// Enough to know the resends among 40 million points. One that is missed shows as a row too many.
const SEEN_BYTES: usize = 256 << 20;
/// It joins no group and commits nothing, but the client wants a name.
const READ_ONLY: &[(&str, &str)] = &[
    ("group.id", "sdp-forwarder-parity"),
    ("enable.auto.commit", "false"),
    ("enable.partition.eof", "true"),
    // If retention overtakes it, it must not jump to the end.
    ("auto.offset.reset", "earliest"),
    ("fetch.queue.backoff.ms", "10"),
];

pub(super) fn read(
    settings: &KafkaSettings,
    topic: &str,
    summary: &mut Summary,
) -> anyhow::Result<()> {
    let client = consumer::create(settings, READ_ONLY).map_err(|cause| anyhow!(cause))?;
    let partitions = consumer::partitions(&client, topic, LOOKUP).map_err(|it| anyhow!(it))?;
    let (mut ends, mut assignment) = (BTreeMap::new(), TopicPartitionList::new());
    for partition in partitions {
        let (start, end) = client.fetch_watermarks(topic, partition, LOOKUP)?;
        if start < end {
            ends.insert(partition, end);
            assignment.add_partition_offset(topic, partition, Offset::Beginning)?;
        }
    }
    client.assign(&assignment)?;
    let (mut seen, mut progress_at, mut error) = (Seen::within(SEEN_BYTES), Instant::now(), None);
    while !ends.is_empty() {
        if progress_at.elapsed() > STALL {
            let cause = client.context().take_trouble().or(error);
            bail!(
                "{}",
                cause.as_deref().unwrap_or("the brokers stopped sending")
            );
        }
        let polled = client.poll(Duration::from_secs(1));
        if let Some(complaint) = client.context().take_damage() {
            bail!(
                "{topic} has a damaged record batch, so it cannot be compared; check the broker's disk: {complaint}"
            );
        }
        let message = match polled {
            Some(Ok(message)) => message,
            Some(Err(KafkaError::PartitionEOF(partition))) => {
                ends.remove(&partition);
                continue;
            }
            other => {
                error = other
                    .and_then(Result::err)
                    .map(|it| it.to_string())
                    .or(error);
                continue;
            }
        };
        let Some(&end) = ends.get(&message.partition()) else {
            continue;
        };
        progress_at = Instant::now();
        if message.offset() < end {
            let id = consumer::batch_id(&message);
            let is_new = |index, record: &[u8]| {
                let sum = checksum(None, record);
                id.is_none_or(|id| seen.insert(id.stream, id.first.saturating_add(index), sum))
            };
            let header = schema_header(consumer::headers(&message));
            summary.add_message(header, message.payload().unwrap_or_default(), is_new);
        }
        if message.offset() + 1 >= end {
            ends.remove(&message.partition());
        }
    }
    Ok(())
}
