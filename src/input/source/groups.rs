//! Sources that turn out to be in one group on one cluster, though their addresses differ.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::config::SourceConfig;

/// The sources that have reached their brokers, by name.
#[derive(Clone, Default)]
pub(super) struct Groups(Arc<Mutex<BTreeMap<String, Member>>>);

struct Member {
    subscription: Subscription,
    publishers: BTreeSet<String>,
}

#[derive(PartialEq)]
struct Subscription {
    cluster: String,
    topic: String,
    group: Option<String>,
}

impl Groups {
    /// An empty `cluster` is one that gives no id, and cannot be told from any other.
    pub fn enter(&self, config: &SourceConfig, cluster: &str) {
        if cluster.is_empty() {
            return;
        }
        let member = Member {
            subscription: Subscription {
                cluster: cluster.to_owned(),
                topic: config.topic.clone(),
                group: config.consumer.get("group.id").map(String::from),
            },
            publishers: config.publishers.iter().cloned().collect(),
        };
        self.0.lock().insert(config.name.clone(), member);
    }

    /// Kafka would give each of two such sources some partitions, and commit past what the other's
    /// publishers never got. So neither reads, and the points wait in the topic.
    pub fn refuse_rival(&self, config: &SourceConfig) -> Result<(), String> {
        let members = self.0.lock();
        let Some(own) = members.get(&config.name) else {
            return Ok(());
        };
        let is_rival = |(_, other): &(&String, &Member)| {
            other.subscription == own.subscription && other.publishers != own.publishers
        };
        members.iter().find(is_rival).map_or(Ok(()), |(rival, _)| {
            Err(format!(
                "refused, as source {rival} reads {} in the same group on the same cluster, so the \
                 publishers of each would get only some partitions; give each its own group.id",
                config.topic
            ))
        })
    }
}
