//! Apache Kafka, through librdkafka.
//!
//! librdkafka retries by itself, in order and without duplicates, and is never let time a message
//! out: a later one could then overtake it. When delivery loses patience it drops the client.

mod check;
mod client;
mod creation;
mod health;
mod limits;
mod partition;
mod plan;
mod policy;
mod producer;
mod pump;
mod quota;
mod record;
mod settings;
mod stamps;
mod transactions;
mod watch;

use std::time::Duration;

use sdp_destination::Request;
use sdp_destination::keys::Contents;
use sdp_engine::connection::{Partitions, Receipt, Streaming, Trouble};
use sdp_formats::batching::BatchCompression;
use sdp_formats::hash::KeyHash;
use sdp_formats::message::Message;
use sdp_kafka_client::KafkaSettings;
use sdp_kafka_client::settings::brokers;
use sdp_oauth::azure;

use self::client::Client;
use self::plan::Plan;
use self::policy::Policy;
use self::pump::Command;
use self::record::Parcel;
pub use self::settings::{ProducerSettings, TYPE};
use self::transactions::Caller;

struct Kafka {
    client: Client,
    hash: KeyHash,
    max_message_bytes: usize,
    send_timeout: Duration,
    is_policy_trusted: bool,
    is_replay: bool,
}

impl Kafka {
    async fn connect(settings: &KafkaSettings, request: &Request<'_>) -> Result<Self, String> {
        Self::connect_with(settings, request, None).await
    }

    /// `transactions` come with their timeout.
    async fn connect_with(
        settings: &KafkaSettings,
        request: &Request<'_>,
        transactions: Option<(Caller, Duration)>,
    ) -> Result<Self, String> {
        let batching = &request.publisher.batching;
        let is_compressed = batching.enabled && batching.compression != BatchCompression::None;
        let (mut config, limits) = limits::configure(settings, batching.max_bytes, is_compressed);
        limits::bound_connecting(&mut config, request.publisher.send_timeout);
        if let Some((caller, timeout)) = &transactions {
            config.set("transactional.id", &caller.id);
            for name in ["transaction.timeout.ms", "message.timeout.ms"] {
                config.set(name, timeout.as_millis().to_string());
            }
        }
        let plan = Plan {
            settings: settings.clone(),
            config,
            limits,
            topic: request.topic.to_owned(),
            contents: Contents::of(request.is_dead_letter_topic),
            is_policy_trusted: is_policy_trusted(settings),
            has_points: request.has_points.clone(),
            caller: transactions.map(|(caller, _)| caller),
        };
        Ok(Self {
            client: Client::connect(plan, &request.waits).await?,
            hash: key_hash(settings.get("partitioner")),
            max_message_bytes: limits.message_bytes,
            send_timeout: request.publisher.send_timeout,
            is_policy_trusted: is_policy_trusted(settings),
            is_replay: request.is_replay,
        })
    }
}

/// Event Hubs only imitates Kafka's settings, and keeps a hub's compaction in its own.
fn is_policy_trusted(settings: &KafkaSettings) -> bool {
    !(brokers(settings).iter()).any(|it| azure::is_namespace(&it.host))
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

impl Streaming for Kafka {
    fn partitions(&self) -> Partitions {
        Partitions {
            count: self.client.health().partitions(),
            hash: self.hash,
        }
    }

    fn send(&mut self, partition: u32, messages: Vec<Message>) -> Receipt {
        let (parcel, receipt) = Parcel::of(messages, self.is_replay);
        self.client.command(Command::Send(partition, parcel));
        receipt
    }

    fn max_message_bytes(&self) -> Option<usize> {
        Some(self.max_message_bytes)
    }

    fn wants_slots(&self) -> bool {
        false
    }

    fn may_be_compacted(&self) -> bool {
        !self.is_policy_trusted || self.client.health().policy != Policy::Delete
    }

    fn failure(&mut self) -> Option<String> {
        self.client.health().failure.clone()
    }

    fn trouble(&mut self, partition: u32) -> Option<Trouble> {
        let health = self.client.health();
        // A pause this long would pass for a dead connection, and a new one would resend.
        let long_pause = (health.throttling()).filter(|it| it.pause > self.send_timeout / 2);
        health.trouble_of(partition).or_else(|| {
            long_pause.map(|throttling| Trouble {
                cause: throttling.describe(),
                is_broker_answering: true,
            })
        })
    }

    fn bottleneck(&mut self) -> Option<String> {
        self.client.health().throttling().map(|it| it.describe())
    }

    fn give_up(&mut self, partition: u32) {
        self.client.health().overdue.insert(partition);
    }

    fn resume(&mut self, partition: u32) {
        self.client.command(Command::Resume(partition));
    }
}
