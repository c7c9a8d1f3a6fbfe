//! The publisher type for Event Hubs, which joins its settings to its connection.

use async_trait::async_trait;
use sdp_destination::table::Table;
use sdp_destination::{Destination, Request, Settings, Type};
use sdp_engine::connection::Connection;
use sdp_net::Endpoint;
use sdp_settings::Result;
use sdp_settings::address::Address;
use sdp_settings::keys::Place;

use super::access::HubAccess;
use super::route::PROXY_KEYS;
use super::settings::{
    ENTRA_CLIENT_SECRET, ENTRA_ID, ENTRA_MANAGED_IDENTITY, EventHubSettings, KEYS, describe,
    entity_path, read,
};

pub const TYPE: Type = Type {
    keys: KEYS,
    sections: &[
        Place::new(
            "entra-id",
            &[ENTRA_ID, ENTRA_CLIENT_SECRET, ENTRA_MANAGED_IDENTITY],
        ),
        Place::new("proxy", &[PROXY_KEYS]),
    ],
    sdp_keys: &["connection-string"],
    check_topic: |_| Ok(()),
    ..Type::broker("eventhub", |entry| read(&entry.all()).map(Destination::new))
};

#[async_trait]
impl Settings for EventHubSettings {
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
        let access = HubAccess::new(self, request.topic, request.is_dead_letter_topic)?;
        super::connection::connect(access, request.waits).await
    }

    fn addresses(&self) -> Vec<Address> {
        // Any hub's name will do, as only the namespace is dialled.
        let endpoint = HubAccess::new(self, "hub", false).map(|it| it.route.endpoint);
        Vec::from_iter(endpoint.map(|Endpoint { host, port, .. }| Address {
            host,
            port: Some(port),
        }))
    }

    fn own_topic(&self) -> Option<String> {
        entity_path(self)
    }
}
