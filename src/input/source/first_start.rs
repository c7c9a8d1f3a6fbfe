//! `auto.offset.reset: latest`, which applies once: at the group's first start in its topics.
//!
//! Then every partition's end is committed, before anything is read. From there on a partition
//! without an offset is one that was added, or is of a new topic, so it is read from its start.
//!
//! Kafka forgets a group's offsets when they expire or the topic is deleted. A file in the queue
//! folder tells that from a first start, and keeps the ends through a crash before their commit.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};

use rdkafka::Offset;
use rdkafka::consumer::Consumer as _;
use sdp_formats::hash::fnv1a_64;
use sdp_kafka_client::consumer::{self, Consumer};
use sdp_kafka_client::offsets::{self, Commit, Commits};
use sdp_kafka_client::partition::{Offsets, Partition};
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

    /// Once this has succeeded, the source may read with `earliest`. `topics` are those that it has
    /// now, with their partitions.
    pub fn settle(
        &mut self,
        topics: &BTreeMap<String, Vec<i32>>,
        cluster: &str,
        leave: &CancellationToken,
    ) -> Result<(), String> {
        let (config, file) = (self.config, self.file(cluster));
        if !starts_at_newest(config) {
            return Ok(());
        }
        if topics.is_empty() {
            self.remember(Offsets::new(), &file);
            return Ok(());
        }
        let mut all = Vec::new();
        for (topic, numbers) in topics {
            all.extend(numbers.iter().map(|&number| Partition::new(topic, number)));
        }
        let client = consumer::create(&config.consumer, SMALL_FETCHES)?;
        self.ends = self.ends.take().or_else(|| load(&file, &config.topic));
        // The ends come first, as finding the group can take seconds. Only a first start needs them.
        let ends = (self.ends.clone()).map_or_else(|| edges(&client, &all, Offset::End), Ok);
        if let Ok(ends) = &ends {
            self.remember(ends.clone(), &file);
        }
        if offsets::committed(&client, &all, LOOKUP)?.is_empty() {
            let (mut starts, ends) = (edges(&client, &all, Offset::Beginning)?, ends?);
            let place = match ends.is_empty() {
                true => {
                    "the oldest messages, because all of them arrived after the source first \
                     started"
                }
                false => "the newest messages",
            };
            for (partition, start) in &mut starts {
                *start = ends.get(partition).copied().unwrap_or(*start);
            }
            commit_first(&client, &starts, config, leave)?;
            info!(
                source = config.name,
                "the consumer group has no offset in {}, so the source starts at {place}",
                config.topic
            );
        }
        self.remember(Offsets::new(), &file);
        Ok(())
    }

    /// There is one for each cluster, group and topic or pattern, whatever the source is called.
    fn file(&self, cluster: &str) -> StateFile {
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
            && let Err(error) = file.write(&OsDisk, &saved_form(&ends, &self.config.topic))
        {
            warn!(
                source = self.config.name,
                "cannot save the source's starting offsets to disk: {error}"
            );
        }
        self.ends = Some(ends);
    }
}

/// A partition is saved as its number in the source's `own` topic, and otherwise as `TOPIC/NUMBER`.
fn saved_form(ends: &Offsets, own: &str) -> BTreeMap<String, i64> {
    let name = |Partition { topic, number }: &Partition| match topic == own {
        true => number.to_string(),
        false => format!("{topic}/{number}"),
    };
    ends.iter().map(|(it, &end)| (name(it), end)).collect()
}

/// A file that cannot be read still proves a start, and from the oldest messages none is lost.
fn load(file: &StateFile, own: &str) -> Option<Offsets> {
    let saved: BTreeMap<String, i64> = file.read(&OsDisk).unwrap_or_else(|unusable| {
        warn!("{unusable}");
        if unusable.unless_damaged().is_ok() {
            // If it stays damaged, it is only reported again.
            let _ = file.write(&OsDisk, &saved_form(&Offsets::new(), own));
        }
        Some(BTreeMap::new())
    })?;
    let ends = saved.into_iter().filter_map(|(name, end)| {
        let (topic, number) = name.rsplit_once('/').unwrap_or((own, &name));
        Some((Partition::new(topic, number.parse().ok()?), end))
    });
    Some(ends.collect())
}

/// Those of every one of the partitions.
fn edges(client: &Consumer, partitions: &[Partition], edge: Offset) -> Result<Offsets, String> {
    let found = offsets::edges(client, partitions, edge, LOOKUP)?;
    match partitions.iter().find(|it| !found.contains_key(it)) {
        Some(it) => Err(format!(
            "cannot look up the offsets of {it}; see the broker's log"
        )),
        None => Ok(found),
    }
}

/// Commits `starts`, unless another forwarder commits its own first.
fn commit_first(
    client: &Consumer,
    starts: &Offsets,
    config: &SourceConfig,
    leave: &CancellationToken,
) -> Result<(), String> {
    let commit = |&offset| Commit {
        offset,
        metadata: String::new(),
    };
    let commits = Commits::from_iter(starts.keys().cloned().zip(starts.values().map(commit)));
    // One topic that this user may not read must not keep the others from their start.
    let failure = || {
        let failures = offsets::commit(client, &commits, LOOKUP);
        let is_whole = failures.len() == commits.len();
        failures.into_values().next().filter(|_| is_whole)
    };
    if failure().is_none() {
        return Ok(());
    }
    // A group that has members, such as the sources of other topics, takes offsets only from them.
    let mut topics = Vec::from_iter(starts.keys().map(|it| &*it.topic));
    topics.dedup();
    (client.subscribe(&topics)).map_err(|error| error.to_string())?;
    let deadline = Instant::now() + JOIN_PATIENCE;
    loop {
        // No offset is stored for a message that this returns, so none is lost.
        let _ = client.poll(POLL);
        if !offsets::committed(client, starts.keys(), LOOKUP)?.is_empty() {
            return Ok(());
        }
        match failure() {
            Some(code) if leave.is_cancelled() || Instant::now() > deadline => {
                return Err(format!(
                    "cannot commit the starting offsets of the new consumer group in {}: {code}; \
                     give this user access to the group",
                    config.topic
                ));
            }
            Some(_) => {}
            None => return Ok(()),
        }
    }
}
