//! How each Kafka source is doing, for the log, `admin status` and `/metrics`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sdp_formats::text::printable;
use serde::{Deserialize, Serialize};
use tracing::{info, warn};

use crate::throttle::Throttle;

const LOG_PERIOD: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SourceStatus {
    pub name: String,
    /// Or the pattern of its topics.
    pub topic: String,
    #[serde(flatten)]
    pub progress: SourceProgress,
    /// Since the source started.
    pub read_points: u64,
    /// Offsets that the broker deleted before they were read.
    pub skipped_offsets: u64,
    /// Offsets that were passed over, as their records are damaged on the broker.
    pub damaged_offsets: u64,
    /// Points that another forwarder sent twice, and that were dropped.
    pub resent_points: u64,
    /// Why it is not reading now.
    pub error: Option<String>,
    /// The latest records that it lost, with the cause and what to do.
    pub last_loss: Option<String>,
    pub last_loss_age_ms: Option<u64>,
}

/// As of the last time that the source was in its group.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SourceProgress {
    /// How many it is subscribed to.
    pub topics: u64,
    /// Those of its partitions that it has yet to read.
    pub unread_offsets: u64,
    /// Those that it has read, and that wait for their delivery to be committed.
    pub uncommitted_offsets: u64,
}

#[derive(Clone, Default)]
pub struct Sources(Arc<Mutex<Listing>>);

/// By the sources' names.
#[derive(Default)]
struct Listing {
    running: BTreeMap<String, SourceStatus>,
    /// Kept apart, as a reload restarts the sources and must not hide a loss.
    last_losses: BTreeMap<String, (String, Instant)>,
}

impl Sources {
    /// The source is listed until the handle is dropped.
    pub fn enter(&self, name: &str, topic: &str) -> SourceHealth {
        let status = SourceStatus {
            name: name.to_owned(),
            topic: topic.to_owned(),
            progress: SourceProgress::default(),
            read_points: 0,
            skipped_offsets: 0,
            damaged_offsets: 0,
            resent_points: 0,
            error: None,
            last_loss: None,
            last_loss_age_ms: None,
        };
        self.0.lock().running.insert(name.to_owned(), status);
        SourceHealth {
            sources: self.clone(),
            name: name.to_owned(),
            throttles: std::array::from_fn(|_| Throttle::new(LOG_PERIOD)),
        }
    }

    pub fn status(&self) -> Vec<SourceStatus> {
        let listing = self.0.lock();
        let with_loss = |status: &SourceStatus| {
            let loss = listing.last_losses.get(&status.name);
            SourceStatus {
                last_loss: loss.map(|(cause, _)| cause.clone()),
                last_loss_age_ms: loss.map(|(_, at)| at.elapsed().as_millis() as u64),
                ..status.clone()
            }
        };
        listing.running.values().map(with_loss).collect()
    }
}

pub struct SourceHealth {
    sources: Sources,
    name: String,
    /// For trouble, and for its end.
    throttles: [Throttle; 2],
}

impl SourceHealth {
    fn update<T>(&self, change: impl FnOnce(&mut SourceStatus) -> T) -> Option<T> {
        let mut listing = self.sources.0.lock();
        listing.running.get_mut(&self.name).map(change)
    }

    pub fn count(&self, points: u64, resent_points: u64) {
        self.update(|status| {
            status.read_points += points;
            status.resent_points += resent_points;
        });
    }

    pub fn set_progress(&self, progress: SourceProgress) {
        self.update(|status| status.progress = progress);
    }

    /// For offsets that the broker deleted before they were read.
    pub fn count_skipped(&self, offsets: u64, cause: &str) {
        self.note_loss(cause);
        self.update(|status| status.skipped_offsets += offsets);
    }

    pub fn count_damaged(&self, offsets: u64, cause: &str) {
        self.note_loss(cause);
        self.update(|status| status.damaged_offsets += offsets);
    }

    /// It is never throttled, as only the log keeps the offsets of every loss.
    fn note_loss(&self, cause: &str) {
        let cause = printable(cause);
        warn!(source = self.name, "{cause}");
        let mut listing = self.sources.0.lock();
        (listing.last_losses).insert(self.name.clone(), (cause, Instant::now()));
    }

    pub fn report(&self, cause: &str) {
        let cause = printable(cause);
        if self.throttles[0].ready().is_some() {
            warn!(source = self.name, "{cause}");
        }
        self.update(|status| status.error = Some(cause));
    }

    pub fn clear(&self) {
        let ended = self.update(|status| status.error.take()).flatten();
        if ended.is_some() && self.throttles[1].ready().is_some() {
            info!(source = self.name, "reading has resumed");
        }
    }
}

impl Drop for SourceHealth {
    fn drop(&mut self) {
        self.sources.0.lock().running.remove(&self.name);
    }
}
