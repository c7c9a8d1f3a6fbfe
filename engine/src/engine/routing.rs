//! Which queues a sender's topic selects.

use std::collections::BTreeSet;

use sdp_formats::text::printable;

use super::Engine;
use crate::admission::{Route, UnknownTopic};

impl Engine {
    /// The publisher of that name, or else every publisher that takes that topic; all if there is none.
    pub fn route(&self, topic: Option<&str>) -> Result<Route, UnknownTopic> {
        let mut publishers = self.publishers();
        let Some(topic) = topic else {
            return Ok(Route(publishers, None));
        };
        let is_name = publishers.iter().any(|(queue, _)| queue.name() == topic);
        match is_name {
            true => publishers.retain(|(queue, _)| queue.name() == topic),
            false => publishers.retain(|(_, it)| it.input_topics.iter().any(|it| it == topic)),
        }
        if publishers.is_empty() {
            return Err(UnknownTopic {
                topic: printable(topic),
                known: self.topics().join(", "),
            });
        }
        Ok(Route(publishers, (!is_name).then(|| topic.to_owned())))
    }

    /// `None` if one of them is no longer a publisher.
    pub fn route_to_all_of(&self, names: &[String]) -> Option<Route> {
        let mut publishers = self.publishers();
        publishers.retain(|(_, publisher)| names.contains(&publisher.settings.name));
        (publishers.len() == names.len()).then_some(Route(publishers, None))
    }

    /// Every topic that selects a publisher.
    pub fn topics(&self) -> Vec<String> {
        let publishers = self.publishers().into_iter();
        let topics = publishers
            .flat_map(|(_, it)| [vec![it.settings.name.clone()], it.input_topics.clone()]);
        Vec::from_iter(topics.flatten().collect::<BTreeSet<_>>())
    }

    /// What the operator should know of the topics now in force.
    pub fn topic_warnings(&self) -> Vec<String> {
        let publishers = self.publishers().into_iter();
        publishers
            .flat_map(|(queue, _)| self.topics.of(queue.name()).warnings)
            .collect()
    }
}
