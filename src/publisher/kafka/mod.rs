//! Apache Kafka, through librdkafka.
//!
//! librdkafka retries by itself, in order and without duplicates, and is never let time a message
//! out: a later one could then overtake it. When delivery loses patience it drops the client.

mod client;
pub(crate) mod consumer;
mod reports;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use rdkafka::ClientConfig;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::BaseRecord;

use self::client::Client;
use self::reports::Tally;
use super::{BATCH_ID_HEADER, Connection, Message, Receipt};
use crate::config::KafkaSettings;

/// What a broker takes unless it is told otherwise.
const BROKER_MAX_BYTES: usize = 1_048_588;
/// Room for the key, the batch id and the record's framing.
const FRAMING_BYTES: usize = 1024;

pub async fn connect(
    settings: &KafkaSettings,
    topic: &str,
    batch_max_bytes: usize,
    patience: Duration,
) -> Result<Box<dyn Connection>, String> {
    let mut config = ClientConfig::new();
    let max_bytes = BROKER_MAX_BYTES.max(batch_max_bytes + FRAMING_BYTES);
    config.set("message.max.bytes", max_bytes.to_string());
    for (name, value) in &settings.properties {
        config.set(name, value.expose());
    }
    config.set("message.timeout.ms", i32::MAX.to_string());
    // Delivery bounds what is in flight.
    config.set("queue.buffering.max.messages", i32::MAX.to_string());
    let max_bytes = config
        .get("message.max.bytes")
        .and_then(|bytes| bytes.parse().ok());

    let client = Client::new(&config)?;
    Ok(Box::new(Kafka {
        partitions: client.partitions(topic, patience).await?,
        client,
        topic: topic.to_owned(),
        max_bytes,
    }))
}

struct Kafka {
    client: Client,
    topic: String,
    partitions: u32,
    max_bytes: Option<usize>,
}

#[async_trait]
impl Connection for Kafka {
    async fn send(&mut self, messages: &[Message]) -> Receipt {
        let (tally, receipt) = Tally::new(messages.len());
        for (index, message) in messages.iter().enumerate() {
            let record = BaseRecord {
                topic: &self.topic,
                partition: message
                    .slot
                    .map(|slot| (slot % self.partitions).cast_signed()),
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

    fn trouble(&mut self) -> Option<String> {
        self.client.trouble()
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
