//! Reading a whole Kafka topic, as far as it reached when reading began.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{anyhow, bail};
use rdkafka::consumer::Consumer as _;
use rdkafka::error::KafkaError;
use rdkafka::{Message, Offset, TopicPartitionList};

use super::summary::Summary;
use crate::kafka_client::KafkaSettings;
use crate::kafka_client::consumer;
use sdp_formats::resends::Seen;

const LOOKUP: Duration = Duration::from_secs(10);
const STALL: Duration = Duration::from_secs(30);
/// It joins no group and commits nothing, but the client wants a name.
const READ_ONLY: &[(&str, &str)] = &[
    ("group.id", "sdp-forwarder-parity"),
    ("enable.auto.commit", "false"),
    ("enable.partition.eof", "true"),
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
    let (mut seen, mut progress_at, mut error) = (Seen::within(usize::MAX), Instant::now(), None);
    while !ends.is_empty() {
        if progress_at.elapsed() > STALL {
            let cause = client.context().take_trouble().or(error);
            bail!(
                "{}",
                cause.as_deref().unwrap_or("the brokers stopped sending")
            );
        }
        let message = match client.poll(Duration::from_secs(1)) {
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
            let is_new =
                |index| id.is_none_or(|id| seen.insert(id.stream, id.first.saturating_add(index)));
            summary.add_message(message.payload().unwrap_or_default(), is_new);
        }
        if message.offset() + 1 >= end {
            ends.remove(&message.partition());
        }
    }
    Ok(())
}
