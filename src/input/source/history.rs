//! What a source knows of its topics beyond one membership of the group.

use std::collections::BTreeMap;

use sdp_formats::provenance::TopicId;
use tracing::warn;

use super::catalog::Identities;
use super::ending::End;
use crate::config::SourceConfig;

/// So many deleted topics are remembered, in case they are made again.
const MAX_DELETED: usize = 1000;

#[derive(Default)]
pub(super) struct History(BTreeMap<String, TopicId>);

impl History {
    pub fn has_an_id(&self, topic: &str) -> bool {
        self.0.get(topic) != Some(&TopicId::UNKNOWN)
    }

    /// A client that has known a topic under another id may have fetched from either.
    pub fn note(&mut self, found: &Identities, config: &SourceConfig) -> Result<(), End> {
        let (source, mut outcome) = (&config.name, Ok(()));
        for (topic, identity) in found {
            match self.0.get(topic) {
                Some(known) if *known == identity.id => continue,
                Some(_) => {
                    warn!(
                        source,
                        "the topic {topic} was deleted and created again; reading the new one"
                    );
                    outcome = Err(End::Rejoin);
                }
                None if identity.id == TopicId::UNKNOWN => warn!(
                    source,
                    "the brokers give no topic id for {topic}, so a lake cannot deduplicate points \
                     that are read twice"
                ),
                None => {}
            }
            self.0.insert(topic.clone(), identity.id);
        }
        outcome
    }

    /// `existing` are all its topics. The client remembers the deleted ones too, so it goes with them.
    pub fn forget_if_many_are_deleted(&mut self, existing: &Identities) -> Result<(), End> {
        if self.0.len() <= existing.len() + MAX_DELETED {
            return Ok(());
        }
        self.0.retain(|topic, _| existing.contains_key(topic));
        Err(End::Rejoin)
    }
}
