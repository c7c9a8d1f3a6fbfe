//! One publisher's queue: its log, its dead letters and what its two threads share.

use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sdp_storage::{Cursor, Damage, Log, OsDisk, Position, State};
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, watch};

use super::append::Job;
use super::dead::{DeadLetters, Letter};
use super::faults::{Fault, Faults, LastError};
use super::screen::Screen;
use super::waiters::{NoAck, Waiters};
use crate::config::PublisherConfig;
use crate::metrics::QueueMetrics;

/// A cursor store that hangs may slow a drain by this much for each log file, but not stop it.
const CURSOR_PATIENCE: Duration = Duration::from_millis(500);

/// What a queue's threads need of the configuration. A reload replaces it whole.
#[derive(Clone)]
pub(crate) struct Settings {
    pub config: Arc<PublisherConfig>,
    pub screen: Arc<Screen>,
}

/// What delivery is told to do. Any change makes it start again from the cursor.
#[derive(Clone)]
pub(crate) struct Orders {
    /// `None` for an orphan: a queue whose publisher has left the configuration.
    pub settings: Option<Settings>,
    pub paused: bool,
    pub stopped: bool,
}

/// Counts over the queue's life. They are saved with the cursor, and lost with it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Totals {
    pub delivered_points: u64,
    pub delivered_messages: u64,
    pub dropped_points: u64,
    pub damaged_blocks: u64,
    pub damaged_points: u64,
    pub last_error: Option<LastError>,
}

pub(crate) struct Queue {
    pub name: String,
    pub log: Arc<Log>,
    pub dead: DeadLetters,
    pub metrics: QueueMetrics,
    pub faults: Faults,
    pub waiters: Waiters,
    pub orders: watch::Sender<Orders>,
    /// Wakes delivery after a commit.
    pub committed: Notify,
    /// Wakes those who wait for room, or for the queue to drain.
    pub released: Notify,
    /// Cuts delivery's backoff short at shutdown.
    pub last_try: Notify,
    /// Calls for a lake to write what it has gathered, that it has not yet answered.
    pub hurries: AtomicU64,
    /// Held by an `admin` command that takes points out.
    pub admin: Mutex<()>,
    pub(super) jobs: mpsc::Sender<Job>,
    pub(super) reserved_bytes: AtomicU64,
    /// Set while a commit is under way, so that a hung disk can be told from an idle one.
    pub(super) writing_since: Mutex<Option<Instant>>,
    state: Arc<State>,
    totals_at_start: Totals,
}

impl Queue {
    pub fn open(
        name: &str,
        dir: &Path,
        state: Arc<State>,
        jobs: mpsc::Sender<Job>,
    ) -> sdp_storage::Result<Self> {
        let saved = |what: &str| state.get(&format!("{what}/{name}"));
        let open = |dir: &Path, what| Log::open(Arc::new(OsDisk), dir, saved(what).as_deref());
        let log = open(dir, "cursor")?;
        let totals: Totals = saved("totals")
            .and_then(|json| serde_json::from_slice(&json).ok())
            .unwrap_or_default();
        Ok(Self {
            name: name.to_owned(),
            dead: DeadLetters::new(open(&dir.join("dead"), "dead")?)?,
            metrics: QueueMetrics::default(),
            faults: Faults::new(name, totals.last_error.clone()),
            waiters: Waiters::default(),
            orders: watch::Sender::new(Orders {
                settings: None,
                paused: log.is_paused(),
                stopped: false,
            }),
            committed: Notify::new(),
            released: Notify::new(),
            last_try: Notify::new(),
            hurries: AtomicU64::new(0),
            admin: Mutex::new(()),
            log,
            jobs,
            reserved_bytes: AtomicU64::new(0),
            writing_since: Mutex::new(None),
            state,
            totals_at_start: totals,
        })
    }

    pub fn settings(&self) -> Option<Settings> {
        self.orders.borrow().settings.clone()
    }

    pub(super) fn hurry(&self) {
        self.hurries.fetch_add(1, SeqCst);
        self.committed.notify_one();
    }

    pub fn set_paused(&self, paused: bool) -> sdp_storage::Result<()> {
        self.log.set_paused(paused)?;
        self.orders
            .send_if_modified(|orders| std::mem::replace(&mut orders.paused, paused) != paused);
        Ok(())
    }

    /// Call only when the broker has acked, or a dead letter or another queue durably holds,
    /// every point that `cursor` covers.
    pub fn release(&self, cursor: Cursor) {
        if self.log.frees_a_file(&cursor) {
            self.save_cursor("cursor", &self.log, &cursor);
            self.state.flush(CURSOR_PATIENCE);
        }
        let floor = cursor.floor();
        let deleted = self.log.release(cursor);
        self.waiters.ack_before(floor);
        self.after_release(deleted);
    }

    /// Drops the points before `end` undelivered, as the operator asked, and counts them.
    pub fn discard_before(&self, end: Position, why: &str) -> u64 {
        if let Some(last_index) = end.index.checked_sub(1) {
            let last = Position {
                index: last_index,
                ..end
            };
            self.waiters
                .fail(Position::default()..=last, &NoAck::Lost(why.into()));
        }
        let dropped = self.log.discard_before(end);
        self.metrics.dropped_points.inc_by(dropped);
        self.orders.send_modify(|_| {});
        self.after_release(self.log.delete_released());
        dropped
    }

    /// Whether every released file is now gone.
    pub(super) fn delete_released(&self) -> bool {
        let deleted = self.log.delete_released();
        deleted.map_err(|error| self.disk_failed(&error)).is_ok()
    }

    /// Counts and reports the error, and returns its text.
    pub(super) fn disk_failed(&self, error: &sdp_storage::Error) -> String {
        let cause = error.to_string();
        self.metrics.disk_errors.inc();
        self.faults.report(Fault::Disk, &cause);
        cause
    }

    fn after_release(&self, deleted: sdp_storage::Result<()>) {
        if let Err(error) = deleted {
            self.disk_failed(&error);
        }
        self.save();
        self.released.notify_waiters();
    }

    /// Returns once the letters are durable.
    pub fn add_dead_letters<'a>(
        &self,
        letters: impl Iterator<Item = Letter<'a>>,
    ) -> sdp_storage::Result<()> {
        let (mut count, mut first_cause) = (0, None);
        self.dead.add(letters.inspect(|letter| {
            count += 1;
            first_cause.get_or_insert_with(|| letter.cause.clone());
        }))?;
        if let Some(cause) = first_cause {
            self.metrics.dead_letters.inc_by(count);
            let report = format!("dead letter: {cause} (see `admin dead list {}`)", self.name);
            self.faults.report(Fault::DeadLetter, &report);
        }
        Ok(())
    }

    /// Keeps the bad bytes of this queue's log or its dead letters', and counts the loss once.
    pub fn note_damage(&self, log: &Log, damage: &Damage) -> sdp_storage::Result<()> {
        if log.keep(damage)? {
            self.metrics.damaged_blocks.inc();
            self.metrics.damaged_points.inc_by(damage.points);
            let report = format!(
                "skipped damage in {damage}; the bytes are kept in {}; check the disk",
                log.dir().join("damaged").display()
            );
            self.faults.report(Fault::Damage, &report);
            self.save();
        }
        Ok(())
    }

    pub fn totals(&self) -> Totals {
        let (start, now) = (&self.totals_at_start, &self.metrics);
        Totals {
            delivered_points: start.delivered_points + now.delivered_points.get(),
            delivered_messages: start.delivered_messages + now.delivered_messages.get(),
            dropped_points: start.dropped_points + now.dropped_points.get(),
            damaged_blocks: start.damaged_blocks + now.damaged_blocks.get(),
            damaged_points: start.damaged_points + now.damaged_points.get(),
            last_error: self.faults.last(),
        }
    }

    /// Hands the cursors and totals to the state store, which saves them soon after.
    pub fn save(&self) {
        self.save_cursor("cursor", &self.log, &self.log.cursor());
        self.save_cursor("dead", &self.dead.log, &self.dead.log.cursor());
        if let Ok(totals) = serde_json::to_vec(&self.totals()) {
            self.state.put(&format!("totals/{}", self.name), totals);
        }
    }

    pub fn save_cursor(&self, what: &str, log: &Log, cursor: &Cursor) {
        self.state
            .put(&format!("{what}/{}", self.name), log.encode(cursor));
    }

    pub fn saved_cursor(&self, what: &str, log: &Log) -> Option<Cursor> {
        log.decode(&self.state.get(&format!("{what}/{}", self.name))?)
    }

    pub fn is_drained(&self) -> bool {
        self.reserved_bytes.load(Relaxed) == 0 && self.log.usage().is_drained()
    }
}
