//! One source's thread: consume, store, and only then hand over the offsets.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer as _;
use rdkafka::error::KafkaError;
use rdkafka::{Message, Offset, TopicPartitionList};
use sdp_formats::provenance::{Read, SourceId, TopicId};
use sdp_formats::resends::Seen;
use tokio::runtime::Handle;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tracing::warn;

use super::chunk::Chunk;
use super::connect::connect_within;
use super::identity::Identity;
use crate::config::SourceConfig;
use crate::input::memory::{Budget, Claim};
use crate::kafka_client::consumer::{self, Consumer};
use sdp_engine::{Engine, Input, Refused, SourceHealth, Submit};

const POLL: Duration = Duration::from_millis(200);
const LOOKUP: Duration = Duration::from_secs(3);
const RETRY: Duration = Duration::from_secs(2);
const PATIENCE: Duration = Duration::from_secs(1);
/// A client that has not complained for this long is asked whether all is well again.
const QUIET: Duration = Duration::from_secs(6);
const MAX_CHUNK_BYTES: usize = 1 << 20;
/// About a megabyte.
const MAX_RUNS_SEEN: usize = 20_000;

/// What a source knows of its topic beyond one membership of the group.
#[derive(Default)]
struct History {
    id: Option<TopicId>,
    partitions_read: BTreeSet<i32>,
    /// Those that were read of an earlier topic of the name. Their offsets may have been committed
    /// to this one, so they are read from the start.
    to_rewind: BTreeSet<i32>,
}

impl History {
    fn note(&mut self, id: TopicId, config: &SourceConfig) {
        let (source, topic) = (&config.name, &config.topic);
        match self.id.replace(id) {
            None if id == TopicId::UNKNOWN => warn!(
                source,
                "the brokers give {topic} no id, so a lake cannot tell a point that is read again from a new one"
            ),
            Some(earlier) if earlier != id => {
                warn!(
                    source,
                    "the topic {topic} was deleted and made again; reading the new one"
                );
                self.to_rewind.append(&mut self.partitions_read);
            }
            _ => {}
        }
    }
}

/// `own_bytes` of the budget are this source's: a quarter for a chunk and its copy in the queues'
/// hands, and the rest for the client.
pub(super) fn run(
    config: &SourceConfig,
    engine: &Engine,
    budget: &Arc<Budget>,
    own_bytes: usize,
    leave: &CancellationToken,
) {
    let health = engine.sources().enter(&config.name, &config.topic);
    let mut history = History::default();
    while !leave.is_cancelled() {
        let read = join(config, own_bytes / 4 * 3).and_then(|(consumer, identity)| {
            health.clear();
            history.note(identity.id, config);
            let mut reader = Reader {
                config,
                engine,
                leave,
                consumer,
                origin: Read {
                    source: SourceId::of(&config.name),
                    topic: &config.topic,
                    topic_id: identity.id,
                    ..Read::default()
                },
                identity,
                history: &mut history,
                seen: Seen::within(MAX_RUNS_SEEN),
                health: &health,
                troubled_at: None,
                chunk_bytes: (own_bytes / 8).clamp(1, MAX_CHUNK_BYTES),
                surplus: budget.claim(None),
            };
            reader.read()
        });
        if let Err(cause) = read {
            health.report(&cause);
            let _ = Handle::current().block_on(async { timeout(RETRY, leave.cancelled()).await });
        }
    }
}

fn join(config: &SourceConfig, memory_bytes: usize) -> Result<(Consumer, Identity<'_>), String> {
    let consumer = connect_within(config, memory_bytes, LOOKUP)?;
    let identity = Identity::find(config)?;
    let subscribed = consumer.subscribe(&[&config.topic]);
    subscribed.map_err(|error| error.to_string())?;
    Ok((consumer, identity))
}

struct Reader<'a> {
    config: &'a SourceConfig,
    engine: &'a Engine,
    leave: &'a CancellationToken,
    consumer: Consumer,
    /// What all its points share.
    origin: Read<'a>,
    identity: Identity<'a>,
    history: &'a mut History,
    seen: Seen,
    health: &'a SourceHealth,
    troubled_at: Option<Instant>,
    /// A chunk is full at this size.
    chunk_bytes: usize,
    /// For a chunk that its last message has made larger.
    surplus: Claim,
}

impl Reader<'_> {
    /// Ends without an error when it is to leave, or to join anew.
    fn read(&mut self) -> Result<(), String> {
        let mut confirmed_at = Instant::now();
        while !self.leave.is_cancelled() {
            let (mut chunk, mut wait) = (Chunk::default(), POLL);
            while chunk.bytes() < self.chunk_bytes && self.poll(&mut chunk, wait)? {
                wait = Duration::ZERO;
            }
            if !chunk.offsets.is_empty() || confirmed_at.elapsed() > QUIET {
                confirmed_at = Instant::now();
                // With nothing read, brokers that are down are no reason to leave the group.
                match self.identity.is_unchanged() {
                    Ok(false) => return Ok(()),
                    Err(cause) if !chunk.offsets.is_empty() => return Err(cause),
                    _ => {}
                }
            }
            self.report_resets();
            if !chunk.offsets.is_empty() {
                self.store(chunk)?;
            } else if self.troubled_at.is_some_and(|at| at.elapsed() > QUIET) {
                self.troubled_at = Some(Instant::now());
                if consumer::partitions(&self.consumer, &self.config.topic, LOOKUP).is_ok() {
                    self.recover();
                }
            }
        }
        Ok(())
    }

    /// Whether a message came.
    fn poll(&mut self, chunk: &mut Chunk, wait: Duration) -> Result<bool, String> {
        let error = match self.consumer.poll(wait) {
            Some(Ok(message)) => {
                let (topic, partition) = (&*self.config.topic, message.partition());
                self.history.partitions_read.insert(partition);
                if self.history.to_rewind.contains(&partition) {
                    let sought = self
                        .consumer
                        .seek(topic, partition, Offset::Beginning, LOOKUP);
                    sought.map_err(|error| error.to_string())?;
                    self.history.to_rewind.remove(&partition);
                    return Ok(true);
                }
                let bytes = chunk.bytes() + Chunk::bytes_of(&message);
                make_room(&mut self.surplus, bytes.saturating_sub(self.chunk_bytes));
                chunk.add(&message, self.origin, &mut self.seen);
                return Ok(true);
            }
            Some(Err(fatal @ KafkaError::MessageConsumptionFatal(_))) => {
                return Err(fatal.to_string());
            }
            Some(Err(error)) => Some(error.to_string()),
            None => None,
        };
        if let Some(cause) = self.consumer.context().take_trouble().or(error) {
            self.health.report(&cause);
            self.troubled_at = Some(Instant::now());
        }
        Ok(false)
    }

    fn report_resets(&self) {
        let (source, topic) = (&self.config.name, &self.config.topic);
        let goes_to_end = matches!(
            self.config.consumer.get("auto.offset.reset"),
            Some("latest" | "largest" | "end")
        );
        for (partition, offset) in self.consumer.context().take_resets() {
            match self.identity.watermarks(partition) {
                Some((first, end)) if offset < first => {
                    let last = if goes_to_end { end } else { first } - 1;
                    let cause = format!(
                        "offsets {offset} to {last} of {topic}, partition {partition}, are skipped: retention deleted records before they were read; raise the topic's retention"
                    );
                    self.health
                        .count_skipped((last + 1 - offset).cast_unsigned(), &cause);
                }
                _ => warn!(
                    source,
                    "{topic}, partition {partition}, no longer has offset {offset}; reading goes on as auto.offset.reset says"
                ),
            }
        }
    }

    fn recover(&mut self) {
        self.troubled_at = None;
        self.health.clear();
    }

    fn store(&mut self, mut chunk: Chunk) -> Result<(), String> {
        let mut paused = BTreeSet::new();
        let mut lacking = self.config.publishers.clone();
        while let Err(refused) = self.submit(&chunk, &mut lacking) {
            if self.leave.is_cancelled() {
                return Ok(());
            }
            self.health.report(&format!("paused: {refused}"));
            // Polling keeps our place in the group, and a rebalance can bring unpaused partitions.
            let assigned = self.consumer.assignment().map_err(|it| it.to_string())?;
            paused.extend(assigned.elements().iter().map(|it| it.partition()));
            (self.consumer.pause(&assigned)).map_err(|error| error.to_string())?;
            if self.poll(&mut chunk, POLL)? {
                lacking.clone_from(&self.config.publishers);
                if !self.identity.is_unchanged()? {
                    return Err("the topic was deleted and made again".into());
                }
            }
        }
        let (topic, points) = (&self.config.topic, chunk.points.len() as u64);
        for (partition, offset) in chunk.offsets {
            // This fails if the partition has gone to another member, who reads it again.
            let _ = self.consumer.store_offset(topic, partition, offset);
        }
        self.engine.inputs().accepted(Input::Source, points);
        self.health.count(points, chunk.resent);
        self.recover();
        if paused.is_empty() {
            return Ok(());
        }
        let mut partitions = TopicPartitionList::new();
        for partition in paused {
            partitions.add_partition(topic, partition);
        }
        (self.consumer.resume(&partitions)).map_err(|error| error.to_string())
    }

    /// Takes the publishers that store it off `lacking`, so that a retry does not flood them.
    fn submit(&mut self, chunk: &Chunk, lacking: &mut Vec<String>) -> Result<(), String> {
        Handle::current().block_on(self.engine.ask_registries(&chunk.points))?;
        let surplus = chunk.bytes().saturating_sub(self.chunk_bytes);
        make_room(&mut self.surplus, surplus);
        let outcome = self.submit_copy(chunk, lacking);
        // Even after a refusal: a pause can last for hours, and others must have their turn.
        self.surplus.shrink_to(0);
        outcome.map_err(|refused| refused.to_string())
    }

    fn submit_copy(&self, chunk: &Chunk, lacking: &mut Vec<String>) -> Result<(), Refused> {
        // A reload that took one of the publishers away is about to restart this source.
        let route = self.engine.route_to_all_of(lacking);
        let route = route.ok_or(Refused::Stopping)?;
        let options = Submit {
            patience: PATIENCE,
            await_broker: false,
            can_wait: false,
            origin: &format!("topic {}", self.config.topic),
        };
        Handle::current().block_on(async {
            let pending = self.engine.submit(&route, chunk.points.clone(), options);
            let outcomes = pending.await?.synced_each().await;
            let stored = route.names().zip(&outcomes).filter(|(_, it)| it.is_ok());
            stored.for_each(|(name, _)| lacking.retain(|other| other != name));
            outcomes.into_iter().collect()
        })
    }
}

/// Points are held twice: first beside their inflated message, then beside their copy.
fn make_room(claim: &mut Claim, point_bytes: usize) {
    if 2 * point_bytes > claim.bytes() {
        Handle::current().block_on(claim.grow_toward(2 * point_bytes));
    }
}
