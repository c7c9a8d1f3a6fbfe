//! A Kafka publisher's settings, which are its client's properties.

use async_trait::async_trait;
use sdp_destination::keys::order_warning;
use sdp_destination::table::Table;
use sdp_destination::{Destination, Entry, Request, Settings, Type};
use sdp_engine::connection::Connection;
use sdp_kafka_client::{KafkaSettings, settings};
use sdp_settings::Result;
use sdp_settings::address::Address;
use sdp_settings::keys::{Keys, Place};

use super::policy::Policy;
use super::transactions::Transactions;
use super::{Kafka, is_policy_trusted};

const KEYS: Keys = &["producer", "kafka-producer"];

pub const TYPE: Type = Type {
    keys: KEYS,
    sections: &[
        Place::of_properties("producer", settings::is_producer_property),
        Place::of_properties("kafka-producer", settings::is_producer_property),
    ],
    sdp_keys: KEYS,
    check_topic: settings::check_topic,
    has_transactions: true,
    ..Type::broker("kafka", read)
};

#[derive(Clone, Debug, PartialEq)]
pub struct ProducerSettings {
    pub client: KafkaSettings,
}

fn read(entry: &Entry<'_, '_>) -> Result<Destination> {
    let producer = entry.producer("kafka-producer")?;
    let settings = settings::read(&producer, entry.send_timeout)?;
    if entry.is_exactly_once && settings.get("enable.idempotence") == Some("false") {
        return Err(producer.error(
            "has enable.idempotence off, but exactly-once needs it on; remove either \
             enable.idempotence or `delivery: exactly-once`",
        ));
    }
    Ok(Destination::new(ProducerSettings { client: settings }))
}

#[async_trait]
impl Settings for ProducerSettings {
    fn kind(&self) -> &'static Type {
        &TYPE
    }

    fn describe(&self, table: &mut Table) {
        table.rows(self.client.shown());
    }

    async fn connect(&self, request: Request<'_>) -> Result<Connection, String> {
        Ok(match request.is_transactional {
            true => Connection::committing(Transactions::connect(&self.client, &request).await?),
            false => Connection::streaming(Kafka::connect(&self.client, &request).await?),
        })
    }

    async fn check(&self, request: Request<'_>) -> Result<(), String> {
        Kafka::connect(&self.client, &request).await.map(drop)
    }

    async fn would_accept(&self, request: Request<'_>) -> Result<Vec<String>, String> {
        let mut warnings = super::check::would_accept(&self.client, request.topic).await?;
        if request.is_transactional {
            Transactions::check(&self.client, &request).await?;
        }
        let kafka = Kafka::connect(&self.client, &request).await;
        let policy = kafka.map_or(Policy::Unanswered, |kafka| kafka.client.health().policy);
        let has_senders_keys = !request.publisher.batching.enabled && !request.is_dead_letter_topic;
        warnings.extend(policy.warning(has_senders_keys));
        if policy != Policy::Delete && !request.is_dead_letter_topic {
            warnings.extend(order_warning(request.publisher).map(String::from));
        }
        Ok(warnings)
    }

    fn cannot_rule_out_compaction(&self) -> bool {
        !is_policy_trusted(&self.client)
    }

    fn addresses(&self) -> Vec<Address> {
        settings::brokers(&self.client)
    }
}
