//! What a source knows of its topic beyond one membership of the group.

use std::collections::BTreeSet;

use sdp_formats::provenance::TopicId;
use tracing::warn;

use crate::config::SourceConfig;

#[derive(Default)]
pub(super) struct History {
    id: Option<TopicId>,
    pub partitions_read: BTreeSet<i32>,
    /// Those that were read of an earlier topic of the name. Their offsets may have been committed
    /// to this one, so they are read from the start.
    pub to_rewind: BTreeSet<i32>,
}

impl History {
    pub fn note(&mut self, id: TopicId, config: &SourceConfig) {
        let (source, topic) = (&config.name, &config.topic);
        match self.id.replace(id) {
            None if id == TopicId::UNKNOWN => warn!(
                source,
                "the brokers give {topic} no id, so a lake cannot tell a point that is read again from a new one"
            ),
            Some(earlier) if earlier != id => {
                warn!(
                    source,
                    "the topic {topic} was deleted and made again; reading the new one"
                );
                self.to_rewind.append(&mut self.partitions_read);
            }
            _ => {}
        }
    }
}
