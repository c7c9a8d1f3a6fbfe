//! `auto.offset.reset: latest`, which applies once: when the group has no offset in the topic.
//!
//! Then every partition's end is committed, before anything is read. From there on a partition
//! without an offset is one that was added, so it is read from its start.

use std::time::{Duration, Instant};

use rdkafka::consumer::{CommitMode, Consumer as _};
use rdkafka::error::KafkaResult;
use rdkafka::types::RDKafkaRespErr::RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART as UNKNOWN_TOPIC;
use rdkafka::{Offset, TopicPartitionList};
use tokio_util::sync::CancellationToken;
use tracing::info;

use super::probe::SMALL_FETCHES;
use crate::config::SourceConfig;
use crate::kafka_client::consumer::{self, Consumer, Offsets};

const LOOKUP: Duration = Duration::from_secs(3);
const POLL: Duration = Duration::from_millis(200);
/// A rebalance may wait for a dead member's session to run out.
const JOIN_PATIENCE: Duration = Duration::from_secs(60);

pub(super) fn starts_at_newest(config: &SourceConfig) -> bool {
    let given = config.consumer.get("auto.offset.reset").unwrap_or_default();
    (["latest", "largest", "end"].iter()).any(|word| given.eq_ignore_ascii_case(word))
}

#[derive(Default)]
pub(super) struct FirstStart {
    /// The partitions' ends when the source first saw the topic, so that a retry does not move them.
    /// Empty once they are of no more use, or if there was no topic: all that comes then is new.
    ends: Option<Offsets>,
}

impl FirstStart {
    /// Once this has succeeded, the source may read with `earliest`.
    pub fn settle(
        &mut self,
        config: &SourceConfig,
        leave: &CancellationToken,
    ) -> Result<(), String> {
        if !starts_at_newest(config) {
            return Ok(());
        }
        let client = consumer::create(&config.consumer, SMALL_FETCHES)?;
        let partitions =
            consumer::partitions(&client, &config.topic, LOOKUP).inspect_err(|_| {
                if is_missing(&client, &config.topic) {
                    self.ends = Some(Offsets::new());
                }
            })?;
        let all = (&*config.topic, &*partitions);
        // The ends come first, as finding the group can take seconds. Only a first start needs them.
        let ends = (self.ends.clone())
            .map_or_else(|| consumer::edges(&client, all, Offset::End, LOOKUP), Ok);
        self.ends = ends.clone().ok();
        if consumer::committed(&client, all, LOOKUP)?.is_empty() {
            let mut starts = consumer::edges(&client, all, Offset::Beginning, LOOKUP)?;
            starts.extend(ends?);
            commit_first(&client, all, &starts, leave)?;
            info!(
                source = config.name,
                "its group is new to {}, and starts at the newest messages", config.topic
            );
        }
        self.ends = Some(Offsets::new());
        Ok(())
    }
}

fn is_missing(client: &Consumer, topic: &str) -> bool {
    (client.fetch_metadata(Some(topic), LOOKUP)).is_ok_and(|all| {
        all.topics()
            .iter()
            .any(|it| it.error() == Some(UNKNOWN_TOPIC))
    })
}

/// Commits `starts`, unless another forwarder commits its own first.
fn commit_first(
    client: &Consumer,
    all @ (topic, _): (&str, &[i32]),
    starts: &Offsets,
    leave: &CancellationToken,
) -> Result<(), String> {
    let commit = || -> KafkaResult<()> {
        let mut list = TopicPartitionList::new();
        for (&partition, &offset) in starts {
            list.add_partition_offset(topic, partition, Offset::Offset(offset))?;
        }
        client.commit(&list, CommitMode::Sync)
    };
    if commit().is_ok() {
        return Ok(());
    }
    // A group that has members, such as the sources of other topics, takes offsets only from them.
    (client.subscribe(&[topic])).map_err(|error| error.to_string())?;
    let deadline = Instant::now() + JOIN_PATIENCE;
    loop {
        // No offset is stored for a message that this returns, so none is lost.
        let _ = client.poll(POLL);
        if !consumer::committed(client, all, LOOKUP)?.is_empty() {
            return Ok(());
        }
        match commit() {
            Err(error) if leave.is_cancelled() || Instant::now() > deadline => {
                return Err(format!(
                    "cannot commit where its new group starts in {topic}: {error}; give this user \
                     access to the group"
                ));
            }
            Err(_) => {}
            Ok(()) => return Ok(()),
        }
    }
}
