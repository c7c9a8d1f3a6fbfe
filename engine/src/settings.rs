//! What the engine is told to do. A reload replaces it whole.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use sdp_formats::avro::sdp;
use sdp_formats::batching::{Batching, Encoder};
use sdp_formats::json::KeyFields;

use crate::connection::Connector;
use crate::memory::Share;
pub use crate::screen::{Filtering, RecordFormat, SourceSettings, TOPIC_PLACEHOLDER};
use crate::screen::{Need, Schema, Screen};

/// Under a light load, a transaction stays open this long, so that there are not hundreds a second.
const TRANSACTION: Gathering = Gathering {
    points: u64::MAX,
    max_wait: Duration::from_millis(25),
};

/// Makes a publisher's connector, given the folder of its queue.
pub type NewConnector = Box<dyn Fn(&Path) -> Arc<dyn Connector>>;

pub struct Settings {
    pub publishers: Vec<(PublisherSettings, NewConnector)>,
    pub fallbacks: Vec<Fallback>,
    pub record_format: RecordFormat,
    /// Its text, for the publishers that have none of their own; `None` means SDP's 18 fields.
    pub avro_schema: Option<String>,
    pub schema: Option<Arc<dyn Schema>>,
    pub sources: Vec<SourceSettings>,
    /// The names of the publishers that a source feeds, which need no sender.
    pub fed_by_sources: Vec<String>,
    /// Part of each batch's key, so that hosts which share a topic take different partitions.
    pub host_name: String,
}

/// A second destination for the queue of the publisher whose name `settings` has.
pub struct Fallback {
    /// How long points may wait without any ack from the first.
    pub after: Duration,
    pub settings: PublisherSettings,
    pub connector: NewConnector,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PublisherSettings {
    /// Safe as a folder name and as a metric label.
    pub name: String,
    /// A destination that has no topics may lack one.
    pub topic: Option<String>,
    /// Those that select it. Unset, they are `topic` and the earlier ones that senders used.
    pub input_topics: Option<Vec<String>>,
    /// Its sender filters what it gets, so it takes no points that could be meant for another.
    pub shares_no_topic: bool,
    /// The name of the queue that it takes over, if that is still there.
    pub renamed_from: Option<String>,
    pub filter: Filtering,
    pub avro: Option<OwnAvro>,
    /// `avro` is only a guess, as after a start with a mistake in it. Records that would be decoded
    /// are stored unread, with a mark, for the schema that is known when they are to be sent.
    pub is_avro_undecided: bool,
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
    /// Its destination reads each point, so even what was accepted with batching off goes in batches.
    pub takes_only_points: bool,
    /// Its connection is [`Committing`](crate::connection::Committing).
    pub is_exactly_once: bool,
    /// Never [`Backlog::FreshFirst`] together with `is_exactly_once`.
    pub backlog: Backlog,
}

/// The schema of one publisher's Avro records, in place of [`Settings::avro_schema`].
#[derive(Clone, Debug, PartialEq)]
pub enum OwnAvro {
    /// SDP's, without these fields.
    SdpWithout(Vec<&'static str>),
    File {
        path: PathBuf,
        text: String,
    },
}

impl OwnAvro {
    pub fn text(&self) -> String {
        match self {
            Self::SdpWithout(off) => sdp::schema_without(off),
            Self::File { text, .. } => text.clone(),
        }
    }
}

/// Which points go first when the destination answers and a backlog is waiting.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Backlog {
    /// The oldest points go first, so each key's points arrive in order.
    #[default]
    InOrder,
    /// New points go first, and the backlog drains in the capacity that they leave.
    FreshFirst,
}

impl PublisherSettings {
    /// How long nothing may succeed on a connection before it is replaced, and how often its host's
    /// name is looked up. It leaves a new connection time to deliver within two send timeouts.
    pub fn renewal_period(&self) -> Duration {
        Duration::from_secs(15).min(self.send_timeout / 2)
    }

    pub(crate) fn need(&self) -> Need {
        match self.batching.enabled {
            _ if self.takes_only_points => Need::OnlyPoints,
            true => Need::Points,
            false if self.filter.in_force().is_some() => Need::Points,
            false => Need::Bytes,
        }
    }

    pub(crate) fn configured_input_topics(&self) -> &[String] {
        match &self.input_topics {
            Some(topics) => topics,
            None if self.keeps_topics_apart() => &[],
            None => self.topic.as_slice(),
        }
    }

    /// Whether its destination files each point under the topic that the point came on.
    pub fn keeps_topics_apart(&self) -> bool {
        let has_placeholder = |topic: &String| topic.contains(TOPIC_PLACEHOLDER);
        self.gathering.is_some() && self.topic.as_ref().is_some_and(has_placeholder)
    }

    /// When to flush a connection that answers only then.
    pub(crate) fn flushing(&self) -> Option<Gathering> {
        self.gathering
            .or(self.is_exactly_once.then_some(TRANSACTION))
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
    /// How long delivered points stay, as far as there is room.
    pub retain: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MinFree {
    /// A share of a small disk, and a fixed size on a large one, where a share would waste much.
    Default,
    Percent(f64),
    Bytes(u64),
}

impl MinFree {
    pub fn bytes_of(self, total_bytes: u64) -> u64 {
        match self {
            Self::Default => (total_bytes / 20).min(2 << 30),
            Self::Bytes(bytes) => bytes,
            Self::Percent(percent) => (total_bytes as f64 * percent / 100.0) as u64,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WhenFull {
    Block,
    DropOldest,
}

/// One publisher's settings, with all that follows from them.
#[derive(Clone)]
pub(crate) struct Publisher {
    pub settings: PublisherSettings,
    pub connector: Arc<dyn Connector>,
    pub screen: Arc<Screen>,
    pub encoder: Encoder,
    pub memory: Share,
    /// For a replay to this publisher.
    pub replay_memory: Share,
    /// With how long to wait before it is used.
    pub fallback: Option<(Duration, Arc<Publisher>)>,
    pub role: Role,
}

/// What a publisher's settings are being used for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Live,
    Fallback,
    Replay,
    DeadLetters,
    Probe,
}

impl Publisher {
    /// Records that `from` has stored unread were written by its schema, not by this one's.
    pub fn for_replay(&self, from: Option<&Self>) -> Self {
        let mut replay = self.beside_live(Role::Replay, self.replay_memory.clone());
        if let Some(Self { screen: theirs, .. }) = from {
            let screen = Arc::make_mut(&mut replay.screen);
            (screen.avro, screen.framed_avro) = (theirs.avro.clone(), theirs.framed_avro.clone());
            screen.is_avro_undecided = theirs.is_avro_undecided;
        }
        replay
    }

    /// For an orphan, whose points may come to any publisher, and must then meet that one's filter
    /// and Avro schema.
    pub fn undecided(&self) -> Self {
        let mut undecided = self.clone();
        let (settings, screen) = (
            &mut undecided.settings,
            Arc::make_mut(&mut undecided.screen),
        );
        (settings.filter, settings.is_avro_undecided) = (Filtering::Undecided, true);
        (screen.filter, screen.is_avro_undecided) = (Filtering::Undecided, true);
        undecided
    }

    /// A probe is one message now and then, so no rate limit applies.
    pub fn for_probe(&self) -> Self {
        let mut probe = self.beside_live(Role::Probe, self.memory.beside());
        probe.settings.max_bytes_per_second = None;
        probe.settings.max_messages_per_second = None;
        probe
    }

    /// Each letter is a message of its own, under the key that it came with.
    pub fn for_dead_letters(&self, connector: Arc<dyn Connector>) -> Self {
        let mut letters = self.beside_live(Role::DeadLetters, self.memory.beside());
        let settings = &mut letters.settings;
        (settings.batching.enabled, settings.takes_only_points) = (false, false);
        (
            settings.max_bytes_per_second,
            settings.max_messages_per_second,
        ) = (None, None);
        (settings.gathering, settings.max_in_flight) = (None, None);
        settings.key.fields.clear();
        letters.encoder.key_fields.fields.clear();
        letters.connector = connector;
        letters
    }

    /// Only live delivery has transactions, a fallback, and a backlog to overtake.
    fn beside_live(&self, role: Role, memory: Share) -> Self {
        let mut other = self.clone();
        (other.role, other.memory, other.fallback) = (role, memory, None);
        (other.settings.is_exactly_once, other.settings.backlog) = (false, Backlog::InOrder);
        other
    }
}

#[cfg(test)]
impl PublisherSettings {
    pub(crate) fn for_test(name: &str, topic: &str) -> Self {
        Self {
            name: name.into(),
            topic: Some(topic.into()),
            input_topics: None,
            shares_no_topic: false,
            renamed_from: None,
            filter: Filtering::Off,
            avro: None,
            is_avro_undecided: false,
            batching: Batching {
                enabled: false,
                size: 1,
                max_wait: Duration::ZERO,
                max_bytes: 1,
                format: sdp_formats::batching::BatchFormat::Array,
                compression: sdp_formats::batching::BatchCompression::None,
                lanes: 1,
            },
            queue: QueueLimits {
                max_bytes: 0,
                dead_max_bytes: 0,
                min_free: MinFree::Default,
                when_full: WhenFull::Block,
                retain: Duration::ZERO,
            },
            key: KeyFields {
                fields: Vec::new(),
                delimiter: String::new(),
            },
            send_timeout: Duration::ZERO,
            max_in_flight: None,
            max_bytes_per_second: None,
            max_messages_per_second: None,
            dead_letter_topic: None,
            gathering: None,
            takes_only_points: false,
            is_exactly_once: false,
            backlog: Default::default(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_min_free_is_a_twentieth_of_the_disk_and_2_gib_at_most() {
        assert_eq!(MinFree::Default.bytes_of(20 << 30), 1 << 30);
        assert_eq!(MinFree::Default.bytes_of(2 << 40), 2 << 30);
        assert_eq!(MinFree::Percent(5.0).bytes_of(2000 << 30), 100 << 30);
    }
}
