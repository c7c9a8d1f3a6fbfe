//! What an argument of `admin parity` names, and reading it.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::{anyhow, bail, ensure};
use sdp_destination::ReadBack;
use sdp_engine::WrongUsage;
use sdp_formats::avro::Times;
use sdp_formats::confluent::SchemaTag;
use sdp_formats::point::MAX_REQUEST_BYTES;
use sdp_formats::{avro, json};
use sdp_kafka_client::KafkaSettings;
use sdp_settings::Secret;

use super::lake;
use super::summary::{DecodeAvro, Scope, Summary};
use super::topic::Topic;
use crate::compressed;
use crate::config::{self, Config, SourceConfig};
use crate::destination::kafka_client;
use crate::logging::printable;
use crate::schema::{self, SchemaRegistry, SchemaSource};

pub(super) struct Operand {
    place: Place,
    avro_schema: Option<String>,
    registry: Option<SchemaRegistry>,
}

enum Place {
    Path(PathBuf),
    Topic(KafkaSettings, String),
}

impl Operand {
    /// Unless it names a publisher, its Avro is taken to have the fields of the `other` operand's.
    pub fn parse(text: &str, other: &str, config_file: &Path) -> anyhow::Result<Self> {
        let url = text.strip_prefix("kafka://");
        let place = if let Some((servers, topic)) = url.and_then(|url| url.split_once('/')) {
            let properties = [("bootstrap.servers".into(), Secret::new(servers))].into();
            let client = KafkaSettings {
                properties,
                ..KafkaSettings::default()
            };
            Some(Place::Topic(client, topic.into()))
        } else if Path::new(text).exists() {
            Some(Place::Path(text.into()))
        } else if config_file.exists() {
            configured(text, &config::load_to_start(config_file)?)
        } else {
            None
        };
        let Some(place) = place else {
            bail!(WrongUsage(format!(
                "cannot find \"{}\"; give a file, a folder, kafka://HOST:PORT/TOPIC, or the name \
                 of a source or of a kafka, file or local parquet publisher in {}. For a source \
                 with a `topic-pattern`, write NAME:TOPIC",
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
            let SchemaSource::Registry(mut registry) = own.or(config.schema.clone())? else {
                return None;
            };
            if let Place::Topic(_, topic) = &place {
                registry.subject = registry.subject_of(topic);
            }
            Some(registry)
        });
        let names = [text, other].map(|it| [it, it.rsplit_once(':').map_or(it, |(name, _)| name)]);
        Ok(Self {
            registry,
            place,
            avro_schema: config.and_then(|it| it.avro_schema_of(names.into_iter().flatten())),
        })
    }

    /// As the service does: by the schema that a header names, or bare, or after Confluent's prefix.
    fn decode_avro(&self, times: Times) -> anyhow::Result<DecodeAvro> {
        let bare = avro::Decoder::new(self.avro_schema.as_deref()).map_err(|it| anyhow!(it))?;
        let framed = bare.framed().map_err(|it| anyhow!(it))?;
        let registry = self.registry.clone().map(schema::uncached);
        Ok(Box::new(move |header, record, out| {
            let Some(registry) = &registry else {
                return bare.to_json_with(record, times, out).is_ok()
                    || framed.to_json_with(record, times, out).is_ok();
            };
            if header.is_none() && bare.to_json_with(record, times, out).is_ok() {
                return true;
            }
            let Ok(Some(tag)) = SchemaTag::of(header, record) else {
                return false;
            };
            if registry.registered(tag).is_none() {
                _ = crate::host::block_on(async { Ok(registry.ask_for(tag).await) });
            }
            matches!(registry.registered(tag), Some(Ok(own)) if own.to_json_with(record, times, out).is_ok())
        }))
    }

    pub fn lake(&self) -> Option<&Path> {
        match &self.place {
            Place::Path(path) if is_lake(path) => Some(path),
            _ => None,
        }
    }

    /// With `seek_ms`, a topic is read only as far back as it may have points of that time.
    pub fn read(&self, scope: &Scope, seek_ms: Option<i64>) -> anyhow::Result<Side> {
        let times = (scope.as_stored.as_ref()).map_or(Times::Counts, |_| Times::Unmistakable);
        let (mut summary, mut partly_read) = (Summary::new(scope, self.decode_avro(times)?), None);
        summary.with_progress(|summary| match &self.place {
            Place::Topic(settings, name) => {
                let topic = partly_read.insert(Topic::open(settings, name)?);
                match seek_ms {
                    Some(since_ms) => topic.read_since(since_ms, summary),
                    None => topic.read_rest(summary),
                }
            }
            Place::Path(path) if is_lake(path) => lake::read(path, summary),
            Place::Path(path) => read_lines(path, summary),
        })?;
        Ok(Side {
            summary,
            partly_read: partly_read.filter(|it| it.unread_offsets() > 0),
        })
    }
}

/// What has been read of an operand.
pub(super) struct Side {
    pub summary: Summary,
    partly_read: Option<Topic>,
}

impl Side {
    /// Those that a seek has passed over.
    pub fn unread_offsets(&self) -> u64 {
        self.partly_read.as_ref().map_or(0, Topic::unread_offsets)
    }

    pub fn read_rest(&mut self) -> anyhow::Result<()> {
        match self.partly_read.take() {
            Some(mut topic) => self.summary.with_progress(|it| topic.read_rest(it)),
            None => Ok(()),
        }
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

fn is_lake(path: &Path) -> bool {
    path.is_dir() || (path.extension()).is_some_and(|it| it.eq_ignore_ascii_case("parquet"))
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
            summary.add_message(None, text, |_, _| true);
        }
    }
    Ok(())
}
