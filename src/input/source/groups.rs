//! Sources that turn out to read one topic in one group on one cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::config::SourceConfig;

/// The sources that have reached their brokers, by name.
#[derive(Clone, Default)]
pub(super) struct Groups(Arc<Mutex<BTreeMap<String, Member>>>);

struct Member {
    cluster: String,
    group: Option<String>,
    topics: BTreeSet<String>,
    publishers: BTreeSet<String>,
}

impl Groups {
    /// An empty `cluster` is one that gives no id, and cannot be told from any other.
    pub fn enter(&self, config: &SourceConfig, cluster: &str, topics: &BTreeSet<String>) {
        if cluster.is_empty() {
            return;
        }
        let member = Member {
            cluster: cluster.to_owned(),
            group: config.consumer.get("group.id").map(String::from),
            topics: topics.clone(),
            publishers: config.publishers.iter().cloned().collect(),
        };
        self.0.lock().insert(config.name.clone(), member);
    }

    pub fn forget(&self, config: &SourceConfig) {
        self.0.lock().remove(&config.name);
    }

    /// Kafka would give each of two such sources some partitions, and commit past what the other's
    /// publishers never got. So neither reads the topic, and the points wait in it.
    pub fn refuse_rival(&self, config: &SourceConfig, topic: &str) -> Result<(), String> {
        let members = self.0.lock();
        let Some(own) = members.get(&config.name) else {
            return Ok(());
        };
        let is_rival = |(_, other): &(&String, &Member)| {
            (&other.cluster, &other.group) == (&own.cluster, &own.group)
                && other.publishers != own.publishers
                && other.topics.contains(topic)
        };
        members.iter().find(is_rival).map_or(Ok(()), |(rival, _)| {
            Err(format!(
                "not reading, because source {rival} reads {topic} in the same group on the same \
                 cluster, so the publishers of each source would get only some partitions; give \
                 each its own group.id"
            ))
        })
    }
}
