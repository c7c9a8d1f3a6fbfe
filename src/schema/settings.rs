//! `schema`, of the forwarder or of a source.

use std::path::PathBuf;

use sdp_settings::{Login, Purpose, Result, Section, keys};

use super::Rules;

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
    pub login: Option<Login>,
}

/// A source's `topic` gives the default subject.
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
        Rules::new(&file.file_text()?).map_err(|cause| file.error(cause))?;
        return file.path().map(SchemaSource::File);
    }
    let registry = section.section("registry")?;
    registry.allow_only(&[keys::SCHEMA_REGISTRY, keys::LOGIN])?;
    let has_login = keys::LOGIN.iter().any(|key| registry.mentions(key));
    Ok(SchemaSource::Registry(SchemaRegistry {
        url: registry.require("url")?.url(&["http", "https"])?,
        subject: match topic.filter(|_| !registry.mentions("subject")) {
            Some(topic) => format!("{topic}-value"),
            None => registry.require("subject")?.string()?,
        },
        login: has_login.then(|| registry.login()).transpose()?,
    }))
}
