//! What is known of the topic and its brokers, and so why a partition has no answer.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use rdkafka::error::RDKafkaErrorCode as Code;
use sdp_engine::connection::Trouble;
use sdp_kafka_client::errors::{advice, trouble_from};
use sdp_kafka_client::wording::{RefusedRequest, broker_in};

use super::policy::Policy;
use super::quota::Throttling;

/// Time for a name's other addresses to be tried, or for a broker to hear of a new topic.
pub(super) const SECOND_CHANCE: Duration = Duration::from_secs(1);
/// librdkafka retries a refused request every second, and the topic is looked at every five.
const FRESH: Duration = Duration::from_secs(10);

/// The topic, as a broker described it.
pub(super) struct View {
    /// The address of each partition's leader.
    pub leaders: Vec<Option<String>>,
    pub brokers: usize,
    /// The one that answered.
    pub broker_id: i32,
    pub seen_at: Instant,
}

#[derive(Default)]
pub(super) struct Health {
    pub view: Option<View>,
    pub policy: Policy,
    /// The topic was there when the client connected, and has been deleted since.
    pub is_topic_gone: bool,
    /// The latest error since the last ack.
    pub trouble: Option<String>,
    /// When connecting is to be given up.
    pub hopeless_at: Option<Instant>,
    /// Why the client is of no more use.
    pub failure: Option<String>,
    /// The latest error of each broker, by its address.
    broker_errors: HashMap<String, (String, Instant)>,
    /// What the leader last said to a partition's flight.
    refusals: HashMap<u32, (RefusedRequest, Instant)>,
    acked_at: HashMap<u32, Instant>,
    /// The partitions that have been silent for `send-timeout-ms`.
    pub overdue: HashSet<u32>,
    throttling: Option<Throttling>,
}

impl Health {
    pub fn note_error(&mut self, code: Code, reason: &str) {
        let text = trouble_from(code, reason);
        if let Some(address) = broker_in(reason) {
            let error = (text.clone(), Instant::now());
            self.broker_errors.insert(address.into(), error);
        }
        if code == Code::Fatal {
            self.failure = Some(text.clone());
        }
        // "All brokers are down" follows the error that says why.
        if code != Code::AllBrokersDown || self.trouble.is_none() {
            self.trouble = Some(text);
        }
        if let Code::AllBrokersDown | Code::Authentication | Code::Fatal = code {
            (self.hopeless_at).get_or_insert(Instant::now() + SECOND_CHANCE);
        }
    }

    pub fn note_refusal(&mut self, request: RefusedRequest) {
        if !request.is_out_of_sequence() {
            (self.refusals).insert(request.partition, (request, Instant::now()));
        }
    }

    pub fn note_throttling(&mut self, throttling: Throttling) {
        self.throttling = Some(throttling);
    }

    /// The throttling that goes on now.
    pub fn throttling(&self) -> Option<&Throttling> {
        (self.throttling.as_ref()).filter(|it| it.lasts(Instant::now()))
    }

    pub fn note_landing(&mut self, partition: u32) {
        self.refusals.remove(&partition);
        self.acked_at.insert(partition, Instant::now());
        self.overdue.remove(&partition);
        self.trouble = None;
    }

    /// librdkafka has failed a record, and will not retry it.
    pub fn note_failure(&mut self, code: Code) {
        // It may remember these for minutes, and a new client asks the broker.
        if let Code::TopicAuthorizationFailed
        | Code::UnknownTopic
        | Code::UnknownPartition
        | Code::UnknownTopicOrPartition
        | Code::Fatal = code
        {
            (self.failure).get_or_insert_with(|| answer(code));
        }
    }

    pub fn is_time_refused(&self, partition: u32) -> bool {
        (self.refusals.get(&partition)).is_some_and(|(request, _)| request.is_for_a_timestamp())
    }

    pub fn partitions(&self) -> u32 {
        self.view.as_ref().map_or(1, |it| it.leaders.len() as u32)
    }

    pub fn trouble_of(&self, partition: u32) -> Option<Trouble> {
        let trouble = |cause: String, is_broker_answering| {
            Some(Trouble {
                cause,
                is_broker_answering,
            })
        };
        if let Some((RefusedRequest { cause, .. }, at)) = self.refusals.get(&partition)
            && at.elapsed() < FRESH
        {
            return trouble(
                format!("Kafka answers: {cause}; see the brokers' logs"),
                true,
            );
        }
        let view = self.view.as_ref().filter(|it| it.seen_at.elapsed() < FRESH);
        match view.and_then(|view| Some((view.leaders.get(partition as usize)?, view.brokers))) {
            Some((None, _)) => trouble(
                "the partition has no leader; start a broker that holds one of its replicas".into(),
                true,
            ),
            Some((Some(leader), 2..)) => {
                let acked_at = self.acked_at.get(&partition);
                match self.broker_errors.get(leader) {
                    // The other brokers answer, and the client keeps trying this one.
                    Some((cause, at)) if Some(at) > acked_at => trouble(cause.clone(), true),
                    _ if !self.overdue.contains(&partition) => None,
                    _ => trouble(
                        format!(
                            "the partition's leader, {leader}, does not answer; check that broker \
                             and the network"
                        ),
                        false,
                    ),
                }
            }
            _ => trouble(self.trouble.clone()?, false),
        }
    }
}

pub(super) fn answer(code: Code) -> String {
    format!("Kafka answers {code}{}", advice(code))
}
