//! What the engine is told to do. A reload replaces it whole.

use std::sync::Arc;
use std::time::Duration;

use sdp_formats::batching::{Batching, Encoder};
use sdp_formats::json::KeyFields;

use crate::connection::Connector;
use crate::memory::Share;
pub use crate::screen::RecordFormat;
use crate::screen::{Schema, Screen};

pub struct Settings {
    pub publishers: Vec<(PublisherSettings, Arc<dyn Connector>)>,
    pub record_format: RecordFormat,
    /// Its text; `None` means SDP's 18 fields.
    pub avro_schema: Option<String>,
    pub schema: Option<Arc<dyn Schema>>,
    /// Part of each batch's key, so that hosts which share a topic take different partitions.
    pub host_name: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PublisherSettings {
    /// Safe as a folder name and as a metric label.
    pub name: String,
    /// A destination that has no topics may lack one.
    pub topic: Option<String>,
    /// Those that select it. Unset, they are `topic` and the earlier ones that senders used.
    pub input_topics: Option<Vec<String>>,
    pub batching: Batching,
    pub queue: QueueLimits,
    pub key: KeyFields,
    pub send_timeout: Duration,
    /// In sends. Without it, only the window of bytes bounds them.
    pub max_in_flight: Option<usize>,
    pub max_bytes_per_second: Option<u64>,
    pub max_messages_per_second: Option<u64>,
    pub dead_letter_topic: Option<String>,
    pub gathering: Option<Gathering>,
}

impl PublisherSettings {
    pub(crate) fn configured_input_topics(&self) -> &[String] {
        (self.input_topics.as_deref()).unwrap_or(self.topic.as_slice())
    }

    /// How long a point may be held back on purpose.
    pub fn longest_wait(&self) -> Duration {
        (self.gathering).map_or(self.batching.max_wait, |gathering| gathering.max_wait)
    }
}

/// For a destination that answers only when it is flushed, which is at the first of these.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Gathering {
    pub points: u64,
    pub max_wait: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub struct QueueLimits {
    pub max_bytes: u64,
    pub dead_max_bytes: u64,
    pub min_free: MinFree,
    pub when_full: WhenFull,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MinFree {
    Percent(f64),
    Bytes(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WhenFull {
    Block,
    DropOldest,
}

/// One publisher's settings, with all that follows from them.
pub(crate) struct Publisher {
    pub settings: PublisherSettings,
    pub input_topics: Vec<String>,
    pub connector: Arc<dyn Connector>,
    pub screen: Arc<Screen>,
    pub encoder: Encoder,
    pub memory: Share,
}
