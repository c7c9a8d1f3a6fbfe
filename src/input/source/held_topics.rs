//! The topics of a pattern that wait for their schemas, while the others go on.

use std::collections::BTreeMap;

use sdp_engine::Engine;
use sdp_formats::provenance::{Read, SourceId};
use tokio::runtime::Handle;

use super::assignment::Waiting;

pub(super) struct HeldTopics<'a> {
    engine: &'a Engine,
    source: SourceId,
    causes: BTreeMap<String, String>,
}

impl<'a> HeldTopics<'a> {
    pub fn new(engine: &'a Engine, source: SourceId) -> Self {
        Self {
            engine,
            source,
            causes: BTreeMap::new(),
        }
    }

    /// Returns whether it has to, since the topic's schema cannot be had.
    pub fn hold_if_needed(&mut self, topic: &str) -> bool {
        let Err(cause) = ask_for_rules(self.engine, self.source, topic) else {
            return false;
        };
        self.causes.insert(topic.into(), format!("paused: {cause}"));
        true
    }

    /// Stops holding the topics whose schemas have come, or whose partitions have gone, and returns
    /// the partitions that may begin. It asks no registry: the service does that every few seconds.
    pub fn release(&mut self, waiting: &Waiting) -> Waiting {
        self.causes.retain(|topic, _| {
            waiting.keys().any(|it| it.topic == *topic)
                && ask_for_rules(self.engine, self.source, topic).is_err()
        });
        let mut free = waiting.clone();
        free.retain(|partition, _| !self.causes.contains_key(&partition.topic));
        free
    }

    /// Why one of them is held.
    pub fn cause(&self) -> Option<&str> {
        self.causes.values().next().map(String::as_str)
    }
}

fn ask_for_rules(engine: &Engine, source: SourceId, topic: &str) -> Result<(), String> {
    let read = Read {
        source,
        topic,
        ..Read::default()
    };
    Handle::current().block_on(engine.schemas().ask_for_rules(&read))
}
