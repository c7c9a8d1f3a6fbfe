//! `forwarder.sources`: Kafka topics to read.

mod feeds;
mod loops;

use std::time::Duration;

use sdp_destination::Destination;
use sdp_engine::settings::{PublisherSettings, TOPIC_PLACEHOLDER};
use sdp_kafka::ProducerSettings;
use sdp_kafka_client::KafkaSettings;
use sdp_kafka_client::settings::{self as kafka, have_a_broker_in_common};
use sdp_lake::LakeSettings;
use sdp_settings::{Result, Section, Value, keys};

use super::{Commit, Config, PublisherConfig, SourceConfig, TopicPattern, cross_checks};
use crate::schema;

const MAX_SOURCES: usize = 64;
const DEAD_LETTER_TIMEOUT: Duration = Duration::from_secs(30);

/// `config` has its publishers already.
pub fn read_all(own: &Section, config: &Config) -> Result<Vec<SourceConfig>> {
    let sections = own.sections("sources")?;
    if sections.len() > MAX_SOURCES {
        return Err(own.error(format!("may have {MAX_SOURCES} sources at most")));
    }
    let mut sources: Vec<SourceConfig> = Vec::new();
    for section in &sections {
        let source = read(section, config, sections.len() == 1)?;
        if sources.iter().any(|other| other.name == source.name) {
            return Err(section.error("has the name of another source; give each its own `name`"));
        }
        let brokers = kafka::brokers(&source.consumer);
        if cross_checks::own_listener(config, &brokers).is_some() {
            return Err(section
                .error("points at the forwarder's own listener; set the real broker's address"));
        }
        sources.push(source);
    }
    share_groups(&sections, &mut sources)?;
    feeds::check(&sections, &mut sources, config);
    for (section, source) in sections.iter().zip(&mut sources) {
        let is_lake = |it: &&PublisherConfig| it.destination.is::<LakeSettings>();
        let lakes = config
            .publishers
            .iter()
            .filter(is_lake)
            .map(|it| it.name.clone());
        source.lakes = lakes.filter(|it| source.publishers.contains(it)).collect();
        source.commit = commit(section, source);
    }
    loops::check(&sections, &mut sources, &config.publishers)?;
    Ok(sources)
}

fn commit(section: &Section, source: &SourceConfig) -> Commit {
    let default = match !source.lakes.is_empty() && source.lakes.len() == source.publishers.len() {
        true => Commit::Delivered,
        false => Commit::Stored,
    };
    let given = section.read("commit", |it| it.choice(&Commit::CHOICES));
    (section.reader.or_refuse(given, || None)).unwrap_or(default)
}

/// Its `topic` or its `topic-pattern`, as that is written, and the pattern if it is one.
fn topics(section: &Section) -> Result<(String, Option<TopicPattern>)> {
    let Some(pattern) = section.filled("topic-pattern")? else {
        let topic = section.require("topic")?;
        kafka::check_topic(&topic)?;
        return Ok((topic.string()?, None));
    };
    if section.filled("topic")?.is_some() {
        return Err(pattern.error("cannot be combined with `topic`; remove one of the two"));
    }
    Ok((pattern.string()?, Some(TopicPattern::read(&pattern)?)))
}

/// As much as `admin` needs to judge the points that it stores: each source's schema.
pub fn read_for_admin(own: &Section) -> Vec<SourceConfig> {
    let source = |section: &Section| {
        let (topic, pattern) = topics(section).ok()?;
        let in_names = pattern.as_ref().map_or(&*topic, |_| TOPIC_PLACEHOLDER);
        let name = section.read("name", Value::string).ok()?;
        Some(SourceConfig {
            name: name.unwrap_or_else(|| topic.clone()),
            schema: schema::read(section, Some(in_names)).ok()?,
            topic,
            pattern,
            commit: Commit::Stored,
            consumer: KafkaSettings::default(),
            publishers: Vec::new(),
            lakes: Vec::new(),
            namesakes: Vec::new(),
            dead_letters: None,
            hold: None,
        })
    };
    own.sections("sources")
        .iter()
        .flatten()
        .filter_map(source)
        .collect()
}

/// Kafka divides a topic's partitions among the members of a group. So that each publisher still
/// gets every point, such sources all feed the publishers of each.
fn share_groups(sections: &[Section], sources: &mut [SourceConfig]) -> Result<()> {
    let written = sources.to_vec();
    for (section, source) in sections.iter().zip(sources) {
        let is_fellow = |other: &&SourceConfig| {
            let group = |it: &SourceConfig| it.consumer.get("group.id").map(String::from);
            let reads_topic_of = |one: &SourceConfig, other: &SourceConfig| {
                other.pattern.is_none() && one.reads(&other.topic)
            };
            other.name != source.name
                && (other.topic == source.topic
                    || reads_topic_of(other, source)
                    || reads_topic_of(source, other))
                && group(other) == group(source)
        };
        for fellow in written.iter().filter(is_fellow).collect::<Vec<_>>() {
            let key = source.pattern.as_ref().map_or("topic", |_| "topic-pattern");
            let (name, topic) = (&fellow.name, section.require(key)?);
            if (&fellow.topic, &fellow.pattern) != (&source.topic, &source.pattern) {
                if fellow.publishers != source.publishers {
                    topic.notice(format!(
                        "source `{name}` has the same group.id, so if both read the same cluster, \
                         neither will read the topics that they have in common; give each its own \
                         group.id"
                    ));
                }
            } else if !have_a_broker_in_common(&source.consumer, &fellow.consumer) {
                if fellow.publishers != source.publishers {
                    topic.notice(format!(
                        "source `{name}` has the same topic and group.id, so if both use the same \
                         cluster, neither will read; give each its own group.id"
                    ));
                }
            } else if fellow.schema != source.schema {
                return Err(section.error(format!("shares its topic and group with source `{name}`, but not its schema; give each its own group.id")));
            } else {
                topic.notice(format!(
                    "source `{name}` has the same topic and group.id, so each source feeds the \
                     publishers of both; give each its own group.id to separate them"
                ));
                let others = fellow
                    .publishers
                    .iter()
                    .filter(|it| !source.publishers.contains(it));
                source
                    .publishers
                    .extend(others.cloned().collect::<Vec<_>>());
            }
        }
    }
    Ok(())
}

fn dead_letters(
    section: &Section,
    topic: &str,
    consumer: &KafkaSettings,
    like: &PublisherConfig,
) -> Result<Option<PublisherConfig>> {
    let Some(value) = section.filled("dead-letter-topic")? else {
        return Ok(None);
    };
    let value = value.with_text(value.text().replace(TOPIC_PLACEHOLDER, topic));
    if value.text() == TOPIC_PLACEHOLDER {
        return Err(value.error(
            "dead letters would go back to the topic that they came from; add a suffix, as in \
             \"{topic}.dlq\"",
        ));
    }
    kafka::check_topic(&value.with_text(value.text().replace(TOPIC_PLACEHOLDER, "t")))?;
    let mut settings = PublisherSettings {
        dead_letter_topic: Some(value.string()?),
        send_timeout: DEAD_LETTER_TIMEOUT,
        is_exactly_once: false,
        ..like.settings.clone()
    };
    settings.batching.enabled = false;
    Ok(Some(PublisherConfig {
        settings,
        fallback: None,
        hold: None,
        avro_mistake: None,
        destination: Destination::new(ProducerSettings {
            client: kafka::producer_beside(consumer),
        }),
    }))
}

fn read(section: &Section, config: &Config, is_alone: bool) -> Result<SourceConfig> {
    section.allow_only(&[keys::SOURCE])?;
    let (topic, pattern) = topics(section)?;
    // A pattern's subjects and dead-letter topics are filled in for each topic that it reads.
    let in_names = pattern.as_ref().map_or(&*topic, |_| TOPIC_PLACEHOLDER);
    let publishers = feeds::publishers_of(section, in_names, is_alone, &config.publishers)?;
    let Some(first) = publishers.first().copied().or(config.publishers.first()) else {
        return Err(section.error("has no publisher to feed; add one under `output.publishers`"));
    };
    let consumer = kafka::read_consumer(&section.section("consumer")?)?;
    let name = section.read("name", Value::string)?;
    Ok(SourceConfig {
        name: name.unwrap_or_else(|| topic.clone()),
        schema: schema::read(section, Some(in_names))?,
        dead_letters: dead_letters(section, in_names, &consumer, first)?,
        consumer,
        hold: None,
        namesakes: Vec::new(),
        publishers: publishers.iter().map(|it| it.name.clone()).collect(),
        lakes: Vec::new(),
        commit: Commit::Stored,
        topic,
        pattern,
    })
}
