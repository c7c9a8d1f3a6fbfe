//! The thread that hands flights to librdkafka and takes its reports.
//!
//! An idempotent librdkafka sends nothing for a partition that has five *messages* in flight,
//! and its thread spins for as long as more are queued. So it gets a whole flight at once, while
//! the partition is paused, and nothing more until that is answered.

use std::collections::BTreeMap;
use std::sync::mpsc::Receiver;
use std::thread;
use std::time::{Duration, Instant};

use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::producer::PurgeConfig;
use sdp_destination::keys::Contents;
use sdp_formats::message::IdText;
use sdp_kafka_client::producer::{self as client, Events, Headers, Topic};

use super::limits::Limits;
use super::partition::{Partition, Report};
use super::plan::Plan;
use super::policy::Policy;
use super::producer::Producer;
use super::record::{Parcel, Record};
use super::stamps::Refused;

/// The rest of a failed flight comes back to librdkafka's queue a request at a time.
const RECALL_PERIOD: Duration = Duration::from_millis(20);

pub(super) enum Command {
    Send(u32, Parcel),
    Resume(u32),
}

pub(super) struct Pump<'a> {
    producer: &'a Producer,
    topic: &'a str,
    limits: Limits,
    contents: Contents,
    is_policy_trusted: bool,
    /// Each with whether librdkafka has it paused.
    partitions: BTreeMap<u32, (Partition, bool)>,
    refused: Refused,
    recalled_at: Instant,
}

impl<'a> Pump<'a> {
    pub fn new(producer: &'a Producer, plan: &'a Plan) -> Self {
        Self {
            producer,
            topic: &plan.topic,
            limits: plan.limits,
            contents: plan.contents,
            is_policy_trusted: plan.is_policy_trusted,
            partitions: BTreeMap::new(),
            refused: Refused::default(),
            recalled_at: Instant::now(),
        }
    }

    pub fn run(mut self, commands: &Receiver<Command>) {
        let (events, inbox) = (Events::of(self.producer), self.producer.observer());
        while !inbox.shared.is_closed() {
            events.serve();
            self.take_reports();
            for command in commands.try_iter() {
                match command {
                    Command::Send(number, parcel) => self.partition(number).push(parcel),
                    Command::Resume(number) => self.partition(number).resume(),
                }
            }
            self.give_up_if_topic_is_gone();
            self.serve_partitions();
            let recall_at = self.recall();
            let refills = (self.partitions.values()).filter_map(|(it, _)| it.refill_ends_at());
            match refills.chain(recall_at).min() {
                Some(at) => thread::park_timeout(at.saturating_duration_since(Instant::now())),
                None => thread::park(),
            }
        }
        (self.producer).purge(PurgeConfig::default().queue().inflight().non_blocking());
    }

    fn take_reports(&mut self) {
        let inbox = self.producer.observer();
        let mut reports = inbox.reports.lock();
        for of_one in reports.chunk_by(|one, next| one.0 == next.0) {
            let partition = self.partition(of_one[0].0);
            for &(_, index, report) in of_one {
                if let Report::Failed(code) = report {
                    inbox.shared.health.lock().note_failure(code);
                }
                partition.report(index, report);
            }
        }
        reports.clear();
    }

    /// librdkafka would wait for the topic to come back. Delivery is to connect anew instead,
    /// which creates the topic for these records where the broker allows that.
    fn give_up_if_topic_is_gone(&mut self) {
        const CAUSE: Code = Code::UnknownTopicOrPartition;
        let mut health = self.producer.observer().shared.health.lock();
        if !health.is_topic_gone {
            return;
        }
        let mut has_records = false;
        for (partition, _) in self.partitions.values_mut() {
            has_records |= partition.give_up(CAUSE);
        }
        if has_records {
            // Delivery asks for the failure when it sees the answers, and waits for this lock.
            health.note_failure(CAUSE);
            drop(health);
            (self.producer).purge(PurgeConfig::default().queue().inflight());
        }
    }

    /// Takes back what is left of failed flights. Returns when to do so again.
    fn recall(&mut self) -> Option<Instant> {
        self.partitions.values().find(|(it, _)| it.must_recall())?;
        if self.recalled_at.elapsed() >= RECALL_PERIOD {
            // It cannot be asked for one partition. The others' records just go again.
            // This waits for the brokers' threads. One that came to it later could take the start
            // of a new flight while that is handed over, and the rest would overtake it.
            (self.producer).purge(PurgeConfig::default().queue());
            self.recalled_at = Instant::now();
        }
        Some(self.recalled_at + RECALL_PERIOD)
    }

    fn partition(&mut self, number: u32) -> &mut Partition {
        let entry = self.partitions.entry(number);
        let (partition, _) =
            entry.or_insert_with(|| (Partition::new(self.limits, Instant::now()), false));
        partition
    }

    fn serve_partitions(&mut self) {
        let health = &self.producer.observer().shared.health;
        let policy = health.lock().policy;
        let mut partitions = std::mem::take(&mut self.partitions);
        let mut has_sent = false;
        for (&number, (partition, is_paused)) in &mut partitions {
            if partition.must_recall() {
                self.set_paused(number, is_paused, true);
            }
            let now = Instant::now();
            if partition.land(
                &mut self.refused,
                policy == Policy::Compact,
                (now, now_ms()),
            ) {
                health.lock().note_landing(number);
            }
            let flight = partition.next_flight(now);
            if flight.is_empty() {
                continue;
            }
            self.set_paused(number, is_paused, flight.len() > 1);
            match self.produce(number, flight, policy) {
                Ok(count) => partition.launch(count, now),
                Err(code) => {
                    health.lock().note_failure(code);
                    partition.launch(1, now);
                    partition.report(0, Report::Failed(code));
                    thread::current().unpark();
                }
            }
            self.set_paused(number, is_paused, false);
            has_sent = true;
        }
        self.partitions = partitions;
        if has_sent {
            self.producer.wake_brokers();
        }
    }

    /// How many of the records librdkafka took, or why it did not take the first.
    fn produce(&self, number: u32, flight: &mut [Record], policy: Policy) -> Result<usize, Code> {
        let topic = Topic::open(self.producer, self.topic)?;
        let (now_ms, mut ids) = (now_ms(), IdText::default());
        let may_be_compacted = policy != Policy::Delete || !self.is_policy_trusted;
        for (index, record) in flight.iter_mut().enumerate() {
            // The limit leaves room for a key made from the id, as it does for our headers.
            let is_too_large = record.given_bytes > self.limits.message_bytes;
            if may_be_compacted {
                record.protect_from_compaction(self.contents);
            }
            let timestamp_ms = record.stamp(&self.refused, now_ms);
            let outcome = match is_too_large {
                true => Err(Code::MessageSizeTooLarge),
                false => {
                    let message = &record.message;
                    let mut headers = Headers::with_capacity(message.headers.len() + 1);
                    record.for_each_header(ids.of(message.id), |name, it| headers.add(name, it));
                    topic.send(client::Record {
                        partition: number,
                        key: message.key.as_deref(),
                        body: message.body.clone(),
                        headers,
                        timestamp_ms,
                        index,
                    })
                }
            };
            if let Err(code) = outcome {
                return if index == 0 { Err(code) } else { Ok(index) };
            }
        }
        Ok(flight.len())
    }

    fn set_paused(&self, number: u32, is_paused: &mut bool, wanted: bool) {
        if std::mem::replace(is_paused, wanted) != wanted {
            self.producer.set_paused(self.topic, number, wanted);
        }
    }
}

fn now_ms() -> i64 {
    sdp_destination::clock::now_ms().cast_signed()
}
