//! `forwarder.sources`: Kafka topics to read.

mod feeds;

use std::time::Duration;

use sdp_destination::Destination;
use sdp_engine::settings::PublisherSettings;
use sdp_kafka::ProducerSettings;
use sdp_kafka_client::{KafkaSettings, settings as kafka};
use sdp_lake::LakeSettings;
use sdp_settings::{Result, Section, Value, keys};

use super::{Config, PublisherConfig, SourceConfig, cross_checks};
use crate::destination::kafka_client;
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
            return Err(
                section.error("points at the forwarder's own listener; name the real broker")
            );
        }
        sources.push(source);
    }
    share_groups(&sections, &mut sources)?;
    feeds::check(&sections, &mut sources, config);
    for source in &mut sources {
        let is_lake = |it: &&PublisherConfig| it.destination.is::<LakeSettings>();
        let lakes = config
            .publishers
            .iter()
            .filter(is_lake)
            .map(|it| it.name.clone());
        source.lakes = lakes.filter(|it| source.publishers.contains(it)).collect();
    }
    for (section, source) in sections.iter().zip(&sources) {
        if leads_back_by_dead_letters(source, &sources) {
            return Err(section
                .error("would read its own dead letters; give it another `dead-letter-topic`"));
        }
        if let Some(publisher) = feeding_back(source, &sources, &config.publishers) {
            return Err(section.error(format!(
                "would read its own output, as publisher `{publisher}` writes to `{}` on the same \
                 brokers; give that publisher another topic, or leave it out of `publishers`",
                source.topic
            )));
        }
    }
    Ok(sources)
}

/// As much as `admin` needs to judge the points that it stores: each source's schema.
pub fn read_for_admin(own: &Section) -> Vec<SourceConfig> {
    let source = |section: &Section| {
        let topic = section.read("topic", Value::string).ok()??;
        let name = section.read("name", Value::string).ok()?;
        Some(SourceConfig {
            name: name.unwrap_or_else(|| topic.clone()),
            schema: schema::read(section, Some(&topic)).ok()?,
            topic,
            consumer: KafkaSettings {
                properties: Default::default(),
            },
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
            other.name != source.name
                && other.topic == source.topic
                && group(other) == group(source)
        };
        for fellow in written.iter().filter(is_fellow).collect::<Vec<_>>() {
            let (name, topic) = (&fellow.name, section.require("topic")?);
            if !have_a_broker_in_common(&source.consumer, &fellow.consumer) {
                if fellow.publishers != source.publishers {
                    topic.notice(format!("if source `{name}` reads the same cluster, neither will read; give each its own group.id"));
                }
            } else if fellow.schema != source.schema {
                return Err(section.error(format!("shares its topic and group with source `{name}`, but not its schema; give each its own group.id")));
            } else {
                topic.notice(format!("source `{name}` is in the same group, so each feeds the publishers of both; give each its own group.id to part them"));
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

fn have_a_broker_in_common(one: &KafkaSettings, other: &KafkaSettings) -> bool {
    let others = kafka::brokers(other);
    (kafka::brokers(one).iter()).any(|a| {
        others
            .iter()
            .any(|b| (&a.host, a.port) == (&b.host, b.port))
    })
}

fn leads_back_by_dead_letters(start: &SourceConfig, sources: &[SourceConfig]) -> bool {
    let next = |from: &&SourceConfig| {
        let topic = from.dead_letters.as_ref()?.dead_letter_topic.as_ref()?;
        sources
            .iter()
            .find(|it| it.topic == *topic && have_a_broker_in_common(&it.consumer, &from.consumer))
    };
    let chain = std::iter::successors(Some(start), next);
    chain
        .skip(1)
        .take(sources.len())
        .any(|it| it.name == start.name)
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
    let value = value.with_text(value.text().replace("{topic}", topic));
    kafka::check_topic(&value)?;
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
        destination: Destination::new(ProducerSettings {
            client: kafka::producer_beside(consumer),
        }),
    }))
}

fn read(section: &Section, config: &Config, is_alone: bool) -> Result<SourceConfig> {
    section.allow_only(&[keys::SOURCE])?;
    let topic = section.require("topic")?;
    kafka::check_topic(&topic)?;
    let topic = topic.string()?;
    let publishers = feeds::publishers_of(section, &topic, is_alone, &config.publishers)?;
    let Some(first) = publishers.first().copied().or(config.publishers.first()) else {
        return Err(section.error("has no publisher to feed; add one under `output.publishers`"));
    };
    let consumer = kafka::read_consumer(&section.section("consumer")?)?;
    let namesake = |it: &PublisherConfig| Some((it.name.clone(), writer_of(it, &topic)?.clone()));
    let name = section.read("name", Value::string)?;
    Ok(SourceConfig {
        name: name.unwrap_or_else(|| topic.clone()),
        schema: schema::read(section, Some(&topic))?,
        dead_letters: dead_letters(section, &topic, &consumer, first)?,
        consumer,
        hold: None,
        namesakes: publishers.iter().copied().filter_map(namesake).collect(),
        publishers: publishers.iter().map(|it| it.name.clone()).collect(),
        lakes: Vec::new(),
        topic,
    })
}

/// The publisher's settings, if it writes to a Kafka topic of this name.
fn writer_of<'a>(publisher: &'a PublisherConfig, topic: &str) -> Option<&'a KafkaSettings> {
    publisher.destinations().find_map(|it| {
        let is_written = [&it.topic, &it.dead_letter_topic]
            .into_iter()
            .flatten()
            .any(|it| it == topic);
        kafka_client(&it.destination).filter(|_| is_written)
    })
}

/// The publisher through which `start`'s points would come back to it, by any chain of sources.
fn feeding_back<'a>(
    start: &SourceConfig,
    sources: &[SourceConfig],
    publishers: &'a [PublisherConfig],
) -> Option<&'a str> {
    let feeds = |publisher: &PublisherConfig, source: &SourceConfig| {
        writer_of(publisher, &source.topic)
            .is_some_and(|it| have_a_broker_in_common(it, &source.consumer))
    };
    let (mut reached, mut next) = (vec![start], 0);
    while let Some(&source) = reached.get(next) {
        next += 1;
        for publisher in (publishers.iter()).filter(|it| source.publishers.contains(&it.name)) {
            if feeds(publisher, start) {
                return Some(&publisher.name);
            }
            for fed in sources.iter().filter(|source| feeds(publisher, source)) {
                if !reached.iter().any(|seen| seen.name == fed.name) {
                    reached.push(fed);
                }
            }
        }
    }
    None
}
