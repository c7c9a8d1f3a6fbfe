//! One queue's values in the cursor store. Each is saved soon after it is put, and may be lost.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use sdp_storage::{Cursor, Log};

use crate::host::Host;
use crate::progress::Progress;
use crate::queue_name::QueueName;
use crate::report::Report;

/// A cursor store that hangs may slow a deletion by this much, but not stop it.
const FLUSH_PATIENCE: Duration = Duration::from_millis(500);

const PROGRESS: &str = "progress";
/// The first versions saved this in place of the progress.
const CURSOR: &str = "cursor";
const DEAD_CURSOR: &str = "dead";
const TOTALS: &str = "totals";
/// Present for a queue whose totals go back to its first point. It is lost when they are.
const TOTALS_ARE_WHOLE: &str = "totals-are-whole";

#[derive(Clone)]
pub(crate) struct SavedState {
    pub(super) host: Arc<dyn Host>,
    /// Its totals are among the values.
    pub(super) report: Arc<Report>,
    folder: String,
}

fn key(what: &str, folder: &str) -> String {
    format!("{what}/{folder}")
}

impl SavedState {
    pub(super) fn open(host: &Arc<dyn Host>, folder: &str, name: QueueName) -> Self {
        let totals = host.cursors().get(&key(TOTALS, folder));
        let totals = totals.and_then(|json| serde_json::from_slice(&json).ok());
        Self {
            host: host.clone(),
            report: Arc::new(Report::new(name, totals.unwrap_or_default(), host)),
            folder: folder.to_owned(),
        }
    }

    /// Whether a service has had the queue in `folder` open before.
    pub fn has_run(host: &dyn Host, folder: &str) -> bool {
        host.cursors().get(&key(TOTALS, folder)).is_some()
    }

    /// The queue's name under `queues/`, by which the cursor store knows it too.
    pub fn folder(&self) -> &str {
        &self.folder
    }

    pub fn get(&self, what: &str) -> Option<Vec<u8>> {
        self.host.cursors().get(&key(what, &self.folder))
    }

    pub fn put(&self, what: &str, value: Vec<u8>) {
        self.host.cursors().put(&key(what, &self.folder), value);
    }

    /// Waits a little for all that was put to be durable. Call it before a log file is deleted.
    pub fn flush(&self) {
        self.host.cursors().flush(FLUSH_PATIENCE);
    }

    /// Opens the queue's log at its saved progress.
    pub(super) fn open_log(&self, dir: &Path) -> sdp_storage::Result<(Arc<Log>, Progress)> {
        let log = Log::open(self.host.disk(), dir, self.get(CURSOR).as_deref())?;
        let saved = self
            .get(PROGRESS)
            .and_then(|it| Progress::decode(&it, &log));
        // The log knows more if its file was drained after the last save.
        let progress = saved.filter(|it| it.cursor.floor() >= log.cursor().floor());
        let mut progress = progress.unwrap_or_else(|| Progress::at(log.cursor()));
        // If the last save failed, points that it counts may have gone with their files since.
        let (read_to, held) = progress.cursor.count();
        let most = log.records_between(progress.cursor.floor(), read_to);
        if most < held && log.is_counted() {
            progress.cursor = progress.cursor.with_count((read_to, most));
        }
        log.resume_from(progress.cursor.clone());
        Ok((log, progress))
    }

    pub(super) fn open_dead_log(&self, dir: &Path) -> sdp_storage::Result<Arc<Log>> {
        Log::open(self.host.disk(), dir, self.get(DEAD_CURSOR).as_deref())
    }

    pub fn put_progress(&self, progress: &Progress, log: &Log) {
        // The totals go first, so that no save has a drop without its count.
        self.put_totals();
        self.put(PROGRESS, progress.encode(log));
    }

    pub(super) fn put_dead_cursor(&self, cursor: &Cursor, dead_log: &Log) {
        self.put(DEAD_CURSOR, dead_log.encode(cursor));
    }

    pub fn put_totals(&self) {
        if let Ok(totals) = serde_json::to_vec(&self.report.totals()) {
            self.put(TOTALS, totals);
        }
    }

    pub(super) fn note_new_queue(&self) {
        self.put(TOTALS_ARE_WHOLE, Vec::new());
    }

    /// False only if it is certain that no point has ever left the queue.
    pub(super) fn may_have_released(&self) -> bool {
        let totals = self.report.totals();
        totals.delivered_points + totals.dropped_points > 0
            // A record that became a dead letter on arrival was never in the queue.
            || totals.last_loss.dead_letter_ms.is_some() && self.get(PROGRESS).is_some()
            || self.get(TOTALS_ARE_WHOLE).is_none()
    }
}
