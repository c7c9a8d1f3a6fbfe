//! A `splunk` publisher's settings.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use sdp_destination::table::Table;
use sdp_destination::{Destination, Entry, Request, Settings, Type, time_fields};
use sdp_engine::connection::{Connection, Precedent};
use sdp_engine::settings::PublisherSettings;
use sdp_settings::address::Address;
use sdp_settings::keys::Keys;
use sdp_settings::{Result, Value};
use serde_json::json;

use super::acknowledgement::{AckPolicy, Acknowledgement, acknowledges};
use super::acks::Acks;
use super::collector::Collector;
use super::ledger::Ledger;
use crate::{Indexing, Server, adjust_batching, authorization, base_type};

const KEYS: Keys = &[
    "url",
    "tls",
    "token",
    "token-file",
    "acknowledgement",
    "time-fields",
    "sourcetype",
    "source",
    "host",
];
/// The token's own apply to those that are not set.
const METADATA: [&str; 3] = ["sourcetype", "source", "host"];

pub const TYPE: Type = Type {
    keys: KEYS,
    // Without one, events go to the token's own index.
    needs_topic: false,
    // An indexer may take minutes to acknowledge.
    send_timeout: Duration::from_secs(300),
    ..base_type("splunk", read)
};

#[derive(Clone, Debug, PartialEq)]
pub struct SplunkSettings {
    server: Server,
    acknowledgement: Acknowledgement,
    metadata: Vec<(&'static str, String)>,
    time_fields: Vec<String>,
}

fn read(entry: &Entry<'_, '_>) -> Result<Destination> {
    let all = entry.all();
    let token = all.secret("token")?.ok_or_else(|| all.missing("token"))?;
    let mut server = Server::read(entry, Some(authorization("Splunk", &token)?))?;
    for url in &mut server.urls {
        // Splunk shows the address with the endpoint's path.
        url.truncate(url.find("/services/collector").unwrap_or(url.len()));
    }
    let mut metadata = Vec::new();
    for key in METADATA {
        metadata.extend(all.read(key, Value::string)?.map(|text| (key, text)));
    }
    let choices = [
        ("required", Acknowledgement::Required),
        ("none", Acknowledgement::None),
    ];
    let acknowledgement = all.read("acknowledgement", |value| value.choice(&choices));
    let acknowledgement = all.reader.or_refuse(acknowledgement, || None);
    Ok(Destination::new(SplunkSettings {
        server,
        acknowledgement: acknowledgement.unwrap_or(Acknowledgement::Required),
        metadata,
        time_fields: time_fields(&all)?,
    }))
}

impl SplunkSettings {
    fn collector(&self, request: &Request<'_>, ledger: Arc<Ledger>) -> Collector {
        let metadata = self.metadata.iter().map(|(key, text)| (*key, &**text));
        let index = (request.publisher.topic.as_deref()).map(|index| ("index", index));
        let members = index.into_iter().chain(metadata);
        Collector::new(
            members
                .map(|(key, text)| format!(r#""{key}":{},"#, json!(text)))
                .collect(),
            self.time_fields.clone(),
            AckPolicy::new(self.acknowledgement),
            Acks::new(
                ledger,
                self.server.urls.clone(),
                request.publisher.send_timeout,
                request.memory_bytes,
            ),
        )
    }
}

/// A replay and a probe mean to send points that Splunk has had before, so they share no ledger
/// with live delivery. A check has no queue.
async fn ledger(request: &Request<'_>) -> Result<Arc<Ledger>, String> {
    let dir = request.own_dir.clone();
    if request.is_replay || request.is_probe || dir.as_os_str().is_empty() {
        return Ok(Arc::default());
    }
    let reading = tokio::task::spawn_blocking(move || Ledger::of_queue(&dir)).await;
    reading.map_err(|error| format!("cannot read the pending acknowledgements: {error}"))
}

#[async_trait]
impl Settings for SplunkSettings {
    fn kind(&self) -> &'static Type {
        &TYPE
    }

    fn describe(&self, table: &mut Table) {
        self.server.describe(table);
        let is_required = self.acknowledgement != Acknowledgement::None;
        table.row(
            "acknowledgement",
            if is_required { "required" } else { "none" },
        );
        self.metadata
            .iter()
            .for_each(|(key, text)| table.row(key, text));
        table.list("time-fields", &self.time_fields);
    }

    async fn connect(&self, request: Request<'_>) -> Result<Connection, String> {
        let collector = self.collector(&request, ledger(&request).await?);
        Indexing::connect(&self.server, collector, &request).await
    }

    fn unconfirmed(&self, precedent: Precedent) -> Option<Destination> {
        let was_upgraded = precedent == Precedent::DeliveredUnconfirmed;
        (was_upgraded && self.acknowledgement == Acknowledgement::Required).then(|| {
            Destination::new(Self {
                acknowledgement: Acknowledgement::Overdue,
                ..self.clone()
            })
        })
    }

    async fn would_accept(&self, request: Request<'_>) -> Result<Vec<String>, String> {
        let collector = self.collector(&request, Arc::default());
        let mut warnings = self.server.silent_nodes(&collector, &request.waits).await?;
        let client = self.server.any_node(&collector, &request.waits).await?;
        if !acknowledges(&client).await? {
            warnings.push(
                "this token has no indexer acknowledgement, so points leave the queue when Splunk \
                 answers 200, before they are indexed, and are lost if Splunk then crashes. Turn \
                 it on for the token, if your Splunk offers it"
                    .into(),
            );
        }
        warnings.extend(request.publisher.topic.as_ref().map(|index| {
            format!(
                "the collector does not say whether the index {index} exists, and Splunk drops \
                 events for a missing index; limit the token to that index, or remove topic to use \
                 the token's default index"
            )
        }));
        Ok(warnings)
    }

    fn adjust(&self, publisher: &mut PublisherSettings) {
        adjust_batching(&mut publisher.batching);
    }

    fn addresses(&self) -> Vec<Address> {
        self.server.addresses()
    }

    fn time_fields(&self) -> Option<&[String]> {
        Some(&self.time_fields)
    }
}
