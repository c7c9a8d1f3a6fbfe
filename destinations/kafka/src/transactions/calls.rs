//! librdkafka's calls for transactions, which block, on a thread of their own.

use std::sync::mpsc::Receiver;
use std::time::Duration;

use rdkafka::consumer::Consumer as _;
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::{Offset, TopicPartitionList};
use sdp_kafka_client::producer::{GroupOffset, TransactionError};
use sdp_kafka_client::{KafkaSettings, consumer};
use tokio::sync::oneshot;

use super::identity::PREFIX;
use crate::producer::Producer;

/// A call that runs out of time is made again, for as long as the connection is wanted.
const STEP: Duration = Duration::from_millis(500);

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
        let commit = || repeat(producer, || producer.commit_transaction(STEP));
        let abort = || repeat(producer, || producer.abort_transaction(STEP));
        let begin = || repeat(producer, || producer.begin_transaction());
        let send_offset = |offset, metadata: &str| {
            let offset = GroupOffset {
                group: &self.id,
                topic,
                offset,
                metadata,
            };
            repeat(producer, || producer.send_offset(&offset, STEP))
        };
        for (call, answer) in &self.orders {
            let outcome = match call {
                Call::Start => repeat(producer, || producer.init_transactions(STEP))
                    .and_then(|()| self.committed(producer, settings, topic)),
                Call::Commit { offset, metadata } => {
                    (send_offset(offset, &metadata).and_then(|()| commit())).map(|()| None)
                }
                Call::Rehearse => send_offset(0, "").and_then(|()| abort()).map(|()| None),
                Call::Abort => abort().map(|()| None),
            };
            let _ = answer.send(outcome.and_then(|metadata| begin().map(|()| metadata)));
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
    producer.observer().shared.is_closed()
}

/// A commit that timed out may yet succeed, so only calling again tells.
fn repeat(
    producer: &Producer,
    call: impl Fn() -> Result<(), TransactionError>,
) -> Result<(), Failure> {
    loop {
        let Err(error) = call() else { return Ok(()) };
        if !error.is_retriable || is_closed(producer) {
            return Err(Failure::new(error.code, &error.text));
        }
        if error.code != Code::OperationTimedOut {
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
                "; this broker does not support transactions, so set delivery to at-least-once"
                    .into()
            }
            _ => String::new(),
        };
        Self {
            code,
            text: format!("Kafka transaction: {text}{advice}"),
        }
    }
}
