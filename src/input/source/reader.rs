//! One source's thread: consume, store, and only then hand over the offsets.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::TopicPartitionList;
use rdkafka::consumer::Consumer as _;
use rdkafka::error::KafkaError;
use tokio::runtime::Handle;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::chunk::Chunk;
use super::connect::connect_within;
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
    while !leave.is_cancelled() {
        let read = join(config, own_bytes / 4 * 3).and_then(|consumer| {
            health.clear();
            let mut reader = Reader {
                config,
                engine,
                leave,
                consumer,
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

fn join(config: &SourceConfig, memory_bytes: usize) -> Result<Consumer, String> {
    let consumer = connect_within(config, memory_bytes, LOOKUP)?;
    let subscribed = consumer.subscribe(&[&config.topic]);
    subscribed.map_err(|error| error.to_string())?;
    Ok(consumer)
}

struct Reader<'a> {
    config: &'a SourceConfig,
    engine: &'a Engine,
    leave: &'a CancellationToken,
    consumer: Consumer,
    health: &'a SourceHealth,
    troubled_at: Option<Instant>,
    /// A chunk is full at this size.
    chunk_bytes: usize,
    /// For a chunk that its last message has made larger.
    surplus: Claim,
}

impl Reader<'_> {
    fn read(&mut self) -> Result<(), String> {
        while !self.leave.is_cancelled() {
            let (mut chunk, mut wait) = (Chunk::default(), POLL);
            while chunk.bytes() < self.chunk_bytes && self.poll(&mut chunk, wait)? {
                wait = Duration::ZERO;
            }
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
                let bytes = chunk.bytes() + Chunk::bytes_of(&message);
                make_room(&mut self.surplus, bytes.saturating_sub(self.chunk_bytes));
                chunk.add(&message);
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
            }
        }
        let (topic, points) = (&self.config.topic, chunk.points.len() as u64);
        for (partition, offset) in chunk.offsets {
            // This fails if the partition has gone to another member, who reads it again.
            let _ = self.consumer.store_offset(topic, partition, offset);
        }
        self.engine.inputs().accepted(Input::Source, points);
        self.health.count(points);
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
    fn submit(&mut self, chunk: &Chunk, lacking: &mut Vec<String>) -> Result<(), Refused> {
        let surplus = chunk.bytes().saturating_sub(self.chunk_bytes);
        make_room(&mut self.surplus, surplus);
        let outcome = self.submit_copy(chunk, lacking);
        // Even after a refusal: a pause can last for hours, and others must have their turn.
        self.surplus.shrink_to(0);
        outcome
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
