//! One source's thread: consume, store, and only then hand over the offsets.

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
use tokio::time::timeout;
use tracing::warn;

use super::assignment::Assignment;
use super::beginning::{Beginning, Tries, halt_of};
use super::catalog::Catalog;
use super::chunk::Chunk;
use super::committing::Committing;
use super::connect::{connect_within, max_partitions};
use super::ending::End;
use super::first_start::FirstStart;
use super::held_topics::HeldTopics;
use super::history::History;
use super::obstacles::{Backlogs, Obstacles, backlogs};
use super::shared::Shared;
use super::subscription::Subscription;
use crate::config::{Commit, SourceConfig};
use crate::input::memory::Claim;

const POLL: Duration = Duration::from_millis(200);
const LOOKUP: Duration = Duration::from_secs(3);
/// Reading waits for a survey, and a broker that does not answer makes its lookups take this long.
const SURVEY_LOOKUP: Duration = Duration::from_secs(1);
/// How often the topics are listed, and the partitions' ends looked up.
const SURVEY_PERIOD: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_secs(2);
const PATIENCE: Duration = Duration::from_secs(1);
/// A client that has not complained for this long is well again, if the brokers answer.
const QUIET: Duration = Duration::from_secs(6);
/// Once a stop has delivered the backlogs, the last chunk and its letters get this long.
const LAST_ACKS: Duration = Duration::from_millis(300);
/// Or this long, if a rebalance has their partitions: the members hear of it within 3 s by default.
const LAST_REBALANCE: Duration = Duration::from_secs(4);
const STOP_POLL: Duration = Duration::from_millis(20);
const MAX_CHUNK_BYTES: usize = 1 << 20;

pub(super) fn run(config: &SourceConfig, shared: &Shared) {
    let leave = &shared.leave;
    let health = shared.engine.sources().enter(&config.name, &config.topic);
    if let Some(cause) = &config.hold {
        health.report(cause);
        return Handle::current().block_on(leave.cancelled());
    }
    let mut lasting = Lasting {
        history: History::default(),
        first_start: FirstStart::new(config, &shared.queue_dir),
        obstacles: Obstacles::new(config, &health, leave),
    };
    while !leave.is_cancelled() {
        let read = Reader::join(config, shared, &health, &mut lasting).and_then(Reader::read);
        if let Err(End::Failed(cause)) = read {
            health.report(&cause);
            let _ = Handle::current().block_on(async { timeout(RETRY, leave.cancelled()).await });
        }
    }
}

/// What outlasts a membership.
struct Lasting<'source> {
    history: History,
    first_start: FirstStart<'source>,
    obstacles: Obstacles<'source>,
}

/// A damaged record batch that the client has met, and how far it had read by then.
struct Damage {
    complaint: String,
    positions: Offsets,
}

/// One membership of the group.
struct Reader<'a, 'source> {
    config: &'a SourceConfig,
    shared: &'a Shared,
    health: &'a SourceHealth,
    consumer: Consumer,
    feeding: Feeding,
    subscription: Subscription<'a>,
    assignment: Assignment,
    tries: Tries,
    committing: Committing<'a>,
    obstacles: &'a mut Obstacles<'source>,
    source: SourceId,
    /// That of the latest message, kept so that the next one allocates nothing.
    partition: Partition,
    /// It ends with the membership, as it may have points that were never stored.
    seen: Option<Seen>,
    /// Once set, no further message is taken.
    damage: Option<Damage>,
    /// Why the client has given up a partition.
    halt: Option<String>,
    held_topics: HeldTopics<'a>,
    /// The client's latest complaint, and when it came.
    trouble: Option<(String, Instant)>,
    survey_at: Instant,
    /// A chunk is full at this size.
    chunk_bytes: usize,
    /// For a chunk that its last message has made larger.
    surplus: Claim,
    pace: Pace,
}

impl<'a, 'source> Reader<'a, 'source> {
    fn join(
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

    /// Ends without an error when it is to leave. Its client then commits what it was handed.
    fn read(mut self) -> Result<(), End> {
        let leave = &self.shared.leave;
        while !leave.is_cancelled() {
            self.show();
            let (mut chunk, mut wait) = (Chunk::new(!self.config.lakes.is_empty()), POLL);
            while chunk.bytes() < self.chunk_bytes && self.poll(Some(&mut chunk), wait)? {
                wait = Duration::ZERO;
            }
            if !chunk.topics.is_empty() {
                self.subscription.confirm(&chunk.topics)?;
                self.store(&chunk)?;
            }
            drop(chunk);
            // When it is to leave, the chunk may not have been stored, and nothing may be passed.
            if !leave.is_cancelled() {
                self.pass_losses()?;
                self.follow_delivery()?;
                self.begin()?;
                self.survey()?;
            }
        }
        if self.config.commit == Commit::Delivered && self.shared.stop.is_cancelled() {
            self.await_last_deliveries()?;
        }
        Ok(())
    }

    /// Whether a message came. Without a chunk, all partitions must be paused.
    fn poll(&mut self, chunk: Option<&mut Chunk>, wait: Duration) -> Result<bool, String> {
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
                    "{partition}, no longer reaches offset {}, so it is read again from {offset}",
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
    fn show(&self) {
        let is_waiting = !self.assignment.waiting().is_empty();
        let cause = (self.halt.as_deref())
            .or(self.trouble.as_ref().map(|(cause, _)| &**cause))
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
    fn begin(&mut self) -> Result<(), End> {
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

    /// With nothing read, brokers that are down are no reason to leave the group.
    fn survey(&mut self) -> Result<(), End> {
        if Instant::now() < self.survey_at {
            return Ok(());
        }
        if let Ok(found) = self.subscription.survey() {
            self.subscription.update(found, &self.consumer)?;
            self.trouble.take_if(|(_, at)| at.elapsed() > QUIET);
            if let Some(backlogs) = self.measure() {
                let passed = self.obstacles.review_if_due(backlogs);
                if self.pass(passed) {
                    return Err(End::Rejoin);
                }
            }
        }
        self.survey_at = Instant::now() + SURVEY_PERIOD;
        Ok(())
    }

    /// Looks up what is left to read. The client reports brokers that do not answer.
    fn measure(&mut self) -> Option<Backlogs> {
        let mut positions = self.assignment.positions(&self.consumer).ok()?;
        positions.extend(self.assignment.waiting_positions());
        let mut backlogs = self.backlogs_from(positions, SURVEY_LOOKUP).ok()?;
        (self.assignment).set_ends(|partition| backlogs.get(partition).map(|it| it.end));
        // One that waits is not stuck.
        backlogs.retain(|partition, _| !self.assignment.waiting().contains_key(partition));
        Some(backlogs)
    }

    fn backlogs_from(
        &self,
        mut positions: Offsets,
        patience: Duration,
    ) -> Result<Backlogs, String> {
        positions.retain(|partition, _| self.subscription.has_a_leader(partition));
        backlogs(positions, self.subscription.client(), patience)
    }

    /// Goes on after what retention or damage has taken. After damage the client cannot be used again.
    fn pass_losses(&mut self) -> Result<(), End> {
        let deleted = (self.obstacles).report_resets(
            &mut self.assignment,
            &self.consumer,
            &self.subscription,
        );
        self.pass(deleted);
        let Some(mut damage) = self.damage.take() else {
            return Ok(());
        };
        // The member that has got a partition meanwhile finds its damage too.
        (damage.positions).retain(|partition, _| self.assignment.find(partition).is_some());
        let backlogs = self.backlogs_from(damage.positions, LOOKUP)?;
        let passed = self.obstacles.pass_damage(&damage.complaint, backlogs);
        Err(match self.pass(passed) {
            true => End::Rejoin,
            false => End::Failed(format!(
                "a record batch came damaged, and is fetched again: {}; if this lasts, check the \
                 network and the broker's disk",
                damage.complaint
            )),
        })
    }

    /// Notes that what lies before these offsets is lost, so that it is reported only once. Returns
    /// whether there are any.
    fn pass(&mut self, offsets: Offsets) -> bool {
        for (partition, &offset) in &offsets {
            let Some(owned) = self.assignment.find(partition) else {
                continue;
            };
            owned.start = owned.start.max(offset);
            if owned.next < offset {
                owned.next = offset;
                let (reading, offset) = (owned.reading, offset.cast_unsigned());
                self.feeding.pass(reading, offset);
                self.note_stored(ReadingOffsets::from([(reading, offset)]));
            }
        }
        !offsets.is_empty()
    }

    fn store(&mut self, chunk: &Chunk) -> Result<(), String> {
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

    fn note_stored(&mut self, offsets: ReadingOffsets) {
        (self.committing).stored(offsets, &self.feeding, &mut self.assignment, &self.consumer);
    }

    fn follow_delivery(&mut self) -> Result<(), String> {
        (self.committing).follow_delivery(&mut self.feeding, &mut self.assignment, &self.consumer)
    }

    /// A stop flushes the lakes. The source stays in its group meanwhile, to commit what they take.
    /// Each member that is done sooner starts a rebalance by leaving.
    fn await_last_deliveries(&mut self) -> Result<(), End> {
        self.assignment.pause_all(&self.consumer)?;
        self.feeding.hurry();
        let mut backlogs_ended_at = None;
        loop {
            if self.assignment.has_interrupted_commits() && !self.assignment.waiting().is_empty() {
                self.begin()?;
                self.assignment.pause_all(&self.consumer)?;
            }
            if self.shared.engine.has_ended_backlogs() {
                backlogs_ended_at.get_or_insert_with(Instant::now);
                self.committing.hurry();
            }
            self.follow_delivery()?;
            let patience = match self.assignment.has_interrupted_commits() {
                true => LAST_REBALANCE,
                false if self.assignment.uncommitted_offsets() > 0 => LAST_ACKS,
                false => return Ok(()),
            };
            if backlogs_ended_at.is_some_and(|at| at.elapsed() >= patience) {
                return Ok(());
            }
            self.poll(None, STOP_POLL)?;
        }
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
