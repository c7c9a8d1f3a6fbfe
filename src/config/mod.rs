//! The YAML configuration.
//!
//! Each module turns one part of the file into its part of [`Config`].

mod avro;
mod cross_checks;
mod filter;
mod forwarder;
mod model;
mod origin;
mod placement;
mod publisher;
pub mod queue_dir;
mod routing;
mod sources;
#[cfg(test)]
mod tests;
mod topic_pattern;
pub mod written_paths;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use sdp_settings::{ConfigError, Purpose, Reader, Result, Secret, Section, keys, read_text, tree};

pub use self::forwarder::DEFAULT_QUEUE_DIR;
pub use self::model::*;
use self::origin::Written;
pub use self::origin::{Listener, Origin};
use self::placement::Survey;
pub use self::publisher::key_field_names;
pub use self::topic_pattern::{Namesake, TopicPattern};

pub const DEFAULT_FILE: &str = "/etc/sdp-forwarder/config.yml";

pub fn load(path: &Path) -> Result<Config> {
    load_to_start(path)?.accepted()
}

/// As [`load_to_start`], with another environment.
pub fn load_with(path: &Path, environment: &dyn Fn(&str) -> Option<String>) -> Result<Config> {
    let (text, variables) = (read(path)?, RefCell::new(BTreeMap::new()));
    let noting = |name: &str| {
        let value = environment(name)?;
        (variables.borrow_mut()).insert(name.to_owned(), Secret::new(&value));
        Some(value)
    };
    let mut config = resolve(&text, &Reader::new(path, Purpose::Run, &noting))?;
    config.origin.written = Arc::new(Written {
        path: path.to_owned(),
        text: Secret::new(text),
        variables: variables.take(),
    });
    Ok(config)
}

/// What [`load_with`] would give if all were as in `origin`.
pub fn again(origin: &Origin) -> Result<Config> {
    read_again(origin, resolve)
}

/// As [`again`], with no publishers and no sources.
pub fn listeners_again(origin: &Origin) -> Result<Config> {
    read_again(origin, |text, reader| {
        let tree = parse_tree(text, reader)?;
        let mut config = forwarder::read(&Section::root(reader, &tree)?.section("forwarder")?)?;
        (config.origin.files, config.refusals) = (reader.named_files(), reader.refusals());
        Ok(config)
    })
}

fn read_again(origin: &Origin, read: fn(&str, &Reader) -> Result<Config>) -> Result<Config> {
    let written = &origin.written;
    let environment = |name: &str| Some(written.variables.get(name)?.expose().to_owned());
    let reader = Reader::new(&written.path, Purpose::Run, &environment);
    let reader = reader.with_files(origin.files.clone());
    let mut config = read(written.text.expose(), &reader)?;
    config.origin.written = written.clone();
    Ok(config)
}

/// As [`load`], but the file may have [`Config::refusals`].
pub fn load_to_start(path: &Path) -> Result<Config> {
    load_with(path, &from_environment)
}

/// Whether it is in the folder that the packaged unit reads.
pub fn is_packaged(path: &Path) -> bool {
    std::path::absolute(path).is_ok_and(|it| it.parent() == Path::new(DEFAULT_FILE).parent())
}

/// As [`load`], for a command that only looks at the queues. Whoever runs it may lack the
/// service's environment and secrets, so a destination that cannot be resolved is left blank.
pub fn load_for_admin(path: &Path) -> Result<Config> {
    let reader = Reader::new(path, Purpose::Admin, &from_environment);
    resolve(&read(path)?, &reader)
}

/// `path` names the file in errors, and relative paths start from its folder.
pub fn parse(text: &str, path: &Path) -> Result<Config> {
    resolve(text, &Reader::new(path, Purpose::Run, &from_environment))?.accepted()
}

pub fn from_environment(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

fn read(path: &Path) -> Result<String> {
    read_text(path).map_err(|cause| {
        let advice = match cause.kind() {
            std::io::ErrorKind::NotFound => {
                "; give the path of the configuration file with --config FILE"
            }
            _ => "",
        };
        ConfigError::new(path, None, format!("cannot read the file: {cause}{advice}"))
    })
}

fn parse_tree(text: &str, reader: &Reader) -> Result<Rc<tree::Node>> {
    tree::parse(text).map_err(|fault| reader.error(fault.line, fault.message))
}

fn resolve(text: &str, reader: &Reader) -> Result<Config> {
    let tree = parse_tree(text, reader)?;
    let root = Section::root(reader, &tree)?;
    let survey = Survey::of(&root);
    // A key in the wrong place is often why one is missing from the right place.
    let mut config = settings(&root).map_err(|error| error.along_with(&reader.refusals()))?;
    placement::lost_filters::apply(&survey, &mut config);
    placement::lost_avro::apply(&survey, &mut config);
    avro::rule_out_guesses(&root.section("forwarder")?.section("kafka")?, &mut config);
    if reader.purpose == Purpose::Run {
        placement::holds::apply(&survey, &mut config);
    }
    config.origin.files = reader.named_files();
    config.notices = reader.notices();
    config.refusals = reader.refusals();
    Ok(config)
}

fn settings(root: &Section) -> Result<Config> {
    let reader = root.reader;
    root.allow_foreign(&[keys::ROOT])?;

    let own = root.section("forwarder")?;
    let mut config = forwarder::read(&own)?;
    let mut publishers = publisher::read_all(root, &own.section("queue")?)?;
    cross_checks::refuse_unclear_renames(reader, &mut publishers);
    if reader.purpose == Purpose::Run {
        cross_checks::run(reader, &config, &publishers)?;
    }
    config.publishers = publishers.into_iter().map(|entry| entry.config).collect();
    if reader.purpose == Purpose::Run {
        cross_checks::check_memory(reader, &own, &config)?;
        config.sources = sources::read_all(&own, &config)?;
        cross_checks::check_selectable(root, &config)?;
    } else {
        config.sources = sources::read_for_admin(&own);
    }
    Ok(config)
}
