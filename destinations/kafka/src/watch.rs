//! The thread that keeps asking about the topic. librdkafka's calls for that block.

use std::sync::Arc;
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use rdkafka::error::RDKafkaErrorCode as Code;
use sdp_kafka_client::errors::advice;
use tokio::sync::oneshot;

use super::creation::Creator;
use super::health::{SECOND_CHANCE, View};
use super::policy::Policy;
use super::producer::Producer;

const MISSING: Code = Code::UnknownTopicOrPartition;
const PERIOD: Duration = Duration::from_secs(5);
const PATIENCE: Duration = Duration::from_secs(4);
const PAUSE: Duration = Duration::from_millis(100);
/// A broker logs each question that it denies.
const HIDDEN_POLICY_PERIOD: Duration = Duration::from_secs(600);

pub(super) struct Watch {
    pub producer: Arc<Producer>,
    pub topic: String,
    /// Woken when the topic is gone.
    pub pump: Thread,
    pub send_timeout: Duration,
}

impl Watch {
    pub fn run(self, mut creator: Creator, connected: oneshot::Sender<Result<(), String>>) {
        let (producer, topic) = (&*self.producer, &*self.topic);
        let shared = &producer.observer().shared;
        let mut view = match self.settled_view(|| creator.ask_if_due(topic)) {
            Some(Ok(view)) => Some(view),
            Some(Err(code)) => {
                let remark = if code == MISSING {
                    creator.remark()
                } else {
                    ""
                };
                let cause = format!("Kafka topic {topic}: {code}{}{remark}", advice(code));
                return drop(connected.send(Err(cause)));
            }
            None => return,
        };
        let (mut connected, mut policy_due) = (Some(connected), Instant::now());
        loop {
            if let Some(view) = view {
                let broker = view.broker_id;
                shared.health.lock().view = Some(view);
                if Instant::now() >= policy_due && !shared.is_closed() {
                    // Points wait for the first answer, though they can do without it.
                    let patience = match connected {
                        Some(_) => PATIENCE.min(self.send_timeout / 4),
                        None => PATIENCE,
                    };
                    let policy = Policy::of(producer.cleanup_policy(topic, broker, patience));
                    if let Policy::Hidden(_) = self.note_policy(policy) {
                        policy_due = Instant::now() + HIDDEN_POLICY_PERIOD;
                    }
                }
            }
            if let Some(connected) = connected.take() {
                let _ = connected.send(Ok(()));
            }
            if shared.wait_closed(PERIOD) {
                return;
            }
            view = self.look_again();
        }
    }

    /// Returns what is known with it.
    fn note_policy(&self, read: Policy) -> Policy {
        let known = &mut self.producer.observer().shared.health.lock().policy;
        *known = known.updated(read);
        *known
    }

    /// It creates nothing, since no point may be waiting.
    fn look_again(&self) -> Option<View> {
        let mut found = look(&self.producer, &self.topic, PATIENCE);
        if !matches!(found, Some(Ok(_))) {
            self.note_policy(Policy::Unanswered);
        }
        let health = &self.producer.observer().shared.health;
        if matches!(found, Some(Err(MISSING))) && !health.lock().is_topic_gone {
            found = self.settled_view(|| false);
        }
        let found = found?;
        let is_gone = matches!(found, Err(MISSING));
        let was_gone = std::mem::replace(&mut health.lock().is_topic_gone, is_gone);
        if is_gone && !was_gone {
            let topic = &self.topic;
            tracing::warn!("Kafka topic {topic} has been deleted{}", advice(MISSING));
            self.pump.unpark();
        }
        found.ok()
    }

    /// Looks until a broker describes the topic, or has refused to for a while. `create` is called
    /// while the topic is missing, and returns whether it has just asked for it.
    ///
    /// A look cannot be cancelled, so its timeout starts short. `None` once the client is dropped.
    fn settled_view(&self, mut create: impl FnMut() -> bool) -> Option<Result<View, Code>> {
        let (producer, topic) = (&*self.producer, &*self.topic);
        let (mut patience, mut first_answer) = (Duration::from_secs(1), None);
        while !producer.observer().shared.is_closed() {
            match look(producer, topic, patience) {
                Some(Ok(view)) => {
                    // librdkafka asks for its producer id when a broker other than the bootstrap
                    // one answers, or else after half a second in which nothing can be sent.
                    let second = look(producer, topic, SECOND_CHANCE).and_then(Result::ok);
                    return Some(Ok(second.unwrap_or(view)));
                }
                Some(Err(MISSING)) if create() => first_answer = None,
                Some(Err(code)) => {
                    if first_answer.get_or_insert_with(Instant::now).elapsed() > 2 * SECOND_CHANCE {
                        return Some(Err(code));
                    }
                }
                None => patience = (patience * 2).min(Duration::from_secs(16)),
            }
            thread::sleep(PAUSE);
        }
        None
    }
}

/// `None` if no broker answered.
fn look(producer: &Producer, topic: &str, patience: Duration) -> Option<Result<View, Code>> {
    let metadata = producer.metadata(topic, patience).ok()?;
    producer.observer().shared.health.lock().hopeless_at = None;
    let found = metadata.topics().first();
    if let Some(error) = found.and_then(|topic| topic.error()) {
        return Some(Err(error.into()));
    }
    let partitions = found.map_or(&[][..], |topic| topic.partitions());
    if partitions.is_empty() {
        return Some(Err(Code::UnknownTopic));
    }
    let mut leaders = vec![None; partitions.len()];
    for partition in partitions {
        let leader = (metadata.brokers().iter()).find(|it| it.id() == partition.leader());
        if let Some(place) = leaders.get_mut(partition.id() as usize) {
            *place = leader.map(|it| format!("{}:{}", it.host(), it.port()));
        }
    }
    Some(Ok(View {
        leaders,
        brokers: metadata.brokers().len(),
        broker_id: metadata.orig_broker_id(),
        seen_at: Instant::now(),
    }))
}
