//! `schema`, of the forwarder or of a source.

use std::path::PathBuf;

use sdp_engine::settings::TOPIC_PLACEHOLDER;
use sdp_settings::{Login, Purpose, Renewable, Result, Section, keys};

use super::rules::Rules;

#[derive(Clone, Debug, PartialEq)]
pub enum SchemaSource {
    File(PathBuf),
    Registry(SchemaRegistry),
    /// For `admin`, which may lack the service's secrets: why the settings cannot be read.
    Unresolved(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct SchemaRegistry {
    pub url: String,
    pub subject: String,
    /// Whether it is a source's, and its subject has `{topic}`.
    pub is_by_topic: bool,
    pub login: Option<Renewable<Login>>,
}

impl SchemaRegistry {
    pub fn subject_of(&self, topic: &str) -> String {
        match self.is_by_topic {
            true => self.subject.replace(TOPIC_PLACEHOLDER, topic),
            false => self.subject.clone(),
        }
    }
}

/// Has every client that was made from `in_use` log in as `new` says.
pub fn renew_login(in_use: &Option<SchemaSource>, new: &Option<SchemaSource>) {
    if let (Some(SchemaSource::Registry(in_use)), Some(SchemaSource::Registry(new))) = (in_use, new)
        && let (Some(in_use), Some(new)) = (&in_use.login, &new.login)
    {
        in_use.renew(new.latest());
    }
}

/// A source's `topic` gives the default subject. One that reads many topics passes `{topic}`.
pub fn read(own: &Section, topic: Option<&str>) -> Result<Option<SchemaSource>> {
    if !own.mentions("schema") {
        return Ok(None);
    }
    match own
        .section("schema")
        .and_then(|section| source(&section, topic))
    {
        Err(error) if own.reader.purpose == Purpose::Admin => {
            Ok(Some(SchemaSource::Unresolved(error.to_string())))
        }
        source => source.map(Some),
    }
}

fn source(section: &Section, topic: Option<&str>) -> Result<SchemaSource> {
    section.allow_only(&[keys::SCHEMA])?;
    if section.mentions("file") == section.mentions("registry") {
        return Err(section.error("needs either `file` or `registry`"));
    }
    if section.mentions("file") {
        let file = section.require("file")?;
        Rules::new(&file.file_text_until_reload()?).map_err(|cause| file.error(cause))?;
        return file.path().map(SchemaSource::File);
    }
    let registry = section.section("registry")?;
    registry.allow_only(&[keys::SCHEMA_REGISTRY, keys::LOGIN])?;
    let has_login = keys::LOGIN.iter().any(|key| registry.mentions(key));
    let url = registry.require("url")?.url(&["http", "https"])?;
    let subject = match topic.filter(|_| !registry.mentions("subject")) {
        Some(topic) => format!("{topic}-value"),
        None => registry.require("subject")?.string()?,
    };
    if topic.is_none() && subject.contains(TOPIC_PLACEHOLDER) {
        let advice = "{topic} stands for a topic only in a source's own `schema`; move it there";
        registry.require("subject")?.notice(advice);
    }
    Ok(SchemaSource::Registry(SchemaRegistry {
        url,
        is_by_topic: topic.is_some() && subject.contains(TOPIC_PLACEHOLDER),
        subject,
        login: (has_login.then(|| registry.login().map(Renewable::new))).transpose()?,
    }))
}
