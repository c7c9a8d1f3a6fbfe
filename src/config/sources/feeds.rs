//! Which publishers each source feeds.

use sdp_engine::InputTopics;
use sdp_engine::settings::TOPIC_PLACEHOLDER;
use sdp_settings::{Result, Section, Setting, Value};

use crate::config::{Config, PublisherConfig, SourceConfig};

/// The publishers of a source of `topic`, which may be none. `is_alone` if there is no other source.
/// For a pattern, the topic is `{topic}`.
pub fn publishers_of<'a>(
    section: &Section,
    topic: &str,
    is_alone: bool,
    all: &'a [PublisherConfig],
) -> Result<Vec<&'a PublisherConfig>> {
    let Some(named) = section.find("publishers").map(Setting::list).transpose()? else {
        let feeds_all = is_alone || all.len() == 1;
        let is_fed =
            |it: &&PublisherConfig| feeds_all && !it.shares_no_topic || selects(topic, it, all);
        return Ok(all.iter().filter(is_fed).collect());
    };
    let is_known = |name: &&Value| all.iter().any(|it| it.name == name.text());
    if let Some(unknown) = named.iter().find(|name| !is_known(name)) {
        return Err(unknown.expected(format!("a publisher's name: {}", names(all))));
    }
    if named.is_empty() {
        return Err(section
            .error("has an empty `publishers`; list at least one publisher, or remove the key"));
    }
    let is_named =
        |publisher: &&PublisherConfig| named.iter().any(|it| it.text() == publisher.name);
    Ok(all.iter().filter(is_named).collect())
}

/// As a sender's topic selects it, but by the file alone: what senders once used says nothing of a source.
fn selects(topic: &str, publisher: &PublisherConfig, all: &[PublisherConfig]) -> bool {
    // A publisher that one of a pattern's topics selects would get all the others too.
    if topic == TOPIC_PLACEHOLDER {
        let keeps_topics_apart = |own: &String| own.contains(TOPIC_PLACEHOLDER);
        return !publisher.shares_no_topic
            && publisher.topic.as_ref().is_some_and(keeps_topics_apart);
    }
    if all.iter().any(|it| it.name == topic) {
        return publisher.name == topic;
    }
    let all: Vec<_> = all.iter().map(|it| &it.settings).collect();
    (InputTopics::configured(publisher, &all).iter()).any(|it| it == topic)
}

/// Refuses and holds each source that feeds no publisher, and names each publisher that none feeds.
pub fn check(sections: &[Section], sources: &mut [SourceConfig], config: &Config) {
    for (section, source) in sections.iter().zip(&mut *sources) {
        if source.publishers.is_empty() {
            let fault = section.error(format!(
                "feeds no publisher, because none accepts its topic `{}`; set its `publishers` to \
                 one or more of: {}",
                source.topic,
                names(&config.publishers)
            ));
            source.hold.get_or_insert_with(|| fault.message.clone());
            section.reader.refuse(fault);
        }
    }
    let by_topic = sections.iter().find(|it| it.find("publishers").is_none());
    let Some(section) = by_topic.or(sections.first()) else {
        return;
    };
    let has_listener = config.http.is_some() || config.kafka.is_some();
    let is_fed = |name: &String| sources.iter().any(|it| it.publishers.contains(name));
    for name in config
        .publishers
        .iter()
        .map(|it| &it.name)
        .filter(|it| !is_fed(it))
    {
        let fault = format!("no source feeds publisher `{name}`");
        let advice = "to feed it, list it in a source's `publishers`";
        if has_listener || by_topic.is_none() {
            (section.reader).notice(section.line, format!("{fault}; {advice}"));
        } else {
            let message = format!("{fault}, and the listeners are off; {advice}");
            section
                .reader
                .refuse(section.reader.error(section.line, message));
        }
    }
}

fn names(publishers: &[PublisherConfig]) -> String {
    Vec::from_iter(publishers.iter().map(|it| &*it.name)).join(", ")
}
