//! The thread that hands flights to librdkafka and takes its reports.
//!
//! An idempotent librdkafka sends nothing for a partition that has five *messages* in flight,
//! and its thread spins for as long as more are queued. So it gets a whole flight at once, while
//! the partition is paused, and nothing more until that is answered.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::mpsc::Receiver;
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::producer::{Producer as _, PurgeConfig};
use rdkafka::{TopicPartitionList, bindings as c};
use sdp_destination::keys::Contents;
use sdp_formats::message::IdText;
use sdp_kafka_client::login::Native;

use super::client::{Plan, Producer};
use super::limits::Limits;
use super::partition::{Partition, Report};
use super::policy::Policy;
use super::record::{Parcel, Record};
use super::stamps::Refused;
use super::topic::{Label, Topic};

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
        let (events, context) = (Events::of(self.producer), self.producer.context());
        while !context.shared.is_closed() {
            while events.has_any() {
                self.producer.poll(Duration::ZERO);
            }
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
        let context = self.producer.context();
        let mut reports = context.reports.lock();
        for of_one in reports.chunk_by(|one, next| one.0 == next.0) {
            let partition = self.partition(of_one[0].0);
            for &(_, index, report) in of_one {
                if let Report::Failed(code) = report {
                    context.shared.health.lock().note_failure(code);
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
        let mut health = self.producer.context().shared.health.lock();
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
            (self.producer).purge(PurgeConfig::default().queue().inflight().non_blocking());
        }
    }

    /// Takes back what is left of failed flights. Returns when to do so again.
    fn recall(&mut self) -> Option<Instant> {
        self.partitions.values().find(|(it, _)| it.must_recall())?;
        if self.recalled_at.elapsed() >= RECALL_PERIOD {
            // It cannot be asked for one partition. The others' records just go again.
            (self.producer).purge(PurgeConfig::default().queue().non_blocking());
            self.recalled_at = Instant::now();
        }
        Some(self.recalled_at + RECALL_PERIOD)
    }

    fn partition(&mut self, number: u32) -> &mut Partition {
        let entry = self.partitions.entry(number);
        let lent = || self.producer.context().lent.clone();
        &mut entry
            .or_insert_with(|| (Partition::new(self.limits, Instant::now(), lent()), false))
            .0
    }

    fn serve_partitions(&mut self) {
        let health = &self.producer.context().shared.health;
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
            // Resuming wakes no broker's thread, and this does.
            // SAFETY: the producer is alive.
            unsafe { c::rd_kafka_flush(self.producer.native(), 0) };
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
            let (message, id) = (&record.message, ids.of(record.message.id));
            let label = Label {
                partition: number,
                id,
                key: message.key.as_deref(),
                timestamp_ms,
                index,
            };
            let outcome = match is_too_large {
                true => Err(Code::MessageSizeTooLarge),
                // SAFETY: a partition keeps its flight until all its reports are in, or is dropped,
                // which leaves the bodies with the producer.
                false => unsafe { topic.send(record, &label) },
            };
            if let Err(code) = outcome {
                return if index == 0 { Err(code) } else { Ok(index) };
            }
        }
        Ok(flight.len())
    }

    fn set_paused(&self, number: u32, is_paused: &mut bool, wanted: bool) {
        if std::mem::replace(is_paused, wanted) == wanted {
            return;
        }
        let mut list = TopicPartitionList::with_capacity(1);
        list.add_partition(self.topic, number.cast_signed());
        // SAFETY: the producer and the list are alive. It skips a partition that it does not know.
        unsafe {
            match wanted {
                true => c::rd_kafka_pause_partitions(self.producer.native(), list.ptr()),
                false => c::rd_kafka_resume_partitions(self.producer.native(), list.ptr()),
            }
        };
    }
}

fn now_ms() -> i64 {
    sdp_destination::clock::now_ms().cast_signed()
}

/// librdkafka's queue of reports and errors, which unparks this thread when it stops being empty.
struct Events<'a> {
    queue: *mut c::rd_kafka_queue_t,
    _thread: Box<Thread>,
    _producer: &'a Producer,
}

impl<'a> Events<'a> {
    fn of(producer: &'a Producer) -> Self {
        unsafe extern "C" fn wake(_: *mut c::rd_kafka_t, thread: *mut c_void) {
            // SAFETY: the box outlives the callback.
            unsafe { &*thread.cast::<Thread>() }.unpark();
        }
        let thread = Box::new(thread::current());
        // SAFETY: the producer outlives the queue's handle, and `drop` withdraws the callback.
        let queue = unsafe {
            let queue = c::rd_kafka_queue_get_main(producer.native());
            c::rd_kafka_queue_cb_event_enable(queue, Some(wake), (&raw const *thread) as *mut _);
            queue
        };
        Self {
            queue,
            _thread: thread,
            _producer: producer,
        }
    }

    fn has_any(&self) -> bool {
        // SAFETY: the handle is alive.
        unsafe { c::rd_kafka_queue_length(self.queue) > 0 }
    }
}

impl Drop for Events<'_> {
    fn drop(&mut self) {
        // SAFETY: the callback runs under the queue's lock, so it has ended when this returns.
        unsafe {
            c::rd_kafka_queue_cb_event_enable(self.queue, None, std::ptr::null_mut());
            c::rd_kafka_queue_destroy(self.queue);
        }
    }
}
