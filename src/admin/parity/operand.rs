//! What an argument of `admin parity` names, and reading it.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail, ensure};
use sdp_destination::ReadBack;
use sdp_engine::{Schema as _, WrongUsage};
use sdp_formats::point::MAX_REQUEST_BYTES;
use sdp_formats::{avro, json};
use sdp_kafka_client::KafkaSettings;
use sdp_settings::Secret;

use super::summary::{DecodeAvro, Scope, Summary};
use super::topic;
use crate::compressed;
use crate::config::{self, Config, SourceConfig};
use crate::destination::kafka_client;
use crate::logging::printable;
use crate::schema::{Schema, SchemaSource};

/// Below a lake's root are the topic, year, month and day.
const MAX_FOLDER_DEPTH: usize = 8;

pub(super) struct Operand {
    place: Place,
    avro_schema: Option<String>,
    registry: Option<SchemaSource>,
}

enum Place {
    Path(PathBuf),
    Topic(KafkaSettings, String),
}

impl Operand {
    pub fn parse(text: &str, config_file: &Path) -> anyhow::Result<Self> {
        let url = text.strip_prefix("kafka://");
        let place = if let Some((servers, topic)) = url.and_then(|url| url.split_once('/')) {
            let properties = [("bootstrap.servers".into(), Secret::new(servers))].into();
            Some(Place::Topic(KafkaSettings { properties }, topic.into()))
        } else if Path::new(text).exists() {
            Some(Place::Path(text.into()))
        } else if config_file.exists() {
            configured(text, &config::load_to_start(config_file)?)
        } else {
            None
        };
        let Some(place) = place else {
            bail!(WrongUsage(format!(
                "\"{}\" is no file or folder, no kafka://HOST:PORT/TOPIC, and no source or \
                 kafka, file or local parquet publisher in {}; for a source with a `topic-pattern`, \
                 write NAME:TOPIC",
                printable(text),
                config_file.display()
            )));
        };
        let config = config::load_for_admin(config_file).ok();
        let registry = config.as_ref().and_then(|config| {
            let is_read =
                |it: &&SourceConfig| matches!(&place, Place::Topic(_, topic) if it.reads(topic));
            let own = config
                .sources
                .iter()
                .filter(is_read)
                .find_map(|it| it.schema.clone());
            own.or(config.schema.clone())
                .filter(|it| matches!(it, SchemaSource::Registry(_)))
        });
        Ok(Self {
            registry,
            place,
            avro_schema: config.and_then(|config| config.avro_schema),
        })
    }

    /// As the service does: bare, or after Confluent's prefix.
    fn decode_avro(&self) -> anyhow::Result<DecodeAvro> {
        let bare = avro::Decoder::new(self.avro_schema.as_deref()).map_err(|it| anyhow!(it))?;
        let framed = bare.framed().map_err(|it| anyhow!(it))?;
        let registry = self
            .registry
            .as_ref()
            .map(|it| Schema::new(it, PathBuf::new()));
        Ok(Box::new(move |record, out| {
            match (avro::registry_id(record), &registry) {
                _ if bare.to_json(record, out).is_ok() => true,
                (Some(id), Some(registry)) => {
                    if registry.registered(id).is_none() {
                        _ = crate::host::block_on(async { Ok(registry.ask_for(id).await) });
                    }
                    matches!(registry.registered(id), Some(Ok(own)) if own.to_json(record, out).is_ok())
                }
                _ => framed.to_json(record, out).is_ok(),
            }
        }))
    }

    pub fn summarise(&self, scope: &Scope) -> anyhow::Result<Summary> {
        let mut summary = Summary::new(scope, self.decode_avro()?);
        match &self.place {
            Place::Topic(settings, name) => topic::read(settings, name, &mut summary)?,
            Place::Path(path) if path.is_dir() || is_parquet(path) => {
                let files = read_lake(path, MAX_FOLDER_DEPTH, &mut summary)?;
                ensure!(files > 0, "it holds no .parquet file");
            }
            Place::Path(path) => read_lines(path, &mut summary)?,
        }
        Ok(summary.finish())
    }
}

fn configured(text: &str, config: &Config) -> Option<Place> {
    let named = |name: &str, topic: Option<&str>| {
        let on = |settings: &KafkaSettings, own: &str| {
            Some(Place::Topic(settings.clone(), topic.unwrap_or(own).into()))
        };
        let Some(publisher) = config.publishers.iter().find(|it| it.name == name) else {
            let source = config.sources.iter().find(|it| it.name == name)?;
            // A pattern is no one topic, so the operand must name one.
            if source.pattern.is_some() && topic.is_none() {
                return None;
            }
            return on(&source.consumer, &source.topic);
        };
        let own = publisher.topic.as_deref().unwrap_or_default();
        if let Some(settings) = kafka_client(&publisher.destination) {
            return on(settings, own);
        }
        match publisher.destination.read_back(topic.unwrap_or(own))? {
            ReadBack::Lines(path) | ReadBack::Folder(path) => Some(Place::Path(path)),
        }
    };
    named(text, None).or_else(|| {
        let (name, topic) = text.rsplit_once(':')?;
        named(name, Some(topic))
    })
}

fn is_parquet(path: &Path) -> bool {
    (path.extension()).is_some_and(|extension| extension.eq_ignore_ascii_case("parquet"))
}

/// Returns how many files there were.
fn read_lake(path: &Path, depth: usize, summary: &mut Summary) -> anyhow::Result<usize> {
    if path.is_dir() {
        ensure!(depth > 0, "{} lies too deep for a lake", path.display());
        let read = |entry: std::io::Result<std::fs::DirEntry>| {
            read_lake(&entry?.path(), depth - 1, summary)
        };
        return path.read_dir()?.map(read).sum();
    }
    if is_parquet(path) {
        read_parquet(path, summary).with_context(|| path.display().to_string())?;
    }
    Ok(is_parquet(path).into())
}

#[cfg(feature = "parquet")]
fn read_parquet(path: &Path, summary: &mut Summary) -> anyhow::Result<()> {
    sdp_lake::rows(File::open(path)?, |row| {
        summary.add_point(row.point);
        Ok(())
    })
}

#[cfg(not(feature = "parquet"))]
fn read_parquet(_: &Path, _: &mut Summary) -> anyhow::Result<()> {
    bail!("this needs a build with the `parquet` feature, as the packages are")
}

/// Each line is a point or a message, as `admin export` and the file publisher write them.
fn read_lines(path: &Path, summary: &mut Summary) -> anyhow::Result<()> {
    let mut file = File::open(path)?;
    let text = compressed::unpack(compressed::start_of(&mut file)?, file)?;
    let (mut file, mut line) = (BufReader::new(text), Vec::new());
    for number in 1_u64.. {
        line.clear();
        let mut bounded = file.by_ref().take(MAX_REQUEST_BYTES as u64 + 1);
        if bounded.read_until(b'\n', &mut line)? == 0 {
            break;
        }
        ensure!(
            line.len() <= MAX_REQUEST_BYTES,
            "line {number} is longer than 16 MiB"
        );
        if number == 1
            && let Err(error) = json::check_point(&line)
            && matches!(error.cause, json::Cause::Utf16 | json::Cause::Gzip)
        {
            bail!("{error}");
        }
        let text = line
            .strip_prefix(b"\xEF\xBB\xBF")
            .unwrap_or(&line)
            .trim_ascii();
        ensure!(
            text != b"[" && text != b"{",
            "line {number} starts a value that spans lines; put each on one line with `jq -c .`"
        );
        if !text.is_empty() {
            summary.add_message(text, |_, _| true);
        }
    }
    Ok(())
}
