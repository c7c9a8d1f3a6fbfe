//! A `splunk` publisher's settings.

use std::time::Duration;

use async_trait::async_trait;
use sdp_engine::connection::Connection;
use sdp_engine::settings::PublisherSettings;
use serde_json::json;

use super::collector::Collector;
use crate::destination::indexing::{self, Indexing, Server, authorization};
use crate::destination::table::Table;
use crate::destination::{Destination, Entry, Request, Settings, Type, time_fields};
use crate::yaml::address::Address;
use crate::yaml::keys::Keys;
use crate::yaml::{Result, Value};

const KEYS: Keys = &[
    "url",
    "tls",
    "token",
    "token-file",
    "time-fields",
    "sourcetype",
    "source",
    "host",
];
/// The token's own apply to those that are not set.
const METADATA: [&str; 3] = ["sourcetype", "source", "host"];

pub const TYPE: Type = Type {
    name: "splunk",
    keys: KEYS,
    read,
    // An indexer may take minutes to acknowledge.
    send_timeout: Duration::from_secs(300),
    ..indexing::TYPE
};

#[derive(Clone, Debug, PartialEq)]
pub struct SplunkSettings {
    server: Server,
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
    Ok(Destination::Splunk(SplunkSettings {
        server,
        metadata,
        time_fields: time_fields(&all)?,
    }))
}

impl SplunkSettings {
    fn collector(&self, request: &Request<'_>) -> Collector {
        let metadata = self.metadata.iter().map(|(key, text)| (*key, &**text));
        let members = [("index", request.topic)].into_iter().chain(metadata);
        Collector::new(
            members
                .map(|(key, text)| format!(r#""{key}":{},"#, json!(text)))
                .collect(),
            self.time_fields.clone(),
            request.publisher.send_timeout,
        )
    }
}

#[async_trait]
impl Settings for SplunkSettings {
    fn kind(&self) -> &'static Type {
        &TYPE
    }

    fn describe(&self, table: &mut Table) {
        self.server.describe(table);
        self.metadata
            .iter()
            .for_each(|(key, text)| table.row(key, text));
        table.list("time-fields", &self.time_fields);
    }

    async fn connect(&self, request: Request<'_>) -> Result<Box<dyn Connection>, String> {
        Indexing::connect(&self.server, self.collector(&request)).await
    }

    async fn would_accept(&self, request: Request<'_>) -> Result<Vec<String>, String> {
        let collector = self.collector(&request);
        let mut warnings = self.server.silent_nodes(&collector).await?;
        let client = self.server.any_node(&collector).await?;
        if !Collector::acknowledges(&client).await? {
            warnings.push(
                "this token has no indexer acknowledgement, so points are released on a 200, which \
                 comes before they are indexed: a Splunk that crashes then loses them. Turn it on \
                 for the token, if your Splunk offers it"
                    .into(),
            );
        }
        warnings.push(format!(
            "the collector does not tell whether the index {} exists and the token may use it; \
             Splunk drops events for one that is missing, so search for the first points",
            request.topic
        ));
        Ok(warnings)
    }

    fn adjust(&self, publisher: &mut PublisherSettings) {
        indexing::adjust(&mut publisher.batching);
    }

    fn addresses(&self) -> Vec<Address> {
        self.server.addresses()
    }

    fn time_fields(&self) -> Option<&[String]> {
        Some(&self.time_fields)
    }
}
