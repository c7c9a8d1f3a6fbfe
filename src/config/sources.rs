//! `forwarder.sources`: Kafka topics to read.

use super::{Config, PublisherConfig, SourceConfig, cross_checks};
use crate::destination::ReadBack;
use crate::kafka_client::{KafkaSettings, settings as kafka};
use crate::yaml::{Result, Section, Setting, Value, keys};

const MAX_SOURCES: usize = 64;

/// `config` has its publishers already.
pub fn read_all(own: &Section, config: &Config) -> Result<Vec<SourceConfig>> {
    let sections = own.sections("sources")?;
    if sections.len() > MAX_SOURCES {
        return Err(own.error(format!("may have {MAX_SOURCES} sources at most")));
    }
    let mut sources: Vec<SourceConfig> = Vec::new();
    for section in &sections {
        let source = read(section, config)?;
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
    for (section, source) in sections.iter().zip(&sources) {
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

fn read(section: &Section, config: &Config) -> Result<SourceConfig> {
    section.allow_only(&[keys::SOURCE])?;
    let topic = section.require("topic")?;
    kafka::check_topic(&topic)?;
    let topic = topic.string()?;
    let named = section.find("publishers").map(Setting::list).transpose()?;
    let is_known = |name: &&Value| config.publishers.iter().any(|it| it.name == name.text());
    if let Some(unknown) = named.iter().flatten().find(|name| !is_known(name)) {
        let known: Vec<&str> = config.publishers.iter().map(|it| &*it.name).collect();
        return Err(unknown.expected(format!("a publisher's name: {}", known.join(", "))));
    }
    let is_named = |publisher: &&PublisherConfig| {
        (named.as_ref()).is_none_or(|named| named.iter().any(|it| it.text() == publisher.name))
    };
    let publishers = config.publishers.iter().filter(is_named);
    if publishers.clone().next().is_none() {
        return Err(section.error("has an empty `publishers`; leave it out to mean all"));
    }
    let namesake = |it: &PublisherConfig| Some((it.name.clone(), writer_of(it, &topic)?.clone()));
    let name = section.read("name", Value::string)?;
    Ok(SourceConfig {
        name: name.unwrap_or_else(|| topic.clone()),
        consumer: kafka::read_consumer(&section.section("consumer")?)?,
        namesakes: publishers.clone().filter_map(namesake).collect(),
        publishers: publishers.map(|it| it.name.clone()).collect(),
        topic,
    })
}

/// The publisher's settings, if it writes to a Kafka topic of this name.
fn writer_of<'a>(publisher: &'a PublisherConfig, topic: &str) -> Option<&'a KafkaSettings> {
    let topics = [&publisher.topic, &publisher.dead_letter_topic];
    match publisher.destination.read_back(topic)? {
        ReadBack::Topic(settings) if topics.into_iter().flatten().any(|it| it == topic) => {
            Some(settings)
        }
        _ => None,
    }
}

/// The publisher through which `start`'s points would come back to it, by any chain of sources.
fn feeding_back<'a>(
    start: &SourceConfig,
    sources: &[SourceConfig],
    publishers: &'a [PublisherConfig],
) -> Option<&'a str> {
    let feeds = |publisher: &PublisherConfig, source: &SourceConfig| {
        let read_from = kafka::brokers(&source.consumer);
        let written_to = writer_of(publisher, &source.topic).map(kafka::brokers);
        (written_to.iter().flatten()).any(|a| {
            read_from
                .iter()
                .any(|b| (&a.host, a.port) == (&b.host, b.port))
        })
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
