//! A queue's writing thread. Every request that is waiting when a write begins shares its sync,
//! and its error.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use sdp_storage::{Arrival, Position, Record, Writer};
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::dead::Letter;
use super::faults::Fault;
use super::queue::{Queue, Settings};
use super::room::Reservation;
use super::screen::Verdicts;
use super::waiters::{Answer, NoAck};
use crate::batching::Placer;
use crate::clock;
use crate::config::WhenFull;
use crate::point::{Content, Points};

/// No more requests join a write of this size.
const GROUP_BYTES: usize = 4 << 20;
/// After this much quiet, a drained log file is closed so that it can be deleted.
const IDLE: Duration = Duration::from_secs(2);
const MIN_FILE_BYTES: u64 = 256 << 10;
const MAX_FILE_BYTES: u64 = 4 << 20;

pub(crate) enum Job {
    Append(Append),
    Seal,
    /// Tidies up and ends the thread.
    Close,
}

pub(crate) struct Append {
    pub request: Arc<Request>,
    pub verdicts: Arc<Verdicts>,
    pub settings: Settings,
    pub room: Reservation,
    pub synced: oneshot::Sender<Result<(), String>>,
    pub acked: Option<Answer>,
}

pub(crate) struct Request {
    pub points: Points,
    pub origin: String,
    pub _memory: OwnedSemaphorePermit,
}

struct Staged {
    points: u64,
    synced: oneshot::Sender<Result<(), String>>,
    _room: Reservation,
}

pub(super) struct Appender {
    queue: Arc<Queue>,
    writer: Writer,
    /// Those of the latest request.
    settings: Option<Settings>,
    staged: Vec<Staged>,
    /// The first and last position that the group would take.
    span: Option<(Position, Position)>,
}

impl Appender {
    pub fn new(queue: Arc<Queue>) -> sdp_storage::Result<Self> {
        Ok(Self {
            writer: Writer::new(queue.log.clone(), MAX_FILE_BYTES)?,
            queue,
            settings: None,
            staged: Vec::new(),
            span: None,
        })
    }

    pub fn run(mut self, jobs: &Receiver<Job>) {
        loop {
            let first = match self.wait() {
                Some(wait) => jobs.recv_timeout(wait),
                None => jobs.recv().map_err(RecvTimeoutError::from),
            };
            *self.queue.writing_since.lock() = Some(Instant::now());
            self.writer.seal_expired(Instant::now());
            let is_idle = first.is_err();
            let mut closing = matches!(first, Err(RecvTimeoutError::Disconnected));
            let (mut bytes, mut sealed) = (0, false);
            for job in first.into_iter().chain(jobs.try_iter()) {
                match job {
                    Job::Append(append) => {
                        bytes += append.request.points.bytes();
                        self.stage(append);
                    }
                    Job::Seal => {
                        self.writer.seal_all();
                        sealed = true;
                    }
                    Job::Close => closing = true,
                }
                if bytes >= GROUP_BYTES {
                    break;
                }
            }
            self.commit();
            if sealed {
                self.queue.hurry();
            }
            if is_idle || closing {
                self.tidy();
            }
            *self.queue.writing_since.lock() = None;
            if closing {
                return;
            }
        }
    }

    fn wait(&self) -> Option<Duration> {
        match self.writer.next_deadline() {
            Some(deadline) => Some(deadline.saturating_duration_since(Instant::now())),
            None => (self.queue.log.usage().disk_bytes > 0).then_some(IDLE),
        }
    }

    fn stage(&mut self, append: Append) {
        self.adopt(&append.settings);
        let staged = self
            .bury_bad(&append)
            .and_then(|()| self.append_good(&append));
        let (points, span) = match staged {
            Ok(staged) => staged,
            Err(error) => {
                let _ = append.synced.send(Err(self.queue.disk_failed(&error)));
                return;
            }
        };
        match (append.acked, span) {
            (Some(acked), _) if append.verdicts.has_bad() => {
                let name = &self.queue.name;
                let cause = format!("a point became a dead letter: see `admin dead list {name}`");
                let _ = acked.send(Err(NoAck::Kept(cause)));
            }
            (Some(acked), Some((first, last))) => self.queue.waiters.add(first..=last, acked),
            (Some(acked), None) => drop(acked.send(Ok(()))),
            (None, _) => {}
        }
        if let Some((first, last)) = span {
            self.span = Some((self.span.map_or(first, |(first, _)| first), last));
        }
        self.staged.push(Staged {
            points,
            synced: append.synced,
            _room: append.room,
        });
    }

    fn adopt(&mut self, settings: &Settings) {
        let config = &settings.config;
        if self
            .settings
            .as_ref()
            .is_some_and(|old| old.config.batching != config.batching)
        {
            self.writer.seal_all();
            // Readers learn of seals between blocks, and a key may now change lanes.
            self.commit();
        }
        let file_bytes = config.queue.max_bytes / 16;
        self.writer
            .set_file_bytes(file_bytes.clamp(MIN_FILE_BYTES, MAX_FILE_BYTES));
        self.settings = Some(settings.clone());
    }

    fn bury_bad(&self, append: &Append) -> sdp_storage::Result<()> {
        if !append.verdicts.has_bad() {
            return Ok(());
        }
        let Settings { config, screen } = &append.settings;
        let records = append.request.points.records().enumerate();
        let bad = records.filter(|&(at, _)| append.verdicts.of(at) == Content::Unscreened);
        self.queue.add_dead_letters(bad.map(|(at, record)| {
            let Request { points, origin, .. } = &*append.request;
            let cause = screen.cause(record, config.batching.enabled, &append.verdicts);
            Letter::new(record, cause, points.origin_of(at, origin))
        }))
    }

    fn append_good(
        &mut self,
        append: &Append,
    ) -> sdp_storage::Result<(u64, Option<(Position, Position)>)> {
        let mut placer = Placer::new(&append.settings.config, &append.settings.screen.avro);
        let arrival = Arrival {
            at: Instant::now(),
            unix_ms: clock::now_ms(),
        };
        let (mut count, mut span, mut meta) = (0, None, Vec::new());
        for (at, record) in append.request.points.records().enumerate() {
            let content = append.verdicts.of(at);
            if content == Content::Unscreened {
                continue;
            }
            meta.clear();
            if let Some((_unscreened, rest)) = record.meta.split_first() {
                meta.push(content as u8);
                meta.extend_from_slice(rest);
            }
            let record = Record {
                meta: &meta,
                value: record.value,
            };
            let position = self.writer.append(record, placer.place(record), arrival)?;
            span.get_or_insert((position, position)).1 = position;
            count += 1;
        }
        Ok((count, span))
    }

    fn commit(&mut self) {
        let began = Instant::now();
        let result = self
            .writer
            .commit()
            .map_err(|error| self.queue.disk_failed(&error));
        let queue = &self.queue;
        queue.committed.notify_one();
        queue.metrics.count_seals(self.writer.take_seals());
        match (&result, self.span.take()) {
            (Ok(()), Some(_)) => {
                queue
                    .metrics
                    .sync_seconds
                    .observe(began.elapsed().as_secs_f64());
                queue
                    .metrics
                    .count_accepted(self.staged.iter().map(|staged| staged.points).sum());
                queue.faults.clear(Fault::Disk);
                queue.faults.clear(Fault::Full);
                self.drop_oldest();
            }
            (Err(cause), Some((first, last))) => queue
                .waiters
                .fail(first..=last, &NoAck::Lost(cause.clone())),
            (_, None) => {}
        }
        for Staged { synced, _room, .. } in self.staged.drain(..) {
            drop(_room);
            let _ = synced.send(result.clone());
        }
        self.queue.released.notify_waiters();
    }

    fn drop_oldest(&self) {
        let limits = self
            .settings
            .as_ref()
            .map(|settings| &settings.config.queue);
        let Some(limits) = limits.filter(|limits| limits.when_full == WhenFull::DropOldest) else {
            return;
        };
        let queue = &self.queue;
        let is_over = || queue.log.usage().disk_bytes > limits.max_bytes;
        // While released files stay on disk, dropping more would free nothing.
        while is_over()
            && queue.delete_released()
            && is_over()
            && let Some(end) = queue.log.end_of_oldest_file()
        {
            let why = "the queue is full, and when-full is drop-oldest";
            let dropped = queue.discard_before(end, &format!("dropped: {why}"));
            let report = format!(
                "dropped the {dropped} oldest points: {why}; restore delivery or raise max-bytes"
            );
            queue.faults.report(Fault::Drop, &report);
        }
    }

    fn tidy(&mut self) {
        if let Err(error) = self.writer.close_if_drained() {
            self.queue.disk_failed(&error);
        }
    }
}
