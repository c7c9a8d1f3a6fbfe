//! `auto.offset.reset: latest`, which applies once: at the group's first start in the topic.
//!
//! Then every partition's end is committed, before anything is read. From there on a partition
//! without an offset is one that was added, so it is read from its start.
//!
//! Kafka forgets a group's offsets when they expire or the topic is deleted. A file in the queue
//! folder tells that from a first start, and keeps the ends through a crash before their commit.

use std::path::Path;
use std::time::{Duration, Instant};

use rdkafka::consumer::{CommitMode, Consumer as _};
use rdkafka::error::KafkaResult;
use rdkafka::types::RDKafkaRespErr::RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART as UNKNOWN_TOPIC;
use rdkafka::{Offset, TopicPartitionList};
use sdp_formats::hash::fnv1a_64;
use sdp_kafka_client::consumer::{self, Consumer, Offsets};
use sdp_storage::OsDisk;
use sdp_storage::state_file::{StateFile, kinds};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::probe::SMALL_FETCHES;
use crate::config::SourceConfig;

const LOOKUP: Duration = Duration::from_secs(3);
const POLL: Duration = Duration::from_millis(200);
/// A rebalance may wait for a dead member's session to run out.
const JOIN_PATIENCE: Duration = Duration::from_secs(60);

pub(super) fn starts_at_newest(config: &SourceConfig) -> bool {
    let given = config.consumer.get("auto.offset.reset").unwrap_or_default();
    (["latest", "largest", "end"].iter()).any(|word| given.eq_ignore_ascii_case(word))
}

pub(super) struct FirstStart<'a> {
    config: &'a SourceConfig,
    queue_dir: &'a Path,
    /// The partitions' ends when the source first saw the topic, so that a retry does not move them.
    /// Empty once they are of no more use, or if there was no topic: all that comes then is new.
    ends: Option<Offsets>,
}

impl<'a> FirstStart<'a> {
    pub fn new(config: &'a SourceConfig, queue_dir: &'a Path) -> Self {
        Self {
            config,
            queue_dir,
            ends: None,
        }
    }

    /// Once this has succeeded, the source may read with `earliest`.
    pub fn settle(&mut self, leave: &CancellationToken) -> Result<(), String> {
        let config = self.config;
        if !starts_at_newest(config) {
            return Ok(());
        }
        let client = consumer::create(&config.consumer, SMALL_FETCHES)?;
        let partitions =
            consumer::partitions(&client, &config.topic, LOOKUP).inspect_err(|_| {
                if is_missing(&client, &config.topic) {
                    self.remember(Offsets::new(), &self.file(&client));
                }
            })?;
        let (all, file) = ((&*config.topic, &*partitions), self.file(&client));
        self.ends = self.ends.take().or_else(|| load(&file));
        // The ends come first, as finding the group can take seconds. Only a first start needs them.
        let ends = (self.ends.clone())
            .map_or_else(|| consumer::edges(&client, all, Offset::End, LOOKUP), Ok);
        if let Ok(ends) = &ends {
            self.remember(ends.clone(), &file);
        }
        if consumer::committed(&client, all, LOOKUP)?.is_empty() {
            let (mut starts, ends) = (
                consumer::edges(&client, all, Offset::Beginning, LOOKUP)?,
                ends?,
            );
            let place = match ends.is_empty() {
                true => "the oldest messages, as all came after its first start",
                false => "the newest messages",
            };
            starts.extend(ends);
            commit_first(&client, all, &starts, leave)?;
            info!(
                source = config.name,
                "its group has no offset in {}, and starts at {place}", config.topic
            );
        }
        self.remember(Offsets::new(), &file);
        Ok(())
    }

    /// There is one for each cluster, group and topic, whatever the source is called.
    fn file(&self, client: &Consumer) -> StateFile {
        let cluster = client.client().fetch_cluster_id(LOOKUP).unwrap_or_default();
        let group = self.config.consumer.get("group.id").unwrap_or_default();
        let hash = fnv1a_64(format!("{cluster}\n{group}\n{}", self.config.topic).as_bytes());
        StateFile::with_id(
            &kinds::SOURCE_START,
            self.queue_dir,
            &format!("{hash:016x}"),
        )
    }

    /// A disk that fails stops no source: the group's offsets are then all there is to go by.
    fn remember(&mut self, ends: Offsets, file: &StateFile) {
        if self.ends.as_ref() != Some(&ends)
            && let Err(error) = file.write(&OsDisk, &ends)
        {
            warn!(
                source = self.config.name,
                "cannot note that its group has started: {error}"
            );
        }
        self.ends = Some(ends);
    }
}

/// A file that cannot be read still proves a start, and from the oldest messages none is lost.
fn load(file: &StateFile) -> Option<Offsets> {
    file.read(&OsDisk).unwrap_or_else(|unusable| {
        warn!("{unusable}");
        if unusable.unless_damaged().is_ok() {
            // If it stays damaged, it is only reported again.
            let _ = file.write(&OsDisk, &Offsets::new());
        }
        Some(Offsets::new())
    })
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
