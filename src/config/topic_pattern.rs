//! Sets of topic names: a source's `topic-pattern`, and the topics that the forwarder writes to.

use regex::{Regex, RegexBuilder};
use sdp_engine::settings::TOPIC_PLACEHOLDER;
use sdp_kafka_client::KafkaSettings;
use sdp_settings::{Result, Value};

/// Kafka keeps these names for itself, as in `__consumer_offsets`.
const INTERNAL_PREFIX: &str = "__";
const MAX_COMPILED_BYTES: usize = 1 << 20;

#[derive(Clone, Debug)]
pub struct TopicPattern(Regex);

impl TopicPattern {
    pub fn read(value: &Value) -> Result<Self> {
        let compile = |text: &str| {
            let compiled = RegexBuilder::new(text)
                .size_limit(MAX_COMPILED_BYTES)
                .build();
            compiled.map_err(|error| {
                // The lines before the last one only draw the pattern.
                let error = error.to_string();
                let cause = error.lines().last().unwrap_or_default();
                let cause = cause.trim_start_matches("error: ");
                value.expected(format!(
                    r"a regular expression, such as 'events\..*' ({cause})"
                ))
            })
        };
        // Alone first, or `a)|(b` would pass, and match only a part of a name.
        compile(value.text())?;
        compile(&format!("^(?:{})$", value.text())).map(Self)
    }

    pub fn matches(&self, topic: &str) -> bool {
        !topic.starts_with(INTERNAL_PREFIX) && self.0.is_match(topic)
    }
}

impl PartialEq for TopicPattern {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_str() == other.0.as_str()
    }
}

/// A Kafka topic that the forwarder writes to. A source must not read one of its name, unless that
/// is on another cluster.
#[derive(Clone, Debug, PartialEq)]
pub struct Namesake {
    /// Such as `publisher analytics`.
    pub writer: String,
    /// With `{topic}` in it, there is one for each topic that `of_each` matches.
    pub topic: String,
    pub of_each: Option<TopicPattern>,
    /// A pattern passes over it without a word, as `events\..*` cannot but match `events.a.dlq`.
    pub is_for_dead_letters: bool,
    pub client: KafkaSettings,
}

impl Namesake {
    pub fn is_named(&self, name: &str) -> bool {
        match (&self.of_each, self.topic.find(TOPIC_PLACEHOLDER)) {
            (Some(pattern), Some(start)) => {
                let places = self.topic.matches(TOPIC_PLACEHOLDER).count();
                let fixed_bytes = self.topic.len() - places * TOPIC_PLACEHOLDER.len();
                let length = name.len().saturating_sub(fixed_bytes) / places;
                name.get(start..start + length).is_some_and(|topic| {
                    self.topic.replace(TOPIC_PLACEHOLDER, topic) == name && pattern.matches(topic)
                })
            }
            _ => self.topic == name,
        }
    }
}
