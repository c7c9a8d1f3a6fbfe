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
        let unknown = "this broker is too old to say whether the topic exists, and a producer \
                       would create it, so neither that nor the right to produce was checked";
        let is_unknown = connect(self, &request).await?.is_topic_unconfirmed;
        Ok(Vec::from_iter(is_unknown.then(|| unknown.into())))
    }

    fn addresses(&self) -> Vec<Address> {
        self.service_urls()
            .filter_map(|url| address::of_url(&url))
            .collect()
    }
}
