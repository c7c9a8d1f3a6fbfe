//! The usual scene: one Kafka topic, and a publisher that sends to it.

use sdp_harness::{
    Broker, Checker, Config, Forwarder, Kafka, Message, Report, points_in, wait_for,
};

/// The publisher's name.
pub const OUT: &str = "out";
/// A `batch-max-wait-ms` that no test outlasts.
pub const NEVER: u64 = 3_600_000;

pub struct Topic {
    pub kafka: Kafka,
    pub name: String,
}

impl Topic {
    pub fn new() -> Self {
        Self::on(Kafka::shared(), 1)
    }

    pub fn unreachable() -> Self {
        let mut topic = Self::new();
        topic.kafka.stop();
        topic
    }

    pub fn on(mut kafka: Kafka, partitions: u32) -> Self {
        let name = kafka.create_topic(partitions);
        Self { kafka, name }
    }

    pub fn config(&self) -> Config {
        Config::new()
            .publish_to(OUT, &self.kafka, &self.name)
            .publisher(OUT, "send-timeout-ms: 5000")
    }

    pub fn read(&self) -> Vec<Message> {
        self.kafka.read(&self.name)
    }

    #[track_caller]
    pub fn wait_messages(&self, count: usize) -> Vec<Message> {
        wait_for("messages in the topic", || {
            Some(self.read()).filter(|messages| messages.len() >= count)
        })
    }

    /// Waits for the queue to drain, and compares the topic with what was sent.
    #[track_caller]
    pub fn check(&self, forwarder: &Forwarder, sent: &Checker) -> Report {
        forwarder.wait_drained(OUT);
        sent.check(&self.read())
    }
}

pub fn sizes(messages: &[Message]) -> Vec<usize> {
    messages
        .iter()
        .map(|message| points_in(message).len())
        .collect()
}

pub fn array(points: &[String]) -> Vec<u8> {
    format!("[{}]", points.join(",")).into_bytes()
}
