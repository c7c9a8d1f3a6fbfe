//! A Kafka publisher's settings, which are its client's properties.

use async_trait::async_trait;
use sdp_engine::connection::Connection;

use super::Kafka;
use super::policy::Policy;
use super::transactions::Transactions;
use crate::destination::table::Table;
use crate::destination::{Destination, Entry, ReadBack, Request, Settings, Type};
use crate::kafka_client::{KafkaSettings, settings};
use crate::yaml::Result;
use crate::yaml::address::Address;
use crate::yaml::keys::{Keys, Place};

const KEYS: Keys = &["producer", "kafka-producer"];

pub const TYPE: Type = Type {
    name: "kafka",
    keys: KEYS,
    sections: &[
        Place::of_properties("producer", settings::is_producer_property),
        Place::of_properties("kafka-producer", settings::is_producer_property),
    ],
    sdp_keys: KEYS,
    read,
    check_topic: settings::check_topic,
    has_transactions: true,
    ..Type::BROKER
};

fn read(entry: &Entry<'_, '_>) -> Result<Destination> {
    let producer = entry.producer("kafka-producer")?;
    let settings = settings::read(&producer, entry.send_timeout)?;
    if entry.is_exactly_once && settings.get("enable.idempotence") == Some("false") {
        return Err(producer
            .error("has enable.idempotence off, which exactly-once needs; remove one of the two"));
    }
    Ok(Destination::Kafka(settings))
}

#[async_trait]
impl Settings for KafkaSettings {
    fn kind(&self) -> &'static Type {
        &TYPE
    }

    fn describe(&self, table: &mut Table) {
        table.rows(self.shown());
    }

    async fn connect(&self, request: Request<'_>) -> Result<Box<dyn Connection>, String> {
        Ok(match request.is_transactional {
            true => Box::new(Transactions::connect(self, &request).await?),
            false => Box::new(Kafka::connect(self, &request).await?),
        })
    }

    async fn check(&self, request: Request<'_>) -> Result<(), String> {
        Kafka::connect(self, &request).await.map(drop)
    }

    async fn would_accept(&self, request: Request<'_>) -> Result<Vec<String>, String> {
        let mut warnings = super::check::would_accept(self, request.topic).await?;
        if request.is_transactional {
            Transactions::check(self, &request).await?;
        }
        let kafka = Kafka::connect(self, &request).await;
        let policy = kafka.map_or(Policy::Unanswered, |kafka| kafka.client.health().policy);
        let has_senders_keys = !request.publisher.batching.enabled && !request.is_dead_letter_topic;
        warnings.extend(policy.warning(has_senders_keys));
        Ok(warnings)
    }

    fn addresses(&self) -> Vec<Address> {
        settings::brokers(self)
    }

    fn read_back(&self, _topic: &str) -> Option<ReadBack<'_>> {
        Some(ReadBack::Topic(self))
    }
}
