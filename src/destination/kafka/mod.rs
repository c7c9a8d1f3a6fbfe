//! Apache Kafka, through librdkafka.
//!
//! librdkafka retries by itself, in order and without duplicates, and is never let time a message
//! out: a later one could then overtake it. When delivery loses patience it drops the client.

mod client;
mod reports;
mod settings;

use std::sync::Arc;
use std::time::Duration;

use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::BaseRecord;
use sdp_engine::connection::{Connection, Partitions, Receipt, Trouble};
use sdp_formats::hash::KeyHash;
use sdp_formats::message::{BATCH_ID_HEADER, Message};

use self::client::Client;
use self::reports::Tally;
pub use self::settings::TYPE;
use super::whole::Whole;
use crate::kafka_client::KafkaSettings;

/// What a broker takes unless it is told otherwise.
const BROKER_MAX_BYTES: usize = 1_048_588;
/// Room for the key, the batch id and the record's framing.
const FRAMING_BYTES: usize = 1024;

async fn connect(
    settings: &KafkaSettings,
    topic: &str,
    batch_max_bytes: usize,
    patience: Duration,
) -> Result<Box<dyn Connection>, String> {
    let mut config = settings.client_config();
    let max_bytes = BROKER_MAX_BYTES.max(batch_max_bytes + FRAMING_BYTES);
    if config.get("message.max.bytes").is_none() {
        config.set("message.max.bytes", max_bytes.to_string());
    }
    config.set("message.timeout.ms", i32::MAX.to_string());
    // Delivery bounds what is in flight.
    config.set("queue.buffering.max.messages", i32::MAX.to_string());
    let max_bytes = config
        .get("message.max.bytes")
        .and_then(|bytes| bytes.parse().ok());

    let client = Client::new(&config, settings)?;
    Ok(Whole::boxed(Kafka {
        partitions: Partitions {
            count: client.partitions(topic, patience).await?,
            hash: key_hash(config.get("partitioner")),
        },
        client,
        topic: topic.to_owned(),
        max_bytes,
    }))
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

struct Kafka {
    client: Client,
    topic: String,
    partitions: Partitions,
    max_bytes: Option<usize>,
}

impl Connection for Kafka {
    fn partitions(&self) -> Partitions {
        self.partitions
    }

    fn send(&mut self, partition: u32, messages: Vec<Message>) -> Receipt {
        let (tally, receipt) = Tally::new(messages.len());
        for (index, message) in messages.iter().enumerate() {
            let record = BaseRecord {
                topic: &self.topic,
                partition: Some(partition.cast_signed()),
                payload: message.body.as_deref(),
                key: message.key.as_deref(),
                timestamp: message.timestamp_ms,
                headers: Some(headers(message)),
                delivery_opaque: reports::Ticket::new(Arc::clone(&tally), index, message),
            };
            if let Err((error, record)) = self.client.producer.send(record) {
                // After any other error the rest stay unanswered, so that none overtakes this one.
                if !record.delivery_opaque.fail(&error, self.client.trouble()) {
                    break;
                }
            }
        }
        receipt
    }

    fn max_message_bytes(&self) -> Option<usize> {
        self.max_bytes
            .map(|bytes| bytes.saturating_sub(FRAMING_BYTES / 4))
    }

    fn trouble(&mut self, _partition: u32) -> Option<Trouble> {
        Some(Trouble {
            cause: self.client.trouble()?,
            is_broker_answering: false,
        })
    }
}

fn headers(message: &Message) -> OwnedHeaders {
    let mut headers = OwnedHeaders::new_with_capacity(message.headers.len() + 1);
    for (name, value) in &message.headers {
        headers = headers.insert(Header {
            key: &String::from_utf8_lossy(name),
            value: value.as_deref(),
        });
    }
    headers.insert(Header {
        key: BATCH_ID_HEADER,
        value: Some(&message.id.to_string()),
    })
}
