//! What one queue keeps on disk, and the report on it. Its two tasks share this and nothing else.

mod earlier_letters;
mod expiry;
mod refused;
mod retention;
mod room;

use std::collections::VecDeque;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::Mutex;
use sdp_storage::{Cursor, Damage, Log, Retained};
use tokio::sync::Notify;

use self::earlier_letters::EarlierLetters;
pub use self::refused::SetAsideLetter;
use self::refused::Waiting;
pub(crate) use self::retention::AllRetained;
use self::retention::{RetentionState, TOTALS_ARE_WHOLE};
pub(crate) use self::room::{NoRoom, Reservation};
use crate::avro_schemas::AvroSchemas;
use crate::dead::{DeadLetters, Letter};
use crate::host::Host;
use crate::progress::Progress;
use crate::queue_name::QueueName;
use crate::report::{Fault, Report};
use crate::waiters::Waiters;

pub(crate) struct Store {
    pub name: QueueName,
    /// Its name under `queues/`, by which the cursor store knows it too.
    pub folder: String,
    pub host: Arc<dyn Host>,
    pub log: Arc<Log>,
    pub dead: DeadLetters,
    earlier_letters: Mutex<EarlierLetters>,
    pub retained: Arc<Retained>,
    all_retained: AllRetained,
    retention: Mutex<RetentionState>,
    /// Meanwhile nothing that is retained expires.
    pub is_replaying: AtomicBool,
    pub avro: Arc<AvroSchemas>,
    pub report: Report,
    pub waiters: Waiters,
    /// Wakes those who wait for room, or for the queue to drain.
    pub released: Notify,
    reserved_bytes: AtomicU64,
    set_aside: Mutex<VecDeque<Waiting>>,
    has_set_aside: Notify,
    /// So that each scan of the log does not count it again.
    last_damage: Mutex<Option<Damage>>,
}

impl Store {
    pub fn open(
        name: &str,
        folder: &str,
        dir: &Path,
        host: &Arc<dyn Host>,
        (avro, all_retained): (&Arc<AvroSchemas>, &AllRetained),
    ) -> sdp_storage::Result<(Self, Progress)> {
        let saved = |what: &str| host.cursors().get(&format!("{what}/{folder}"));
        // The first versions saved the cursor alone, where later ones save the progress.
        let log = Log::open(host.disk(), dir, saved("cursor").as_deref())?;
        let progress = saved("progress").and_then(|saved| Progress::decode(&saved, &log));
        // The log knows more if its file was drained after the last save.
        let progress = progress.filter(|progress| progress.cursor.floor() >= log.cursor().floor());
        if let Some(progress) = &progress {
            log.resume_from(progress.cursor.clone());
        }
        let totals = saved("totals").and_then(|json| serde_json::from_slice(&json).ok());
        let dead = Log::open(host.disk(), &dir.join("dead"), saved("dead").as_deref())?;
        let set_aside = log.list_set_aside()?.into_iter();
        let progress = progress.unwrap_or_else(|| Progress::at(log.cursor()));
        let clock = host.clone();
        let retained = Arc::new(Retained::open(
            host.disk(),
            dir,
            Box::new(move || clock.unix_ms()),
        )?);
        log.retain_in(retained.clone());
        all_retained.add(&retained);
        let name = QueueName::new(name);
        let store = Self {
            retention: Mutex::new(RetentionState::new(host.now(), &retained)),
            retained,
            all_retained: all_retained.clone(),
            is_replaying: AtomicBool::new(false),
            name: name.clone(),
            folder: folder.to_owned(),
            host: host.clone(),
            earlier_letters: Mutex::new(EarlierLetters::of(&dead)),
            dead: DeadLetters::new(dead, host),
            avro: avro.clone(),
            report: Report::new(name, totals.unwrap_or_default(), host),
            waiters: Waiters::default(),
            released: Notify::new(),
            reserved_bytes: AtomicU64::new(0),
            set_aside: Mutex::new(
                set_aside
                    .map(|point| Waiting {
                        point,
                        refusal: None,
                    })
                    .collect(),
            ),
            has_set_aside: Notify::new(),
            last_damage: Mutex::default(),
            log,
        };
        let is_missing = |error: std::io::Error| error.kind() == std::io::ErrorKind::NotFound;
        if !Self::has_run(&**host, folder) && host.disk().list(dir).is_err_and(is_missing) {
            store.save(TOTALS_ARE_WHOLE, Vec::new());
        }
        Ok((store, progress))
    }

    /// Those that are set aside too.
    pub fn dead_points(&self) -> u64 {
        self.dead.log.usage().queued_points + self.set_aside.lock().len() as u64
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
            self.report.count_dead_letters(count);
            self.save_totals();
            let report = format!("dead letter: {cause} (see `admin dead list {}`)", self.name);
            self.report.faults.report(Fault::DeadLetter, &report);
        }
        Ok(())
    }

    /// Keeps the bad bytes of this queue's log or its dead letters', and counts the loss once.
    /// Returns whether that was now.
    pub fn note_damage(&self, log: &Log, damage: &Damage) -> sdp_storage::Result<bool> {
        let mut last = self.last_damage.lock();
        if last.as_ref() == Some(damage) || !log.keep(damage)? {
            return Ok(false);
        }
        *last = Some(damage.clone());
        self.report.count_damage(damage.points);
        let report = match damage.bytes {
            0 => format!("skipped {damage}; see that no other program deletes the queue's files"),
            _ => format!(
                "skipped damage in {damage}; the bytes are kept in {}; check the disk",
                log.dir().join("damaged").display()
            ),
        };
        self.report.faults.report(Fault::Damage, &report);
        self.save_totals();
        Ok(true)
    }

    /// Hands it to the cursor store, which saves it soon after.
    pub fn save_progress(&self, progress: &Progress) {
        // First, so that no save has a drop without its count.
        self.save_totals();
        self.save("progress", progress.encode(&self.log));
    }

    pub fn save_dead_cursor(&self, cursor: &Cursor) {
        self.save_cursor("dead", &self.dead.log, cursor);
    }

    pub fn save_cursor(&self, what: &str, log: &Log, cursor: &Cursor) {
        self.save(what, log.encode(cursor));
    }

    /// Whether a service has had the queue in `folder` open before.
    pub fn has_run(host: &dyn Host, folder: &str) -> bool {
        host.cursors().get(&format!("totals/{folder}")).is_some()
    }

    pub fn saved(&self, what: &str) -> Option<Vec<u8>> {
        self.host.cursors().get(&format!("{what}/{}", self.folder))
    }

    pub fn save_totals(&self) {
        if let Ok(totals) = serde_json::to_vec(&self.report.totals()) {
            self.save("totals", totals);
        }
    }

    pub fn save(&self, what: &str, value: Vec<u8>) {
        self.host
            .cursors()
            .put(&format!("{what}/{}", self.folder), value);
    }
}
