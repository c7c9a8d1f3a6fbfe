//! One membership of the group: consume, store, and only then hand over the offsets.

use std::time::{Duration, Instant};

use rdkafka::Message;
use rdkafka::consumer::Consumer as _;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use sdp_engine::{
    Attempt, Feeding, Input, Pace, ReadingOffsets, Refused, SourceHealth, SourceProgress, Submit,
};
use sdp_formats::provenance::{Read, SourceId};
use sdp_formats::resends::Seen;
use sdp_kafka_client::consumer::Consumer;
use sdp_kafka_client::errors::is_missing_topic;
use sdp_kafka_client::partition::{Offsets, Partition};
use tokio::runtime::Handle;
use tracing::warn;

use crate::config::SourceConfig;
use crate::input::memory::Claim;
use crate::input::source::assignment::Assignment;
use crate::input::source::beginning::{Beginning, Tries, halt_of};
use crate::input::source::catalog::Catalog;
use crate::input::source::chunk::Chunk;
use crate::input::source::committing::Committing;
use crate::input::source::connect::{connect_within, max_partitions};
use crate::input::source::contact::Contact;
use crate::input::source::ending::End;
use crate::input::source::first_start::FirstStart;
use crate::input::source::held_topics::HeldTopics;
use crate::input::source::history::History;
use crate::input::source::obstacles::Obstacles;
use crate::input::source::shared::Shared;
use crate::input::source::subscription::Subscription;

pub(super) const POLL: Duration = Duration::from_millis(200);
pub(super) const LOOKUP: Duration = Duration::from_secs(3);
/// How often the topics are listed, and the partitions' ends looked up.
pub(super) const SURVEY_PERIOD: Duration = Duration::from_secs(5);
const PATIENCE: Duration = Duration::from_secs(1);
const MAX_CHUNK_BYTES: usize = 1 << 20;

/// What outlasts a membership.
pub(super) struct Lasting<'source> {
    pub history: History,
    pub first_start: FirstStart<'source>,
    pub obstacles: Obstacles<'source>,
}

/// A damaged record batch that the client has met, and how far it had read by then.
pub(super) struct Damage {
    pub complaint: String,
    pub positions: Offsets,
}

/// One membership of the group.
pub(super) struct Reader<'a, 'source> {
    pub config: &'a SourceConfig,
    pub shared: &'a Shared,
    health: &'a SourceHealth,
    pub consumer: Consumer,
    pub feeding: Feeding,
    pub subscription: Subscription<'a>,
    pub contact: Contact<'a>,
    pub assignment: Assignment,
    tries: Tries,
    pub committing: Committing<'a>,
    pub obstacles: &'a mut Obstacles<'source>,
    source: SourceId,
    /// That of the latest message, kept so that the next one allocates nothing.
    partition: Partition,
    /// It ends with the membership, as it may have points that were never stored.
    seen: Option<Seen>,
    /// Once set, no further message is taken.
    pub damage: Option<Damage>,
    /// Why the client has given up a partition.
    halt: Option<String>,
    held_topics: HeldTopics<'a>,
    /// The client's latest complaint, and when it came.
    pub trouble: Option<(String, Instant)>,
    pub survey_at: Instant,
    /// A chunk is full at this size.
    pub chunk_bytes: usize,
    /// For a chunk that its last message has made larger.
    surplus: Claim,
    pace: Pace,
}

impl<'a, 'source> Reader<'a, 'source> {
    pub fn join(
        config: &'a SourceConfig,
        shared: &'a Shared,
        health: &'a SourceHealth,
        lasting: &'a mut Lasting<'source>,
    ) -> Result<Self, End> {
        let (catalog, own_bytes) = (Catalog::new(config, LOOKUP)?, shared.own_bytes);
        let (groups, history) = (&shared.groups, &mut lasting.history);
        let mut subscription =
            Subscription::new(config, groups, history, catalog, max_partitions(own_bytes));
        let found = subscription.survey()?;
        let matching = &found.0.matching;
        (lasting.first_start).settle(matching, subscription.cluster(), &shared.leave)?;
        // A reload that took one of the publishers away is about to restart this source.
        let feeding = shared.engine.feeding(&config.publishers, &config.lakes);
        let feeding = feeding.ok_or_else(|| Refused::Stopping.to_string())?;
        let partitions = matching.values().map(Vec::len).sum();
        let consumer = connect_within(config, own_bytes / 4 * 3, partitions)?;
        subscription.update(found, &consumer)?;
        Ok(Self {
            config,
            shared,
            health,
            consumer,
            feeding,
            contact: Contact::new(config, subscription.cluster()),
            subscription,
            assignment: Assignment::default(),
            tries: Tries::new(),
            committing: Committing::new(config),
            obstacles: &mut lasting.obstacles,
            source: SourceId::of(&config.name),
            partition: Partition::default(),
            seen: nothing_seen(config, shared),
            damage: None,
            halt: None,
            held_topics: HeldTopics::new(&shared.engine, SourceId::of(&config.name)),
            trouble: None,
            survey_at: Instant::now() + SURVEY_PERIOD,
            chunk_bytes: (own_bytes / 8).clamp(1, MAX_CHUNK_BYTES),
            surplus: shared.budget.claim(None),
            pace: Pace::new(Instant::now()),
        })
    }

    /// Whether a message came. Without a chunk, all partitions must be paused.
    pub fn poll(&mut self, chunk: Option<&mut Chunk>, wait: Duration) -> Result<bool, String> {
        let message = match self.consumer.poll(wait) {
            Some(Ok(_)) if self.damage.is_some() => return Ok(false),
            Some(Ok(message)) => message,
            other => {
                let error = other.and_then(Result::err);
                return self.note_events(error).map(|()| false);
            }
        };
        let (partition, offset) = (&mut self.partition, message.offset());
        message.topic().clone_into(&mut partition.topic);
        partition.number = message.partition();
        // A partition that waits is moved before it is read, so the message comes again.
        let Some(owned) = self.assignment.find(partition) else {
            return Ok(true);
        };
        let has_gone_back = offset < owned.next;
        let Some(chunk) = chunk.filter(|_| !has_gone_back) else {
            if has_gone_back {
                warn!(
                    source = self.config.name,
                    "{partition}, now ends before offset {}, so it is read again from offset \
                     {offset}",
                    owned.next
                );
            }
            let restart_at = has_gone_back.then_some(offset);
            (self.assignment).begin_again(partition.clone(), restart_at, &self.consumer)?;
            return Ok(false);
        };
        let origin = Read {
            source: self.source,
            topic: &partition.topic,
            topic_id: owned.topic_id,
            ..Read::default()
        };
        if self.config.pattern.is_some()
            && !chunk.topics.contains(&partition.topic)
            && self.held_topics.hold_if_needed(&partition.topic)
        {
            (self.assignment).begin_again(partition.clone(), None, &self.consumer)?;
            return Ok(true);
        }
        owned.next = offset.saturating_add(1);
        let bytes = chunk.bytes() + Chunk::bytes_of(&message);
        make_room(&mut self.surplus, bytes.saturating_sub(self.chunk_bytes));
        chunk.add(&message, origin, owned.reading, self.seen.as_mut());
        Ok(true)
    }

    /// Takes in what a poll has brought in place of a message.
    fn note_events(&mut self, error: Option<KafkaError>) -> Result<(), String> {
        let context = self.consumer.context();
        let trouble = context.take_trouble();
        let trouble = match error {
            Some(fatal @ KafkaError::MessageConsumptionFatal(_)) => return Err(fatal.to_string()),
            Some(KafkaError::MessageConsumption(Code::AutoOffsetReset)) => {
                self.halt = Some(halt_of(&format!("a partition of {}", self.config.topic)));
                None
            }
            // The next survey finds what has become of it.
            Some(KafkaError::MessageConsumption(code)) if is_missing_topic(code) => None,
            error => trouble.or(error.map(|it| it.to_string())),
        };
        self.trouble = (trouble.map(|cause| (cause, Instant::now()))).or(self.trouble.take());
        self.assignment.follow_rebalances(&self.consumer)?;
        if let (Some(complaint), None) = (context.take_damage(), &self.damage) {
            self.damage = Some(Damage {
                complaint,
                positions: self.assignment.positions(&self.consumer)?,
            });
        }
        Ok(())
    }

    /// That some partitions are read says nothing of one that is stuck.
    pub fn show(&self) {
        let is_waiting = !self.assignment.waiting().is_empty();
        let cause = (self.halt.as_deref())
            .or(self.trouble.as_ref().map(|(cause, _)| &**cause))
            .or(self.contact.silence())
            .or(self.obstacles.stall())
            .or(self.held_topics.cause())
            .or(self.tries.lasting_obstacle().filter(|_| is_waiting))
            .or(self.subscription.trouble.as_deref());
        match cause {
            Some(cause) => self.health.report(cause),
            None => self.health.clear(),
        }
        self.show_progress();
    }

    fn show_progress(&self) {
        self.health.set_progress(SourceProgress {
            topics: self.subscription.topic_count() as u64,
            unread_offsets: self.assignment.unread_offsets(),
            uncommitted_offsets: self.assignment.uncommitted_offsets(),
        });
    }

    /// Starts the partitions that wait. No chunk may be in hand.
    pub fn begin(&mut self) -> Result<(), End> {
        if std::mem::take(&mut self.assignment.has_news) {
            self.tries = Tries::new();
        }
        let waiting = self.held_topics.release(self.assignment.waiting());
        if waiting.is_empty() || !self.tries.is_due() {
            return Ok(());
        }
        let identities = match self
            .subscription
            .identify(waiting.keys().map(|it| &it.topic))
        {
            Ok(identities) => Ok(identities),
            Err(End::Failed(cause)) => Err(cause),
            Err(End::Rejoin) => return Err(End::Rejoin),
        };
        let beginning = Beginning {
            config: self.config,
            consumer: &self.consumer,
            subscription: &self.subscription,
            feeding: &self.feeding,
        };
        let begun = match identities.and_then(|it| beginning.begin(&waiting, &it)) {
            Ok(begun) => begun,
            Err(cause) => {
                self.tries.note(Some(cause));
                return Ok(());
            }
        };
        self.tries.note(begun.obstacle);
        if begun.reads_dropped_points {
            // They would pass for resends.
            self.seen = nothing_seen(self.config, self.shared);
        }
        if !begun.owned.is_empty() {
            let starts = begun
                .owned
                .iter()
                .map(|it| (it.reading, it.start.cast_unsigned()));
            let starts = ReadingOffsets::from_iter(starts);
            self.assignment.begin(begun.owned, &self.consumer)?;
            self.committing.forget(&starts);
            self.note_stored(starts);
            self.measure();
        }
        Ok(())
    }

    pub fn store(&mut self, chunk: &Chunk) -> Result<(), String> {
        let (attempt, mut is_paused) = (Attempt::default(), false);
        while let Err(refused) = self.submit(chunk, &attempt) {
            if self.shared.leave.is_cancelled() {
                return Ok(());
            }
            self.health.report(&format!("paused: {refused}"));
            if !std::mem::replace(&mut is_paused, true) {
                self.assignment.pause_all(&self.consumer)?;
            }
            // Polling keeps our place in the group. What a rebalance brings waits for `begin`.
            self.poll(None, POLL)?;
            self.follow_delivery()?;
            if Instant::now() >= self.survey_at {
                self.measure();
                self.survey_at = Instant::now() + SURVEY_PERIOD;
            }
            self.show_progress();
        }
        self.note_stored(chunk.next_offsets());
        let resent = chunk.resent.len() as u64;
        let points = chunk.points.len() as u64 - resent;
        self.shared.engine.inputs().accepted(Input::Source, points);
        self.health.count(points, resent);
        self.trouble = None;
        if is_paused {
            self.assignment.resume_all(&self.consumer)?;
        }
        Ok(())
    }

    fn submit(&mut self, chunk: &Chunk, attempt: &Attempt) -> Result<(), String> {
        let (engine, runtime) = (&self.shared.engine, Handle::current());
        if chunk.points.is_empty() {
            return Ok(());
        }
        runtime.block_on(engine.ask_registries(&chunk.points))?;
        make_room(
            &mut self.surplus,
            chunk.bytes().saturating_sub(self.chunk_bytes),
        );
        let options = Submit {
            patience: PATIENCE,
            await_broker: false,
            can_wait: true,
            shares_sync: (self.pace).may_wait(chunk.points.len(), chunk.bytes(), Instant::now()),
            origin: &format!("topic {}", self.config.topic),
            attempt: Some(attempt),
        };
        let outcome =
            runtime.block_on(engine.store_chunk(&self.feeding, &chunk.for_queues(), options));
        // Even after a refusal: a pause can last for hours, and others must have their turn.
        self.surplus.shrink_to(0);
        outcome.map_err(|refused| refused.to_string())
    }

    pub fn note_stored(&mut self, offsets: ReadingOffsets) {
        (self.committing).stored(offsets, &self.feeding, &mut self.assignment, &self.consumer);
    }

    pub fn follow_delivery(&mut self) -> Result<(), String> {
        (self.committing).follow_delivery(&mut self.feeding, &mut self.assignment, &self.consumer)
    }
}

/// A lake needs none: it knows what it holds, and may have lost what the source has had.
fn nothing_seen(config: &SourceConfig, shared: &Shared) -> Option<Seen> {
    (config.lakes.len() < config.publishers.len()).then(|| Seen::within(shared.own_bytes / 4))
}

/// Points are held twice: first beside their inflated message, then beside their copy.
fn make_room(claim: &mut Claim, point_bytes: usize) {
    if 2 * point_bytes > claim.bytes() {
        Handle::current().block_on(claim.grow_toward(2 * point_bytes));
    }
}
