//! The YAML configuration.
//!
//! `yaml` keeps the line of every key, `section` and `value` read settings from that tree, and
//! the other modules each turn one part of the file into its part of [`Config`].

mod address;
mod cross_checks;
mod error;
mod eventhub;
mod forwarder;
mod kafka;
mod keys;
mod lake;
mod model;
mod publisher;
mod pulsar;
mod reader;
mod schema;
mod section;
mod sources;
mod spelling;
#[cfg(test)]
mod tests;
mod value;
mod yaml;

use std::path::Path;

pub use error::ConfigError;
pub use eventhub::connection_string_part;
pub use kafka::is_secret_property;
pub use model::*;
pub use reader::read_text;
use reader::{Purpose, Reader};
use section::Section;

type Result<T, E = ConfigError> = std::result::Result<T, E>;

pub fn load(path: &Path) -> Result<Config> {
    parse(&read(path)?, path)
}

/// As [`load`], for a command that only looks at the queues. Whoever runs it may lack the
/// service's environment and secrets, so a destination that cannot be resolved is left blank.
pub fn load_for_admin(path: &Path) -> Result<Config> {
    let reader = Reader::new(path, Purpose::Admin, &from_environment);
    resolve(&read(path)?, &reader)
}

/// `path` names the file in errors, and relative paths start from its folder.
pub fn parse(text: &str, path: &Path) -> Result<Config> {
    resolve(text, &Reader::new(path, Purpose::Run, &from_environment))
}

fn from_environment(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

fn read(path: &Path) -> Result<String> {
    reader::read_text(path).map_err(|cause| {
        let advice = match cause.kind() {
            std::io::ErrorKind::NotFound => "; name the configuration with --config FILE",
            _ => "",
        };
        ConfigError::new(path, None, format!("cannot read it: {cause}{advice}"))
    })
}

fn resolve(text: &str, reader: &Reader) -> Result<Config> {
    let tree = yaml::parse(text).map_err(|fault| reader.error(fault.line, fault.message))?;
    let root = Section::root(reader, &tree)?;
    root.allow_foreign(&[keys::ROOT])?;

    let own = root.section("forwarder")?;
    let mut config = forwarder::read(&own)?;
    let publishers = publisher::read_all(&root, &own.section("queue")?)?;
    if reader.purpose == Purpose::Run {
        cross_checks::run(reader, &config, &publishers)?;
    }
    config.publishers = publishers.into_iter().map(|entry| entry.config).collect();
    if reader.purpose == Purpose::Run {
        config.sources = sources::read_all(&own, &config)?;
    }
    config.notices = reader.notices();
    Ok(config)
}
