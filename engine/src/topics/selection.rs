//! Which topics select a publisher, given the other publishers and the topics that senders used.

use std::collections::BTreeSet;

use sdp_formats::text::printable;

use crate::settings::PublisherSettings;

/// What selects one queue, beside its publisher's name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct InputTopics {
    pub topics: Vec<String>,
    /// Those of `topics` that are there only because senders used them.
    pub remembered: Vec<String>,
    /// Those that it would take, if it shared topics with other publishers.
    pub withheld: Vec<String>,
    /// Those of `topics` that are another publisher's name, and so select that one alone.
    pub shadowed: Vec<String>,
    pub warnings: Vec<String>,
}

/// One publisher, with what its queue remembers.
pub(crate) struct Candidate<'a> {
    pub settings: &'a PublisherSettings,
    pub used: &'a [String],
    pub former_names: &'a [String],
}

impl Candidate<'_> {
    /// `input-topics` replaces the memory of topics. It never listed the publisher's own name, so
    /// a sender that used an earlier name is still served.
    pub fn may_remember(&self, topic: &String) -> bool {
        let listed = self.settings.input_topics.as_ref();
        listed.is_none_or(|listed| listed.contains(topic))
            || *topic == self.settings.name
            || self.former_names.contains(topic)
    }

    /// The topics that senders used, and that the settings do not give.
    fn remembered(&self) -> impl Iterator<Item = &String> {
        let settings = self.settings;
        (self.used.iter().filter(|topic| self.may_remember(topic)))
            .filter(|&it| *it != settings.name && !settings.configured_input_topics().contains(it))
    }

    /// Whether points on this topic could be meant for it.
    fn has(&self, topic: &String) -> bool {
        self.settings.name == *topic
            || self.settings.topic.as_ref() == Some(topic)
            || self.settings.configured_input_topics().contains(topic)
            || self.remembered().any(|it| it == topic)
    }

    /// Whether it takes a topic away from a publisher that only remembers it.
    fn displaces_memory_of(&self, topic: &String) -> bool {
        let settings = self.settings;
        let yields = settings.shares_no_topic && settings.input_topics.is_none();
        let is_own = settings.topic.as_ref() == Some(topic)
            && settings.configured_input_topics().contains(topic);
        settings.name == *topic || is_own && !yields
    }

    pub fn resolve(&self, all: &[Self]) -> InputTopics {
        let own = self.settings;
        let others = || all.iter().filter(|it| it.settings.name != own.name);
        let is_withheld = |topic: &String| own.shares_no_topic && others().any(|it| it.has(topic));
        let mut resolved = InputTopics::default();
        for topic in own.configured_input_topics() {
            match own.input_topics.is_none() && is_withheld(topic) {
                true => resolved.withheld.push(topic.clone()),
                false => resolved.topics.push(topic.clone()),
            }
        }
        for topic in self.remembered() {
            if is_withheld(topic) {
                resolved.withheld.push(topic.clone());
            } else if let Some(other) = others().find(|it| it.displaces_memory_of(topic)) {
                resolved.warnings.push(format!(
                    "senders used the topic `{0}` to reach `{1}`, but its points now go to `{2}` \
                     instead; set `input-topics` on `{1}` to the topics that it should accept",
                    printable(topic),
                    own.name,
                    other.settings.name
                ));
            } else {
                resolved.remembered.push(topic.clone());
            }
        }
        resolved.topics.extend(resolved.remembered.iter().cloned());
        let is_a_name = |topic: &&String| others().any(|it| it.settings.name == **topic);
        resolved.shadowed = resolved.topics.iter().filter(is_a_name).cloned().collect();
        resolved
    }
}

impl InputTopics {
    /// Those of `own`, one of `all`, by the settings alone: as if no sender had used a topic yet.
    pub fn configured(own: &PublisherSettings, all: &[&PublisherSettings]) -> Vec<String> {
        let unused = |settings| Candidate {
            settings,
            used: &[],
            former_names: &[],
        };
        unused(own)
            .resolve(&Vec::from_iter(all.iter().copied().map(unused)))
            .topics
    }

    /// Why the publisher `name` gets nothing from the senders, who are known to use `in_use`.
    pub(crate) fn why_unfed(&self, name: &str, in_use: &BTreeSet<String>) -> Option<String> {
        let feeds_it = |topic| in_use.contains(topic) && !self.shadowed.contains(topic);
        if in_use.contains(name) || self.topics.iter().any(feeds_it) {
            return None;
        }
        if let Some(topic) = self.shadowed.iter().find(|it| in_use.contains(*it)) {
            return Some(format!(
                "`{name}` gets no points from the senders: `{}` is another publisher's name, so \
                 points sent to that topic go to that publisher alone. Rename that publisher, or \
                 have a sender use the topic `{name}`",
                printable(topic)
            ));
        }
        if let Some(topic) = self.withheld.first().filter(|_| self.topics.is_empty()) {
            return Some(format!(
                "`{name}` gets nothing that is sent to `{}`: it has `filters` or `isLive: false`, \
                 and another publisher has that topic too. In SDP, give its feed a topic of its \
                 own, and list that topic in its `input-topics` here",
                printable(topic)
            ));
        }
        let in_use = Vec::from_iter(in_use.iter().map(|it| printable(it))).join(", ");
        (!in_use.is_empty()).then(|| {
            format!(
                "`{name}` gets no points from the senders, because it accepts none of their \
                 topics; senders use {in_use}. If it should get those points, list their topic \
                 in its `input-topics`"
            )
        })
    }
}
