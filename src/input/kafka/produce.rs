//! Hands a Produce request's records to the engine, and words the answer once they are durable.

use std::fmt::Display;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::FutureExt;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::produce_response::{PartitionProduceResponse, TopicProduceResponse};
use kafka_protocol::messages::{ProduceResponse, TopicName};
use sdp_engine::producers::{self, NumberedBatch, Outcome, Session};
use sdp_engine::{Attempt, Input, Pace, Refused, Repeats, Route, Submit};
use sdp_formats::point::{MAX_REQUEST_BYTES, Points};
use tokio::time::Instant;

use super::client::Client;
use super::complaints::Complaint;
use super::unpack::Unpacker;
use super::wire::{Batch, Partition, Produce};
use super::{unpack, wire};
use crate::input::memory::Shortage;

/// Every client retries this one. An old Sarama gives up on KAFKA_STORAGE_ERROR.
const RETRY: ResponseError = ResponseError::NotEnoughReplicas;
/// Five pipelined requests, each held this long, are answered within a client's usual 30 s.
const MAX_PATIENCE: Duration = Duration::from_secs(5);
/// With acks=0 a refusal is a loss, so holding back is all that we can do.
const PATIENCE_WITHOUT_ACKS: Duration = Duration::from_secs(30);
/// What is kept of a partition until it is answered, beside its points.
const ANSWER_BYTES: usize = 1024;

pub struct Submitted {
    /// A batch that will be retried was refused before its producer's history could note it. An
    /// ack of the next one would pass for an ack of both, so the connection must take no more.
    pub is_last: bool,
    /// What it takes until its sync.
    pub memory_bytes: usize,
    /// The queues of its last batch, if that waits for a shared sync.
    pub sharing: Option<Route>,
    wants_answer: bool,
    partitions: Vec<(TopicName, i32, Result<Taken, Refusal>)>,
}

struct Taken {
    outcome: Outcome,
    points: u64,
    /// `None` if the whole batch is known for a duplicate already.
    repeats: Option<Repeats>,
}

struct Refusal {
    kind: Complaint,
    code: ResponseError,
    cause: String,
}

fn refusal(kind: Complaint, code: ResponseError, cause: impl Display) -> Refusal {
    let cause = cause.to_string();
    Refusal { kind, code, cause }
}

impl From<Refused> for Refusal {
    fn from(refused: Refused) -> Self {
        let kind = match refused {
            Refused::Full(_) => Complaint::Full,
            Refused::Disk(_) => Complaint::Disk,
            Refused::Stopping => Complaint::Stopping,
        };
        refusal(kind, RETRY, refused)
    }
}

impl From<wire::Error> for Refusal {
    fn from(error: wire::Error) -> Self {
        let code = match error {
            wire::Error::TooLarge => {
                let cause = format_args!(
                    "{error}: the limit is {MAX_REQUEST_BYTES} bytes; have the producer send \
                     smaller batches"
                );
                return refusal(Complaint::TooLarge, ResponseError::MessageTooLarge, cause);
            }
            wire::Error::Checksum => ResponseError::CorruptMessage,
            wire::Error::UnknownCodec(_) => ResponseError::UnsupportedCompressionType,
            _ => ResponseError::InvalidRecord,
        };
        refusal(Complaint::Malformed, code, error)
    }
}

impl From<unpack::Error> for Refusal {
    fn from(error: unpack::Error) -> Self {
        match error {
            unpack::Error::Wire(error) => error.into(),
            unpack::Error::Memory(busy @ Shortage::Busy) => refusal(Complaint::Busy, RETRY, busy),
            unpack::Error::Memory(shortage) => refusal(
                Complaint::TooLarge,
                ResponseError::MessageTooLarge,
                shortage,
            ),
        }
    }
}

/// Returns once every batch has its place in the queues or is refused.
pub async fn submit(
    client: &Client<'_>,
    request: Produce<'_>,
    unpacker: Unpacker<'_>,
    session: &mut Session,
    pace: &mut Pace,
) -> Submitted {
    let wants_answer = request.acks != 0;
    let patience = if wants_answer {
        let timeout = Duration::from_millis(request.timeout_ms.try_into().unwrap_or(0));
        MAX_PATIENCE.min(timeout / 2)
    } else {
        client.listener.warn_of_no_acks(client.peer);
        PATIENCE_WITHOUT_ACKS
    };
    let mut intake = Intake {
        client,
        deadline: Instant::now() + patience,
        unpacker,
        pace,
        sharing: None,
        is_last: false,
    };
    let mut partitions = Vec::with_capacity(request.partitions.len());
    for partition in &request.partitions {
        let taken = intake.take(partition, session).await;
        let topic = TopicName(partition.topic.to_owned().into());
        partitions.push((topic, partition.index, taken));
    }
    Submitted {
        is_last: intake.is_last && wants_answer || session.is_full(),
        memory_bytes: intake.unpacker.point_bytes() + partitions.len() * ANSWER_BYTES,
        sharing: intake.sharing,
        wants_answer,
        partitions,
    }
}

/// What is left of one request's time and size.
struct Intake<'a, 'b> {
    client: &'a Client<'a>,
    deadline: Instant,
    unpacker: Unpacker<'b>,
    pace: &'a mut Pace,
    sharing: Option<Route>,
    is_last: bool,
}

impl Intake<'_, '_> {
    async fn take(
        &mut self,
        partition: &Partition<'_>,
        session: &mut Session,
    ) -> Result<Taken, Refusal> {
        let listener = self.client.listener;
        let unknown = |cause: &dyn Display| {
            refusal(
                Complaint::UnknownTopic,
                ResponseError::UnknownTopicOrPartition,
                cause,
            )
        };
        let route = listener.engine.route(Some(partition.topic));
        let batch = Batch::parse(partition.records);
        self.is_last |= match &batch {
            Ok(batch) => route.is_err() && batch.sequence.is_some(),
            Err(error) => matches!(error, wire::Error::Checksum),
        };
        let route = route.map_err(|error| unknown(&error))?;
        if partition.index != 0 {
            return Err(unknown(
                &"every topic on the forwarder has only partition 0; let the producer choose the \
                    partition",
            ));
        }
        let batch = batch?;
        // Before the producer's history is locked: whoever has the memory may be waiting for that.
        let dismissed = &self.client.seat.client.dismissed;
        let points = dismissed.run_until_cancelled(self.unpacker.unpack(&batch));
        let points = (points.await.ok_or(Refused::Stopping.into()))
            .and_then(|points| points.map_err(Refusal::from));
        let Some(sequence) = batch.sequence else {
            let (points, synced) = self.store(partition.topic, &route, points?, None).await?;
            return Ok(Taken {
                outcome: synced.boxed().shared(),
                points,
                repeats: Some(Repeats::default()),
            });
        };
        let numbered = NumberedBatch::new(partition.topic, sequence, points.as_ref().ok());
        let store = |attempt| async move {
            let stored = self.store(partition.topic, &route, points?, Some(attempt));
            Ok::<_, Refusal>(stored.await?.1)
        };
        let taken = session.take(&listener.producers, numbered, store);
        let (outcome, repeats) = match taken.await? {
            producers::Taken::Stored(outcome, repeats) => (outcome, Some(repeats)),
            producers::Taken::Duplicate(outcome) => (outcome, None),
            producers::Taken::AwaitsRetry => {
                let cause = "an earlier batch was refused, and must be sent again first";
                return Err(refusal(Complaint::OutOfOrder, RETRY, cause));
            }
            producers::Taken::Gap => {
                let code = ResponseError::OutOfOrderSequenceNumber;
                return Err(refusal(
                    Complaint::OutOfOrder,
                    code,
                    "the idempotent producer skipped sequence numbers",
                ));
            }
        };
        Ok(Taken {
            outcome,
            points: sequence.count.unsigned_abs().into(),
            repeats,
        })
    }

    /// Returns the number of points, and the wait for their sync.
    async fn store(
        &mut self,
        topic: &str,
        route: &Route,
        points: Points,
        attempt: Option<Attempt>,
    ) -> Result<
        (
            u64,
            impl Future<Output = Result<i64, String>> + Send + use<>,
        ),
        Refusal,
    > {
        let listener = self.client.listener;
        let submission = async {
            let count = points.len() as u64;
            let now = Instant::now();
            let shares_sync = (self.pace).may_wait(points.len(), points.bytes(), now.into_std());
            self.sharing = shares_sync.then(|| route.clone());
            let options = Submit {
                patience: self.deadline.saturating_duration_since(now),
                shares_sync,
                await_broker: false,
                can_wait: false,
                origin: &format!("kafka topic {topic} from {}", self.client.peer),
                attempt: attempt.as_ref(),
            };
            Ok::<_, Refusal>((count, listener.engine.submit(route, points, options).await?))
        };
        let dismissed = &self.client.seat.client.dismissed;
        let submission = dismissed.run_until_cancelled(submission).await;
        let (count, pending) = submission.ok_or(Refused::Stopping)??;
        let offset = listener
            .next_offset
            .fetch_add(count as i64, Ordering::Relaxed);
        Ok((count, async move {
            let synced = pending.synced().await;
            synced.map(|_| offset).map_err(|error| error.to_string())
        }))
    }
}

impl Submitted {
    /// Waits for the syncs. With acks=0 there is no answer.
    pub async fn outcome(self, client: &Client<'_>) -> Option<ProduceResponse> {
        let mut topics: Vec<TopicProduceResponse> = Vec::new();
        for (name, index, taken) in self.partitions {
            let mut partition = PartitionProduceResponse::default().with_index(index);
            match async { taken?.durable(client).await }.await {
                Ok(offset) => partition.base_offset = offset,
                Err(Refusal { kind, code, cause }) => {
                    let fate = if self.wants_answer {
                        ""
                    } else {
                        "with acks=0, its records are lost: "
                    };
                    client.complain(kind, format_args!("{fate}{cause}"));
                    partition.base_offset = -1;
                    partition.error_code = code.code();
                    partition.error_message = Some(cause.into());
                }
            }
            match topics.last_mut() {
                Some(topic) if topic.name == name => topic.partition_responses.push(partition),
                _ => topics.push(
                    TopicProduceResponse::default()
                        .with_name(name)
                        .with_partition_responses(vec![partition]),
                ),
            }
        }
        self.wants_answer
            .then(|| ProduceResponse::default().with_responses(topics))
    }
}

impl Taken {
    async fn durable(self, client: &Client<'_>) -> Result<i64, Refusal> {
        let outcome = self.outcome.await;
        let offset = outcome.map_err(|cause| refusal(Complaint::Disk, RETRY, cause))?;
        client.seat.client.produced();
        let counters = client.listener.engine.inputs();
        let duplicates = self.repeats.map_or(self.points, |it| it.among(self.points));
        if duplicates > 0 {
            counters.duplicate_points(duplicates);
        }
        if duplicates == 0 || duplicates < self.points {
            counters.accepted_from(Input::Kafka, client.peer, self.points - duplicates);
        }
        Ok(offset)
    }
}
