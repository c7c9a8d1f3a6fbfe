//! An `elasticsearch` publisher's settings.

use async_trait::async_trait;
use sdp_destination::table::Table;
use sdp_destination::{Destination, Entry, Request, Settings, Type, time_fields};
use sdp_engine::connection::{Connection, Precedent};
use sdp_engine::settings::PublisherSettings;
use sdp_settings::address::Address;
use sdp_settings::keys::Keys;
use sdp_settings::{Result, Secret, Section, Value};

use super::bulk::Bulk;
use super::guard::Guard;
use super::index_name::{self, IndexName};
use super::obstacles::Obstacles;
use crate::{Indexing, Server, adjust_batching, authorization, base_type};

const KEYS: Keys = &[
    "url",
    "tls",
    "api-key",
    "api-key-file",
    "username",
    "password",
    "password-file",
    "add-timestamp",
    "manage-template",
    "time-fields",
];

pub const TYPE: Type = Type {
    keys: KEYS,
    check_topic: |value| index_name::check(value.text()).map_err(|what| value.expected(what)),
    ..base_type("elasticsearch", read)
};

#[derive(Clone, Debug, PartialEq)]
pub struct ElasticsearchSettings {
    server: Server,
    adds_timestamp: bool,
    manages_template: bool,
    /// Its queue has delivered before, so a wrong mapping does not stop it. No file can set this.
    has_delivered: bool,
    time_fields: Vec<String>,
}

fn read(entry: &Entry<'_, '_>) -> Result<Destination> {
    let all = entry.all();
    // A fallback has no name, and no senders of its own.
    if let Some(topic) = all.filled("topic")?.filter(|it| it.text().contains('%'))
        && entry.own.mentions("name")
        && !all.mentions("input-topics")
    {
        topic.notice(
            "this index name has a date pattern, so no sender's topic will match it; set \
             input-topics to the topics that senders use, such as [sdp]",
        );
    }
    let manages_template = all.read("manage-template", Value::boolean);
    let manages_template = all.reader.or_refuse(manages_template, || None);
    Ok(Destination::new(ElasticsearchSettings {
        server: Server::read(entry, login(&all)?)?,
        adds_timestamp: all.read("add-timestamp", Value::boolean)?.unwrap_or(true),
        manages_template: manages_template.unwrap_or(true),
        has_delivered: false,
        time_fields: time_fields(&all)?,
    }))
}

fn login(all: &Section) -> Result<Option<Secret>> {
    let has_user = ["username", "password", "password-file"]
        .iter()
        .any(|key| all.mentions(key));
    match all.secret("api-key")? {
        Some(key) if has_user => {
            Err(key.error("a username or a password is set too; keep one way to log in"))
        }
        // The server shows a key both encoded and as its two parts.
        Some(key) if key.text().contains(':') => Ok(Some(encoded("ApiKey", key.text()))),
        Some(key) => authorization("ApiKey", &key).map(Some),
        None if has_user => {
            let login = all.login()?;
            Ok(Some(encoded(
                "Basic",
                &format!("{}:{}", login.username, login.password.expose()),
            )))
        }
        None => Ok(None),
    }
}

fn encoded(scheme: &str, pair: &str) -> Secret {
    Secret::new(format!(
        "{scheme} {}",
        sdp_formats::text::base64(pair.as_bytes())
    ))
}

impl ElasticsearchSettings {
    fn bulk(&self, request: &Request<'_>) -> Bulk {
        let send_timeout = request.publisher.send_timeout;
        Bulk {
            index: IndexName::new(request.topic),
            adds_timestamp: self.adds_timestamp,
            time_fields: self.time_fields.clone(),
            obstacles: Obstacles::default(),
            guard: (self.manages_template).then(|| Guard::new(self.has_delivered, send_timeout)),
        }
    }
}

#[async_trait]
impl Settings for ElasticsearchSettings {
    fn kind(&self) -> &'static Type {
        &TYPE
    }

    fn describe(&self, table: &mut Table) {
        self.server.describe(table);
        table.row("add-timestamp", self.adds_timestamp);
        table.row("manage-template", self.manages_template);
        table.list("time-fields", &self.time_fields);
    }

    async fn connect(&self, request: Request<'_>) -> Result<Connection, String> {
        Indexing::connect(&self.server, self.bulk(&request), &request).await
    }

    fn unconfirmed(&self, _: Precedent) -> Option<Destination> {
        self.manages_template.then(|| {
            Destination::new(Self {
                has_delivered: true,
                ..self.clone()
            })
        })
    }

    async fn would_accept(&self, request: Request<'_>) -> Result<Vec<String>, String> {
        let bulk = self.bulk(&request);
        let mut warnings = self.server.silent_nodes(&bulk, &request.waits).await?;
        let client = self.server.any_node(&bulk, &request.waits).await?;
        warnings.extend(super::check::would_accept(&client, &bulk).await?);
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
