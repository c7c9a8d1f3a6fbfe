//! `retain-ms`: delivered points stay for that long, and give way to any queue's backlog.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sdp_storage::{Blocks, Log, Position, Retained, SegmentId, Span, Step};

use super::expiry::Expiry;
use super::free_space::spare_bytes;
use super::saved::SavedState;
use crate::host::Host;
use crate::progress::Progress;
use crate::report::Report;
use crate::settings::QueueLimits;

const LOOK_PERIOD: Duration = Duration::from_secs(1);
/// A drained file stays open for this share of `retain-ms` after the last one was retained.
/// Otherwise each burst of points would leave a file of its own.
const SMALL_FILES_PER_RETENTION: u32 = 16;
const MAX_GATHERING: Duration = Duration::from_secs(3600);
/// How many entries the index of retained files gains at one look, which holds up delivery.
const INDEXED_PER_LOOK: usize = 1000;

pub(crate) struct Retention {
    pub files: Arc<Retained>,
    pub(super) log: Arc<Log>,
    pub(super) host: Arc<dyn Host>,
    pub(super) report: Arc<Report>,
    pub(super) opened_ms: u64,
    /// This process has found delivered points that an earlier one had noted as undelivered.
    pub(super) has_noted_gap: AtomicBool,
    /// The file that a crash may have left with a torn end, and where its undelivered part starts.
    /// It is taken once that end has been looked at.
    last_written: Mutex<Option<(SegmentId, Position)>>,
    saved: SavedState,
    all: AllRetained,
    timing: Mutex<Timing>,
    is_replaying: AtomicBool,
}

/// What retention remembers from one look to the next, whatever reloads come between.
struct Timing {
    expiry: Expiry,
    /// When this process last saw a file retained.
    last_retained_at: Option<Instant>,
    /// Until then, a drained log file stays open for more points.
    gathers_until: Option<Instant>,
}

/// What all the queues of one folder retain.
#[derive(Clone, Default)]
pub(super) struct AllRetained(Arc<Mutex<Vec<Weak<Retained>>>>);

impl AllRetained {
    fn add(&self, retained: &Arc<Retained>) {
        self.0.lock().push(Arc::downgrade(retained));
    }

    fn holding_any(&self) -> Vec<Arc<Retained>> {
        self.0
            .lock()
            .iter()
            .filter_map(Weak::upgrade)
            .filter(|it| it.bytes() > 0)
            .collect()
    }

    fn bytes(&self) -> u64 {
        self.holding_any().iter().map(|it| it.bytes()).sum()
    }

    /// Returns whether that freed anything.
    fn delete_oldest(&self) -> bool {
        let oldest = self
            .holding_any()
            .into_iter()
            .min_by_key(|it| it.oldest_release_ms());
        oldest.is_some_and(|it| it.delete_oldest().unwrap_or(false))
    }
}

impl Retention {
    pub(super) fn new(
        files: Retained,
        log: &Arc<Log>,
        progress: &Progress,
        all: &AllRetained,
        saved: &SavedState,
    ) -> Self {
        let files = Arc::new(files);
        log.retain_in(files.clone());
        all.add(&files);
        let undelivered = progress.past_reach();
        let last_written = log
            .newest_segment()
            .map(|id| match id.number > undelivered.file {
                true => (id, Position::default()),
                false => (id, undelivered),
            });
        Self {
            last_written: Mutex::new(last_written),
            timing: Mutex::new(Timing {
                expiry: Expiry::new(saved.host.now(), files.latest_release_ms()),
                last_retained_at: None,
                gathers_until: None,
            }),
            files,
            log: log.clone(),
            host: saved.host.clone(),
            report: saved.report.clone(),
            opened_ms: saved.host.unix_ms(),
            has_noted_gap: AtomicBool::new(false),
            saved: saved.clone(),
            all: all.clone(),
            is_replaying: AtomicBool::new(false),
        }
    }

    /// While a replay is under way nothing expires, though files still give way.
    pub fn set_replaying(&self, is_replaying: bool) {
        self.is_replaying.store(is_replaying, SeqCst);
    }

    pub(super) fn bytes_of_all_queues(&self) -> u64 {
        self.all.bytes()
    }

    fn spare_disk_bytes(&self, limits: &QueueLimits) -> Option<u64> {
        spare_bytes(&*self.host, &self.log, limits)
    }

    /// Deletes retained files until `bytes` more fit within this queue's limits, or none is left.
    pub(super) fn give_way(&self, limits: &QueueLimits, bytes: u64) {
        let is_over =
            || self.log.usage().disk_bytes + bytes + self.files.bytes() > limits.max_bytes;
        while self.files.bytes() > 0 && is_over() && self.files.delete_oldest().unwrap_or(false) {}
        while self.all.bytes() > 0
            && self
                .spare_disk_bytes(limits)
                .is_some_and(|spare| spare <= bytes)
            && self.all.delete_oldest()
        {}
    }

    /// Turns retention on and expires files for ever, or turns it off and ends. Without `limits` the
    /// queue is an orphan, which keeps what it has for a publisher that may yet take it over.
    pub async fn enforce(self: Arc<Self>, limits: Option<QueueLimits>) {
        self.timing.lock().gathers_until = None;
        let Some(limits) = limits else {
            return;
        };
        loop {
            let enforced = match limits.retain.is_zero() {
                false => self.start_retaining().and_then(|()| self.expire(&limits)),
                true => self.files.turn_off(),
            };
            match enforced {
                Ok(()) if limits.retain.is_zero() => return,
                Ok(()) => {}
                Err(error) => self.report.retention_failed(&error),
            }
            self.host.sleep(LOOK_PERIOD).await;
        }
    }

    fn start_retaining(&self) -> sdp_storage::Result<()> {
        if !self.files.is_on() {
            let earlier = Span::until(self.host.unix_ms());
            (self.log).start_retaining(self.saved.may_have_released().then_some(earlier))?;
        }
        let last_written = self.last_written.lock().take();
        last_written.map_or(Ok(()), |(id, from)| {
            self.log.leave_out_damaged_end(id, from)
        })
    }

    fn expire(&self, limits: &QueueLimits) -> sdp_storage::Result<()> {
        self.give_way(limits, 0);
        let (now, latest_ms) = (self.host.now(), self.files.latest_release_ms());
        // An open file cannot give way, so it is closed when the disk is short of room.
        let has_room = self.spare_disk_bytes(limits) != Some(0);
        let expired_ms = {
            let state = &mut *self.timing.lock();
            if state.expiry.observe(now, self.host.unix_ms(), latest_ms) {
                state.last_retained_at = Some(now);
            }
            let gathering = (limits.retain / SMALL_FILES_PER_RETENTION).min(MAX_GATHERING);
            state.gathers_until =
                (state.last_retained_at.filter(|_| has_room)).map(|at| at + gathering);
            state.expiry.expired_through_ms(now, limits.retain)
        };
        while !self.is_replaying.load(SeqCst)
            && (self.files.oldest_release_ms()).is_some_and(|it| it <= expired_ms)
        {
            self.files.delete_oldest()?;
        }
        self.files.complete_index(INDEXED_PER_LOOK)
    }

    /// Whether the log's file is to stay open although it may be drained. If so, the disk has a
    /// note of how far it is released.
    pub fn keeps_drained_file_open(&self) -> bool {
        let gathers_until = self.timing.lock().gathers_until;
        gathers_until.is_some_and(|until| self.host.now() < until)
            && self
                .log
                .delete_released()
                .and_then(|()| self.log.mark_drained())
                .is_ok()
    }

    /// When the oldest point arrived that a replay could send.
    pub fn oldest_arrival_ms(&self) -> Option<u64> {
        let of_the_log = || match Blocks::new(self.log.clone(), Position::default()).step() {
            Ok(Step::Block(block))
                if self.log.usage().queued_bytes < self.log.usage().disk_bytes =>
            {
                Some(block.arrived_ms())
            }
            _ => None,
        };
        self.files
            .is_on()
            .then(|| self.files.oldest_arrival_ms().or_else(of_the_log))?
    }
}
