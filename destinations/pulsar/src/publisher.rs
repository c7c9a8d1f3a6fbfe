//! The publisher type for Pulsar, which joins its settings to its connection.

use async_trait::async_trait;
use sdp_destination::table::Table;
use sdp_destination::{Destination, Request, Settings, Type};
use sdp_engine::connection::Connection;
use sdp_settings::Result;
use sdp_settings::address::{self, Address};
use sdp_settings::keys::Place;

use super::connection::connect;
use super::settings::{
    KEYS, PULSAR_CLIENT, PULSAR_OAUTH2, PULSAR_PRODUCER, PulsarSettings, check_topic, describe,
    read,
};
use super::topic::{First, Topic};

pub const TYPE: Type = Type {
    keys: KEYS,
    sections: &[
        Place::new("client", &[PULSAR_CLIENT]),
        Place::new("client.oauth2", &[PULSAR_OAUTH2]),
        Place::new("producer", &[PULSAR_PRODUCER]),
        Place::new("pulsar-producer", &[PULSAR_PRODUCER]),
    ],
    sdp_keys: KEYS,
    check_topic,
    ..Type::broker("pulsar", |entry| {
        read(&entry.all(), &entry.producer("pulsar-producer")?).map(Destination::new)
    })
};

#[async_trait]
impl Settings for PulsarSettings {
    fn kind(&self) -> &'static Type {
        &TYPE
    }

    fn describe(&self, table: &mut Table) {
        describe(table, self);
    }

    fn cannot_rule_out_compaction(&self) -> bool {
        true
    }

    async fn connect(&self, request: Request<'_>) -> Result<Connection, String> {
        Ok(Connection::streaming(connect(self, &request).await?))
    }

    async fn would_accept(&self, request: Request<'_>) -> Result<Vec<String>, String> {
        let unknown = "neither the topic nor the permission to produce was checked: this broker is \
            too old to say whether the topic exists, and opening a producer would create it";
        let (topic, first) = (Topic::connect(self, &request).await).map_err(|it| it.cause)?;
        let mut warnings = Vec::from_iter(topic.migration());
        match first {
            First::Untried => warnings.push(unknown.into()),
            First::Throttled(cause) => return Err(cause),
            First::Open(_, producer) => {
                let batching = &request.publisher.batching;
                let is_batched = batching.enabled && !request.is_dead_letter_topic;
                if let Some(declared) = &producer.encoder.declared {
                    (declared.schema).check_form(is_batched.then_some(batching))?;
                }
            }
        }
        Ok(warnings)
    }

    fn addresses(&self) -> Vec<Address> {
        self.service_urls()
            .filter_map(|url| address::of_url(&url))
            .collect()
    }
}
