//! What a destination is told when it is asked for a connection.

use std::path::PathBuf;
use std::sync::Arc;

use sdp_engine::Schemas;
use sdp_engine::connection::{HasPoints, Topic};
use sdp_engine::settings::PublisherSettings;
use sdp_net::Waits;

/// What to connect to, and for whom.
pub struct Request<'a> {
    pub publisher: &'a PublisherSettings,
    /// The publisher's own, or its dead-letter topic.
    pub topic: &'a str,
    pub is_dead_letter_topic: bool,
    pub is_replay: bool,
    pub is_probe: bool,
    pub is_transactional: bool,
    /// Tells which JSON Schema a point is checked against.
    pub schemas: Schemas,
    /// The folder of the publisher's queue, for what must outlast the cursor store.
    pub own_dir: PathBuf,
    /// What a destination that gathers may hold.
    pub memory_bytes: usize,
    /// Only a point may make a broker create a missing topic. A check has none.
    pub has_points: HasPoints,
    /// Gives each wait for the network its deadline, for as long as the connection lasts.
    pub waits: Waits,
}

impl<'a> Request<'a> {
    pub fn new(publisher: &'a PublisherSettings, topic: Topic) -> Self {
        let name = match topic {
            Topic::DeadLetters => &publisher.dead_letter_topic,
            _ => &publisher.topic,
        };
        Self {
            publisher,
            topic: name.as_deref().unwrap_or_default(),
            is_dead_letter_topic: topic == Topic::DeadLetters,
            is_replay: topic == Topic::Replay,
            is_probe: topic == Topic::Probe,
            is_transactional: topic == Topic::Own && publisher.is_exactly_once,
            schemas: Schemas::default(),
            own_dir: PathBuf::new(),
            memory_bytes: 0,
            has_points: Arc::new(|| false),
            waits: Waits::new(publisher.send_timeout),
        }
    }
}
