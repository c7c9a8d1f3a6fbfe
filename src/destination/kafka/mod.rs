//! Apache Kafka, through librdkafka.
//!
//! librdkafka retries by itself, in order and without duplicates, and is never let time a message
//! out: a later one could then overtake it. When delivery loses patience it drops the client.

mod check;
mod client;
mod health;
mod limits;
mod partition;
mod policy;
mod pump;
mod record;
mod settings;
mod stamps;
mod watch;

use sdp_engine::connection::{Connection, Partitions, Receipt, Trouble};
use sdp_formats::batching::BatchCompression;
use sdp_formats::hash::KeyHash;
use sdp_formats::message::Message;

use self::client::{Client, Plan};
use self::pump::Command;
use self::record::Record;
pub use self::settings::TYPE;
use super::Request;
use crate::kafka_client::KafkaSettings;

struct Kafka {
    client: Client,
    hash: KeyHash,
    max_message_bytes: usize,
}

impl Kafka {
    async fn connect(settings: &KafkaSettings, request: &Request<'_>) -> Result<Self, String> {
        let batching = &request.publisher.batching;
        let is_compressed = batching.enabled && batching.compression != BatchCompression::None;
        let (config, limits) = limits::configure(settings, batching.max_bytes, is_compressed);
        let plan = Plan {
            settings: settings.clone(),
            config,
            limits,
            topic: request.topic.to_owned(),
        };
        Ok(Self {
            client: Client::connect(plan, request.publisher.send_timeout).await?,
            hash: key_hash(settings.get("partitioner")),
            max_message_bytes: limits.message_bytes,
        })
    }
}

/// Delivery picks the partitions, as the partitioner of this name would.
fn key_hash(partitioner: Option<&str>) -> KeyHash {
    match partitioner {
        Some("murmur2" | "murmur2_random") => KeyHash::Murmur2,
        Some("consistent") => KeyHash::Crc32,
        Some("consistent_random") => KeyHash::Crc32UnlessEmpty,
        Some("random") => KeyHash::Spread,
        _ => KeyHash::Fnv1a,
    }
}

impl Connection for Kafka {
    fn partitions(&self) -> Partitions {
        Partitions {
            count: self.client.health().partitions(),
            hash: self.hash,
        }
    }

    fn send(&mut self, partition: u32, messages: Vec<Message>) -> Receipt {
        let (records, receipt) = Record::all_of(messages);
        self.client.command(Command::Send(partition, records));
        receipt
    }

    fn max_message_bytes(&self) -> Option<usize> {
        Some(self.max_message_bytes)
    }

    fn failure(&mut self) -> Option<String> {
        self.client.health().failure.clone()
    }

    fn trouble(&mut self, partition: u32) -> Option<Trouble> {
        self.client.health().trouble_of(partition)
    }

    fn give_up(&mut self, partition: u32) {
        self.client.health().overdue.insert(partition);
    }

    fn resume(&mut self, partition: u32) {
        self.client.command(Command::Resume(partition));
    }
}
