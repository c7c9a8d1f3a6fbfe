//! The feed of live delivery: a queue's log, from its cursor on.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sdp_formats::point::is_unchecked;
use sdp_storage::{Batch, Cursor, Damage, Item, Position, Reader};
use tokio::sync::Notify;

use super::checking::Checker;
use super::contract::Feed;
use super::release::Releaser;
use super::sample::Sampler;
use crate::connection::{Connecting, Connection};
use crate::dead::Letter;
use crate::delivery::machine::{Acked, Count, Disposal, Found, Notice, Refused, ScanStep};
use crate::delivery::unconfirmed;
use crate::progress::Progress;
use crate::report::Fault;
use crate::screen::Mark;
use crate::settings::{Publisher, Role};
use crate::store::{Store, origin_of_refused};
use crate::waiters::{NoAck, Run};

/// What other tasks may read of a queue's delivery.
#[derive(Default)]
pub(in crate::delivery) struct Snapshot {
    /// As of the last release.
    pub progress: Arc<Progress>,
    /// When delivery was last seen to fail, unless it has recovered since.
    pub failed_at: Option<Instant>,
    pub awaits_schema: bool,
    pub answer_time: Option<Duration>,
}

pub(in crate::delivery) struct QueueFeed {
    pub releaser: Releaser,
    /// Set while the fallback is in use.
    pub sampler: Option<Sampler>,
    /// The first destination has acked something since this was last taken.
    pub has_primary_acked: bool,
    store: Arc<Store>,
    snapshot: Arc<Mutex<Snapshot>>,
    sealed: Arc<Notify>,
    checker: Checker,
}

pub(in crate::delivery) struct QueueReader {
    reader: Reader,
    /// A batch that is read, but waits for its schema.
    held_back: Option<Batch>,
}

impl QueueFeed {
    pub fn new(store: Arc<Store>, snapshot: Arc<Mutex<Snapshot>>, sealed: Arc<Notify>) -> Self {
        let (its_store, its_snapshot) = (store.clone(), snapshot.clone());
        let report_wait = move |cause: Option<String>| {
            its_snapshot.lock().awaits_schema = cause.is_some();
            its_store.report.set_awaiting_schema(cause);
        };
        Self {
            releaser: Releaser::new(store.clone(), snapshot.lock().progress.clone()),
            sampler: None,
            has_primary_acked: false,
            checker: Checker::new(&store.host, &store.avro, Arc::new(report_wait)),
            store,
            snapshot: snapshot.clone(),
            sealed,
        }
    }

    pub fn configure(&mut self, publisher: Option<&Publisher>) {
        self.checker.configure(publisher);
    }

    /// Points are about to be discarded, so nothing may be kept waiting or sampled for them.
    pub fn forget_points(&mut self) {
        self.checker.stop_waiting();
        self.sampler.iter_mut().for_each(Sampler::forget);
        self.sealed.notify_one();
    }

    pub fn take_sample(&mut self) {
        if let Some(sampler) = &mut self.sampler {
            sampler.refresh(&self.store, self.releaser.progress());
        }
    }

    pub fn is_short_of_room(&self, publisher: &Publisher) -> bool {
        self.store.room.left(&publisher.settings.queue).is_short
    }

    fn step(
        &mut self,
        reader: &mut QueueReader,
        publisher: &Publisher,
    ) -> sdp_storage::Result<Found> {
        let item = match reader.held_back.take() {
            Some(batch) => Some(Item::Batch(batch)),
            None => reader.reader.read()?,
        };
        let (store, settings) = (&self.store, &publisher.settings);
        let mut batch = match item {
            Some(Item::Batch(batch)) => batch,
            Some(Item::Damage(damage)) => return self.keep_damage(&damage),
            None => {
                // Points that wait for a flush must not fill the queue.
                let is_urgent = settings.gathering.is_some()
                    && store.log.usage().queued_bytes >= settings.queue.max_bytes / 2;
                return Ok(Found::End { is_urgent });
            }
        };
        let is_batched_late = batch.singles && settings.takes_only_points;
        let Some(avro) = self
            .checker
            .prepare(&mut batch, publisher, is_batched_late)?
        else {
            reader.held_back = Some(batch);
            return Ok(Found::SchemaMissing);
        };
        let age = Duration::from_millis(store.host.unix_ms().saturating_sub(batch.arrived_ms));
        Ok(Found::Batch { batch, avro, age })
    }

    /// Nothing past the damage may be released until its bytes are kept.
    fn keep_damage(&self, damage: &Damage) -> sdp_storage::Result<Found> {
        let store = &self.store;
        if store.damage.note(&store.log, damage)? {
            let cause = format!("the queue is damaged in {damage}");
            store.waiters.fail_all(&NoAck::Lost(cause));
        }
        Ok(Found::Nothing)
    }

    /// Makes it a dead letter, unless it was stored unchecked and turns out not to pass the filter.
    fn give_up(&self, refused: &Refused, publisher: &Publisher) -> Result<(), String> {
        let (store, position) = (&self.store, refused.position);
        let record =
            (refused.record.iter().next()).ok_or("the refused point is no longer in memory")?;
        let cause = match is_unchecked(record) {
            true => match (publisher.screen).explain_mark(record, publisher.settings.need()) {
                Mark::Bad(cause) => cause,
                Mark::Undecided(obstacle) => return Err(obstacle),
                // It stays among the retained points, since a replay applies the filter too.
                Mark::Filtered => {
                    store.report.metrics.filtered_points.inc();
                    store.waiters.ack(&[Run::new(position, 1)]);
                    return Ok(());
                }
            },
            false if publisher.role == Role::Fallback => {
                return Err(
                    "the fallback refuses a point, and only a refusal by the first destination \
                     makes a dead letter; restore the first destination"
                        .into(),
                );
            }
            false => refused.cause.clone(),
        };
        let letter = Letter {
            record,
            cause: cause.clone(),
            origin: origin_of_refused(refused.id.stream, refused.id.first),
            time_ms: store.host.unix_ms(),
        };
        store
            .dead
            .add_refused(letter, position, &publisher.settings.queue)?;
        store
            .retention
            .leave_out(position.file, position.index..position.index + 1);
        let cause = NoAck::Kept(format!("a point became a dead letter: {cause}"));
        store.waiters.fail(&[Run::new(position, 1)], &cause);
        Ok(())
    }
}

impl Feed for QueueFeed {
    type Reader = QueueReader;

    fn connect(&mut self, publisher: &Publisher) -> Connecting {
        unconfirmed::note_settings(&self.store, publisher);
        // A client's thread may outlive the queue, and must not keep it open.
        let store = Arc::downgrade(&self.store);
        let has_points =
            move || (store.upgrade()).is_some_and(|it| it.log.usage().queued_points > 0);
        unconfirmed::connector_of(&self.store, publisher)
            .connect_live(publisher.memory.gathering_bytes(), Arc::new(has_points))
    }

    fn open(&mut self, from: Cursor, end: Option<Position>, publisher: &Publisher) -> QueueReader {
        let (mut reader, held_back) = (Reader::new(self.store.log.clone(), from), None);
        reader.set_max_open_bytes(publisher.memory.open_bytes());
        reader.set_end(end);
        QueueReader { reader, held_back }
    }

    fn read(
        &mut self,
        reader: &mut QueueReader,
        publisher: &Publisher,
    ) -> Result<ScanStep, String> {
        // A fallback that keeps up leaves nothing waiting for long enough to be sampled later.
        self.take_sample();
        let found = self.step(reader, publisher).map_err(|error| {
            self.store.report.metrics.disk_errors.inc();
            error.to_string()
        })?;
        Ok(ScanStep::new(found, reader.reader.cursor()))
    }

    async fn grown(&mut self) {
        tokio::select! {
            biased;
            () = self.checker.schema_found() => {}
            () = self.sealed.notified() => {}
        }
    }

    fn dispose(&mut self, refused: &Refused, publisher: &Publisher) -> Disposal {
        (self.give_up(refused, publisher)).map_or_else(Disposal::Wait, |()| Disposal::Done)
    }

    fn release(&mut self, progress: Progress, count: Count) {
        let publish = |progress| self.snapshot.lock().progress = progress;
        self.releaser.release(progress, count, publish);
    }

    fn notify(&mut self, notice: Notice, publisher: Option<&Publisher>) {
        let (report, waiters) = (&self.store.report, &self.store.waiters);
        match notice {
            Notice::Acked(acked) => {
                self.has_primary_acked |= publisher.is_some_and(|it| it.role == Role::Live);
                let gathers = publisher.is_some_and(|it| it.settings.gathering.is_some());
                report.count_acked(&acked.messages, acked.arrived_ms, gathers);
                if publisher.is_some_and(|it| it.settings.batching.is_compressed()) {
                    report.intake.count_compressed(&acked.messages);
                }
                self.store.retention.note_delivered(&acked.points);
                waiters.ack(&acked.points);
            }
            Notice::AttemptFailed { cause, points } => {
                report.metrics.retries.inc();
                match points {
                    Some(points) => waiters.fail(&points, &NoAck::Kept(cause)),
                    None => waiters.fail_all(&NoAck::Kept(cause)),
                }
            }
            Notice::Failing { cause, partitions } => {
                self.snapshot.lock().failed_at = Some(self.store.host.now());
                report.faults.report(Fault::Delivery, &cause);
                report.set_failing_partitions(partitions);
            }
            Notice::Recovered => {
                self.snapshot.lock().failed_at = None;
                report.faults.clear(Fault::Delivery);
                report.set_failing_partitions(Vec::new());
            }
            Notice::Disconnected => report.set_failing_partitions(Vec::new()),
            Notice::Split(cause) => {
                report.metrics.splits.inc();
                if let Some(cause) = cause {
                    let advice = format!(
                        "splitting batches: {cause}; or lower batch-max-bytes. Batches stay smaller \
                         until a reload, or for 10 minutes after the last refusal"
                    );
                    report.faults.report(Fault::Split, &advice);
                }
            }
            Notice::Bottleneck(cause) => report.set_bottleneck(cause),
        }
    }

    fn inspect(&mut self, connection: &mut Connection, publisher: &Publisher) {
        self.store.report.count_written(connection.take_written());
        unconfirmed::note_connection(&self.store, publisher, connection);
    }

    fn split_position(&mut self, publisher: &Publisher) -> Option<Position> {
        let end = self.store.log.counted_end();
        end.filter(|_| !self.is_short_of_room(publisher))
    }

    fn make_mark(&self, sent: &Cursor) -> Result<Vec<u8>, String> {
        self.store.log.make_mark(sent).map_err(|it| it.to_string())
    }

    fn newly_committed(&self, mark: &[u8]) -> Result<Option<(Cursor, Acked)>, String> {
        let log = &self.store.log;
        let committed = log.read_mark(mark).map_err(|it| it.to_string())?;
        let Some(committed) = committed.filter(|it| !it.is_within(&log.cursor())) else {
            return Ok(None);
        };
        let acked = self
            .releaser
            .newly_covered(&committed)
            .map_err(|it| it.to_string())?;
        Ok(Some((committed, acked)))
    }
}
