//! `forwarder.schema`.

use super::reader::Purpose;
use super::section::Section;
use super::{Result, SchemaRegistry, SchemaSource, keys};
use crate::schema::Rules;

pub fn read(own: &Section) -> Result<Option<SchemaSource>> {
    if !own.mentions("schema") {
        return Ok(None);
    }
    match own.section("schema").and_then(|section| source(&section)) {
        Err(error) if own.reader.purpose == Purpose::Admin => {
            Ok(Some(SchemaSource::Unresolved(error.to_string())))
        }
        source => source.map(Some),
    }
}

fn source(section: &Section) -> Result<SchemaSource> {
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
        subject: registry.require("subject")?.string()?,
        login: has_login.then(|| registry.login()).transpose()?,
    }))
}
