//! librdkafka's calls for transactions, which block, on a thread of their own.

use std::ffi::{CStr, CString};
use std::sync::mpsc::Receiver;
use std::time::Duration;

use rdkafka::consumer::Consumer as _;
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::{Offset, TopicPartitionList, bindings as c};
use sdp_kafka_client::login::Native;
use sdp_kafka_client::{KafkaSettings, consumer};
use tokio::sync::oneshot;

use super::identity::PREFIX;
use crate::client::Producer;

/// A call that runs out of time is made again, for as long as the connection is wanted.
const STEP_MS: i32 = 500;

/// After each, a transaction is open.
pub enum Call {
    /// Fences the earlier producers of the id, and gives the metadata of their last commit.
    Start,
    Commit {
        offset: i64,
        metadata: String,
    },
    /// As a commit, but for its last step, to see whether it is allowed.
    Rehearse,
    Abort,
}

pub struct Failure {
    pub code: Code,
    pub text: String,
}

pub type Outcome = Result<Option<String>, Failure>;
pub type Order = (Call, oneshot::Sender<Outcome>);

pub struct Caller {
    /// Of the producer, and of the group whose offset holds the mark.
    pub id: String,
    pub orders: Receiver<Order>,
}

impl Caller {
    /// Ends when nobody can give it orders any more.
    pub fn run(self, producer: &Producer, settings: &KafkaSettings, topic: &str) {
        let native = producer.native();
        // SAFETY, for all these: the producer outlives them.
        let end = |call: unsafe extern "C" fn(_, _) -> _| {
            repeat(producer, || unsafe { call(native, STEP_MS) })
        };
        for (call, answer) in &self.orders {
            let outcome = match call {
                Call::Start => end(c::rd_kafka_init_transactions)
                    .and_then(|()| self.committed(producer, settings, topic)),
                Call::Commit { offset, metadata } => (self
                    .send_offset(producer, topic, offset, &metadata))
                .and_then(|()| end(c::rd_kafka_commit_transaction))
                .map(|()| None),
                Call::Rehearse => self
                    .send_offset(producer, topic, 0, "")
                    .and_then(|()| end(c::rd_kafka_abort_transaction))
                    .map(|()| None),
                Call::Abort => end(c::rd_kafka_abort_transaction).map(|()| None),
            };
            // The broker hears of it only with its first message.
            let begin = || {
                repeat(producer, || unsafe {
                    c::rd_kafka_begin_transaction(native)
                })
            };
            let _ = answer.send(outcome.and_then(|metadata| begin().map(|()| metadata)));
        }
    }

    fn send_offset(
        &self,
        producer: &Producer,
        topic: &str,
        offset: i64,
        metadata: &str,
    ) -> Result<(), Failure> {
        let (mut offsets, group) = (
            TopicPartitionList::new(),
            CString::new(&*self.id).unwrap_or_default(),
        );
        let mut place = offsets.add_partition(topic, 0);
        place.set_metadata(metadata);
        let _ = place.set_offset(Offset::Offset(offset.max(0)));
        // SAFETY: all outlive the call, which copies them, and the group is destroyed once.
        unsafe {
            let group = c::rd_kafka_consumer_group_metadata_new(group.as_ptr());
            let sent = repeat(producer, || {
                c::rd_kafka_send_offsets_to_transaction(
                    producer.native(),
                    offsets.ptr(),
                    group,
                    STEP_MS,
                )
            });
            c::rd_kafka_consumer_group_metadata_destroy(group);
            sent
        }
    }

    /// At `read_committed`, the broker answers only once no transaction has the offset pending.
    fn committed(&self, producer: &Producer, settings: &KafkaSettings, topic: &str) -> Outcome {
        let overrides = [
            ("group.id", &*self.id),
            ("enable.auto.commit", "false"),
            ("isolation.level", "read_committed"),
        ];
        let client = consumer::create(settings, &overrides).map_err(|text| Failure {
            code: Code::Fail,
            text,
        })?;
        let unreadable = |code| Failure::new(code, &format!("cannot read the last commit: {code}"));
        let mut patience = Duration::from_secs(1);
        loop {
            let mut wanted = TopicPartitionList::new();
            wanted.add_partition(topic, 0);
            let found = client
                .committed_offsets(wanted, patience)
                .and_then(|offsets| {
                    let place = offsets.find_partition(topic, 0);
                    place.iter().try_for_each(|it| it.error())?;
                    Ok(place
                        .filter(|it| matches!(it.offset(), Offset::Offset(_)))
                        .map(|it| it.metadata().to_owned()))
                });
            match found.map_err(|error| error.rdkafka_error_code().unwrap_or(Code::Unknown)) {
                Err(
                    Code::OperationTimedOut
                    | Code::WaitingForCoordinator
                    | Code::UnstableOffsetCommit,
                ) if !is_closed(producer) => {
                    // Only a poll tells of this, and a login by Kerberos needs one too.
                    while let Some(event) = client.poll(Duration::from_millis(50)) {
                        if let Some(code @ Code::GroupAuthorizationFailed) =
                            event.err().and_then(|error| error.rdkafka_error_code())
                        {
                            return Err(unreadable(code));
                        }
                    }
                    patience = (2 * patience).min(Duration::from_secs(8));
                }
                found => return found.map_err(unreadable),
            }
        }
    }
}

fn is_closed(producer: &Producer) -> bool {
    use rdkafka::producer::Producer as _;
    producer.context().shared.is_closed()
}

/// A commit that timed out may yet succeed, so only calling again tells.
fn repeat(producer: &Producer, call: impl Fn() -> *mut c::rd_kafka_error_t) -> Result<(), Failure> {
    loop {
        let error = call();
        if error.is_null() {
            return Ok(());
        }
        // SAFETY: the error is ours, and is destroyed after its last use.
        let (failure, may_pass) = unsafe {
            let text = CStr::from_ptr(c::rd_kafka_error_string(error)).to_string_lossy();
            let read = (
                Failure::new(c::rd_kafka_error_code(error).into(), &text),
                c::rd_kafka_error_is_retriable(error) != 0,
            );
            c::rd_kafka_error_destroy(error);
            read
        };
        if !may_pass || is_closed(producer) {
            return Err(failure);
        }
        if failure.code != Code::OperationTimedOut {
            std::thread::sleep(Duration::from_millis(50));
        }
    }
}

impl Failure {
    fn new(code: Code, text: &str) -> Self {
        let advice = match code {
            Code::TransactionalIdAuthorizationFailed => {
                format!("; give this user Write on the transactional ids that start with {PREFIX}")
            }
            Code::GroupAuthorizationFailed => {
                format!("; give this user Read on the groups that start with {PREFIX}")
            }
            Code::TopicAuthorizationFailed => "; give this user Read and Write on the topic".into(),
            Code::UnsupportedFeature | Code::UnsupportedVersion => {
                "; this broker has no transactions, so set delivery to at-least-once".into()
            }
            _ => String::new(),
        };
        Self {
            code,
            text: format!("Kafka transaction: {text}{advice}"),
        }
    }
}
