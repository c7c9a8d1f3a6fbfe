//! Keeping a source from reading what the forwarder itself has written.

use sdp_kafka_client::settings::have_a_broker_in_common;
use sdp_settings::{Result, Section};

use crate::config::{Namesake, PublisherConfig, SourceConfig};
use crate::destination::kafka_client;

/// Refuses the loops that the addresses show, and gives each source the topics to look out for.
pub fn check(
    sections: &[Section],
    sources: &mut [SourceConfig],
    publishers: &[PublisherConfig],
) -> Result<()> {
    let written = sources.to_vec();
    for (section, source) in sections.iter().zip(sources) {
        if leads_back_by_dead_letters(source, &written) {
            return Err(section
                .error("would read its own dead letters; give it another `dead-letter-topic`"));
        }
        let own = (publishers.iter()).filter(|it| source.publishers.contains(&it.name));
        let mut namesakes = Vec::from_iter(own.flat_map(topics_of));
        if let Some((publisher, topic)) = feeding_back(source, &written, publishers) {
            let advice = match source.pattern {
                Some(_) => "narrow `topic-pattern`",
                None => "leave it out of `publishers`",
            };
            let fault = section.error(format!(
                "would read its own output, as publisher `{publisher}` writes to `{}` on the same \
                 brokers; give that publisher another topic, or {advice}",
                topic.topic
            ));
            if source.pattern.is_none() {
                return Err(fault);
            }
            // A start goes on with the pattern's other topics.
            section.reader.refuse(fault);
            namesakes.push(topic);
        }
        if source.pattern.is_some() {
            let of_publishers = publishers.iter().flat_map(topics_of);
            namesakes.extend(of_publishers.filter(|it| it.is_for_dead_letters));
            namesakes.extend(written.iter().filter_map(dead_letter_topic_of));
        }
        namesakes.retain(|it| it.of_each.is_some() || source.reads(&it.topic));
        source.namesakes = namesakes;
    }
    Ok(())
}

/// The Kafka topics that it and its fallback write to.
fn topics_of(publisher: &PublisherConfig) -> Vec<Namesake> {
    let mut topics = Vec::new();
    for destination in publisher.destinations() {
        let names = [
            (&destination.topic, false),
            (&destination.dead_letter_topic, true),
        ];
        topics.extend(names.into_iter().filter_map(|(name, is_for_dead_letters)| {
            Some(Namesake {
                writer: format!("publisher {}", publisher.name),
                topic: name.clone()?,
                of_each: None,
                is_for_dead_letters,
                client: kafka_client(&destination.destination)?.clone(),
            })
        }));
    }
    topics
}

fn dead_letter_topic_of(source: &SourceConfig) -> Option<Namesake> {
    Some(Namesake {
        writer: format!("source {}", source.name),
        topic: source.dead_letters.as_ref()?.dead_letter_topic.clone()?,
        of_each: source.pattern.clone(),
        is_for_dead_letters: true,
        client: source.consumer.clone(),
    })
}

/// A pattern reads no dead-letter topic, so it ends any such chain.
fn leads_back_by_dead_letters(start: &SourceConfig, sources: &[SourceConfig]) -> bool {
    let next = |from: &&SourceConfig| {
        let written = dead_letter_topic_of(from)?;
        sources.iter().find(|it| is_read_by(&written, it))
    };
    let chain = std::iter::successors(Some(start), next);
    chain
        .skip(1)
        .take(sources.len())
        .any(|it| it.name == start.name)
}

fn is_read_by(written: &Namesake, source: &SourceConfig) -> bool {
    let is_named = match &source.pattern {
        Some(pattern) => !written.is_for_dead_letters && pattern.matches(&written.topic),
        None => written.is_named(&source.topic),
    };
    is_named && have_a_broker_in_common(&written.client, &source.consumer)
}

/// The publisher through which `start`'s points would come back to it, by any chain of sources, and
/// the topic that they would come in.
fn feeding_back<'a>(
    start: &SourceConfig,
    sources: &[SourceConfig],
    publishers: &'a [PublisherConfig],
) -> Option<(&'a str, Namesake)> {
    let (mut reached, mut next) = (vec![start], 0);
    while let Some(&source) = reached.get(next) {
        next += 1;
        for publisher in (publishers.iter()).filter(|it| source.publishers.contains(&it.name)) {
            for written in topics_of(publisher) {
                if is_read_by(&written, start) {
                    return Some((&publisher.name, written));
                }
                for fed in sources.iter().filter(|it| is_read_by(&written, it)) {
                    if !reached.iter().any(|seen| seen.name == fed.name) {
                        reached.push(fed);
                    }
                }
            }
        }
    }
    None
}
