//! One source's thread: consume, store, and only then hand over the offsets.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer as _;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{Message, Offset, TopicPartitionList};
use sdp_engine::{Attempt, Engine, Input, Refused, SourceHealth, Submit};
use sdp_formats::point::Points;
use sdp_formats::provenance::{Read, SourceId};
use sdp_formats::resends::Seen;
use sdp_kafka_client::consumer::{self, Consumer};
use tokio::runtime::Handle;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::chunk::Chunk;
use super::connect::connect_within;
use super::first_start::FirstStart;
use super::groups::Groups;
use super::history::History;
use super::identity::Identity;
use super::obstacles::{Obstacles, Positions, positions};
use crate::config::SourceConfig;
use crate::input::memory::{Budget, Claim};

const POLL: Duration = Duration::from_millis(200);
const LOOKUP: Duration = Duration::from_secs(3);
const RETRY: Duration = Duration::from_secs(2);
const PATIENCE: Duration = Duration::from_secs(1);
/// A client that has not complained for this long is asked whether all is well again.
const QUIET: Duration = Duration::from_secs(6);
const MAX_CHUNK_BYTES: usize = 1 << 20;

/// What the sources of one configuration share.
pub(super) struct Shared {
    pub engine: Arc<Engine>,
    pub queue_dir: PathBuf,
    pub groups: Groups,
    pub budget: Arc<Budget>,
    /// Each source's part of the budget: a quarter for a chunk and its copy in the queues' hands,
    /// and the rest for the client. Up to a quarter more goes to knowing resends.
    pub own_bytes: usize,
    pub leave: CancellationToken,
}

pub(super) fn run(config: &SourceConfig, shared: &Shared) {
    let Shared {
        engine,
        queue_dir,
        groups,
        budget,
        own_bytes,
        leave,
    } = shared;
    let health = engine.sources().enter(&config.name, &config.topic);
    if let Some(cause) = &config.hold {
        health.report(cause);
        return Handle::current().block_on(leave.cancelled());
    }
    let (mut history, mut first_start) = (History::default(), FirstStart::new(config, queue_dir));
    let mut obstacles = Obstacles::new(config, &health, leave);
    let feeds_only_lakes = config.lakes.len() == config.publishers.len();
    while !leave.is_cancelled() {
        let joined =
            (first_start.settle(leave)).and_then(|()| join(config, groups, own_bytes / 4 * 3));
        let read = joined.and_then(|(consumer, identity)| {
            history.note(identity.id, config);
            let mut reader = Reader {
                config,
                engine,
                groups,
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
                obstacles: &mut obstacles,
                seen: (!feeds_only_lakes).then(|| Seen::within(own_bytes / 4)),
                damage: None,
                halt: None,
                unanchored: BTreeSet::new(),
                health: &health,
                troubled_at: None,
                chunk_bytes: (own_bytes / 8).clamp(1, MAX_CHUNK_BYTES),
                surplus: budget.claim(None),
            };
            reader.recover();
            reader.read()
        });
        if let Err(cause) = read {
            health.report(&cause);
            let _ = Handle::current().block_on(async { timeout(RETRY, leave.cancelled()).await });
        }
    }
}

fn join<'a>(
    config: &'a SourceConfig,
    groups: &Groups,
    memory_bytes: usize,
) -> Result<(Consumer, Identity<'a>), String> {
    let consumer = connect_within(config, memory_bytes, LOOKUP)?;
    let identity = Identity::find(config)?;
    groups.enter(config, &identity.cluster);
    groups.refuse_rival(config)?;
    let subscribed = consumer.subscribe(&[&config.topic]);
    subscribed.map_err(|error| error.to_string())?;
    Ok((consumer, identity))
}

/// A damaged record batch that the client has met, and how far it had read by then.
struct Damage {
    complaint: String,
    positions: Positions,
}

/// One membership of the group.
struct Reader<'a, 'source> {
    config: &'a SourceConfig,
    engine: &'a Engine,
    groups: &'a Groups,
    leave: &'a CancellationToken,
    consumer: Consumer,
    /// What all its points share.
    origin: Read<'a>,
    identity: Identity<'a>,
    history: &'a mut History,
    obstacles: &'a mut Obstacles<'source>,
    /// It ends with the membership, as it may have points that were never stored. A lake needs none:
    /// it knows what it holds, and may have lost what the source has had.
    seen: Option<Seen>,
    /// Once set, no further message is taken.
    damage: Option<Damage>,
    /// Why the client has given up a partition.
    halt: Option<String>,
    /// Assigned partitions for which the group may have no offset yet.
    unanchored: BTreeSet<i32>,
    health: &'a SourceHealth,
    troubled_at: Option<Instant>,
    /// A chunk is full at this size.
    chunk_bytes: usize,
    /// For a chunk that its last message has made larger.
    surplus: Claim,
}

impl Reader<'_, '_> {
    /// Ends without an error when it is to leave, or to join anew.
    fn read(&mut self) -> Result<(), String> {
        let mut confirmed_at = Instant::now();
        while !self.leave.is_cancelled() {
            let (mut chunk, mut wait) = (Chunk::default(), POLL);
            while chunk.bytes() < self.chunk_bytes && self.poll(&mut chunk, wait)? {
                wait = Duration::ZERO;
            }
            self.groups.refuse_rival(self.config)?;
            let mut is_reachable = false;
            if !chunk.offsets.is_empty() || confirmed_at.elapsed() > QUIET {
                confirmed_at = Instant::now();
                // With nothing read, brokers that are down are no reason to leave the group.
                match self.identity.is_unchanged() {
                    Ok(false) => return Ok(()),
                    Err(cause) if !chunk.offsets.is_empty() => return Err(cause),
                    answer => is_reachable = answer.is_ok(),
                }
            }
            let assigned = self.consumer.context().take_assigned();
            self.unanchored.extend(&assigned);
            if !assigned.is_empty() || (is_reachable && self.obstacles.is_review_due()) {
                self.anchor();
            }
            if !chunk.offsets.is_empty() {
                self.store(chunk)?;
            } else if self.troubled_at.is_some_and(|at| at.elapsed() > QUIET) {
                self.troubled_at = Some(Instant::now());
                if consumer::partitions(&self.consumer, &self.config.topic, LOOKUP).is_ok() {
                    self.recover();
                }
            }
            let (reading, asking) = (&self.consumer, &self.identity.client);
            self.obstacles.report_resets(reading, asking);
            // When it is to leave, the chunk may not have been stored, and nothing may be passed.
            if self.leave.is_cancelled() {
                break;
            }
            if let Some(damage) = self.damage.take() {
                return self.pass(damage);
            }
            if is_reachable && self.obstacles.is_review_due() {
                if self.obstacles.review(reading, asking) {
                    return Ok(());
                }
                if self.troubled_at.is_none() {
                    self.recover();
                }
            }
        }
        Ok(())
    }

    /// If the broker does not answer, the next review tries again.
    fn anchor(&mut self) {
        let partitions = Vec::from_iter(self.unanchored.iter().copied());
        let (reading, asking) = (&self.consumer, &self.identity.client);
        if let Ok(anchored) = self.obstacles.anchor(&partitions, reading, asking) {
            self.history.partitions_read.extend(anchored.into_keys());
            self.unanchored.clear();
        }
    }

    /// Whatever comes of it, the client cannot be used again.
    fn pass(&mut self, damage: Damage) -> Result<(), String> {
        let (reading, asking) = (&self.consumer, &self.identity.client);
        match self
            .obstacles
            .pass_damage(damage.positions, reading, asking)?
        {
            true => Ok(()),
            false => Err(format!(
                "a record batch came damaged, and is fetched again: {}; if this lasts, check the \
                 network and the broker's disk",
                damage.complaint
            )),
        }
    }

    /// Whether a message came.
    fn poll(&mut self, chunk: &mut Chunk, wait: Duration) -> Result<bool, String> {
        let error = match self.consumer.poll(wait) {
            Some(Ok(_)) if self.damage.is_some() => return Ok(false),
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
                chunk.add(&message, self.origin, self.seen.as_mut());
                return Ok(true);
            }
            Some(Err(fatal @ KafkaError::MessageConsumptionFatal(_))) => {
                return Err(fatal.to_string());
            }
            Some(Err(KafkaError::MessageConsumption(Code::AutoOffsetReset))) => {
                let halt = format!(
                    "the group has no valid offset for a partition of {}, and auto.offset.reset \
                     is `error`; set the group's offsets, or set it to `earliest`",
                    self.config.topic
                );
                self.halt = Some(halt.clone());
                Some(halt)
            }
            Some(Err(error)) => Some(error.to_string()),
            None => None,
        };
        if let (Some(complaint), None) = (self.consumer.context().take_damage(), &self.damage) {
            self.damage = Some(Damage {
                complaint,
                positions: positions(&self.consumer)?,
            });
        }
        if let Some(cause) = self.consumer.context().take_trouble().or(error) {
            self.health.report(&cause);
            self.troubled_at = Some(Instant::now());
        }
        Ok(false)
    }

    /// That some partitions are read says nothing of one that is stuck.
    fn recover(&mut self) {
        self.troubled_at = None;
        match self.halt.as_deref().or(self.obstacles.stall()) {
            Some(cause) => self.health.report(cause),
            None => self.health.clear(),
        }
    }

    fn store(&mut self, mut chunk: Chunk) -> Result<(), String> {
        let mut paused = BTreeSet::new();
        let mut attempts = Attempts::default();
        while let Err(refused) = self.submit(&chunk, &attempts) {
            if self.leave.is_cancelled() {
                return Ok(());
            }
            self.health.report(&format!("paused: {refused}"));
            // Polling keeps our place in the group, and a rebalance can bring unpaused partitions.
            let assigned = self.consumer.assignment().map_err(|it| it.to_string())?;
            paused.extend(assigned.elements().iter().map(|it| it.partition()));
            (self.consumer.pause(&assigned)).map_err(|error| error.to_string())?;
            if self.poll(&mut chunk, POLL)? {
                attempts = Attempts::default();
                if !self.identity.is_unchanged()? {
                    return Err("the topic was deleted and made again".into());
                }
            }
        }
        let (topic, points) = (&self.config.topic, chunk.points.len() as u64);
        for (partition, offset) in chunk.offsets {
            // This fails if the partition has gone to another member, who reads it again.
            let _ = self.consumer.store_offset(topic, partition, offset);
            self.unanchored.remove(&partition);
        }
        self.engine.inputs().accepted(Input::Source, points);
        self.health.count(points, chunk.resent.len() as u64);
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

    fn submit(&mut self, chunk: &Chunk, attempts: &Attempts) -> Result<(), String> {
        Handle::current().block_on(self.engine.ask_registries(&chunk.points))?;
        Handle::current().block_on(self.engine.ask_registries(&chunk.resent))?;
        let surplus = chunk.bytes().saturating_sub(self.chunk_bytes);
        make_room(&mut self.surplus, surplus);
        let outcome = (self.submit_copy(&chunk.points, &self.config.publishers, &attempts.points))
            .and_then(|()| self.submit_copy(&chunk.resent, &self.config.lakes, &attempts.resent));
        // Even after a refusal: a pause can last for hours, and others must have their turn.
        self.surplus.shrink_to(0);
        outcome.map_err(|refused| refused.to_string())
    }

    fn submit_copy(
        &self,
        points: &Points,
        publishers: &[String],
        attempt: &Attempt,
    ) -> Result<(), Refused> {
        if points.is_empty() || publishers.is_empty() {
            return Ok(());
        }
        // A reload that took one of the publishers away is about to restart this source.
        let route = self.engine.route_to_all_of(publishers);
        let route = route.ok_or(Refused::Stopping)?;
        let options = Submit {
            patience: PATIENCE,
            await_broker: false,
            can_wait: true,
            origin: &format!("topic {}", self.config.topic),
            attempt: Some(attempt),
        };
        Handle::current().block_on(async {
            let pending = self.engine.submit(&route, points.clone(), options);
            pending.await?.synced().await.map(drop)
        })
    }
}

/// One for each part of a chunk, so that a retry adds nothing to the queues that have that part.
#[derive(Default)]
struct Attempts {
    points: Attempt,
    resent: Attempt,
}

/// Points are held twice: first beside their inflated message, then beside their copy.
fn make_room(claim: &mut Claim, point_bytes: usize) {
    if 2 * point_bytes > claim.bytes() {
        Handle::current().block_on(claim.grow_toward(2 * point_bytes));
    }
}
