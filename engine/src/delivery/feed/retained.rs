//! The feed of a replay: the delivered points that its order selects.

use std::sync::Arc;

use sdp_formats::point::is_unchecked;
use sdp_formats::text::printable;
use sdp_storage::{Batch, Cursor, Position};

use super::checking::Checker;
use super::contract::Feed;
use super::pieces::Pieces;
use crate::connection::{Connecting, Connection, Topic};
use crate::delivery::machine::{Count, Disposal, Found, Notice, Refused, ScanStep};
use crate::progress::Progress;
use crate::replay_state::Replay;
use crate::report::Fault;
use crate::retained::RetainedReader;
use crate::screen::Mark;
use crate::settings::Publisher;
use crate::store::Store;

pub(crate) struct RetainedFeed {
    store: Arc<Store>,
    replay: Arc<Replay>,
    checker: Checker,
    /// Covers all of the replay, once a reader has come to its end.
    end: Option<Cursor>,
    is_done: bool,
}

pub(crate) struct ReplayReader {
    reader: RetainedReader,
    /// A batch that is read, but waits for its schema.
    held_back: Option<Batch>,
    pieces: Pieces,
}

impl RetainedFeed {
    pub fn new(store: Arc<Store>, replay: Arc<Replay>) -> Self {
        let (its_store, its_replay) = (store.clone(), replay.clone());
        let report =
            move |cause: Option<String>| report_wait(&its_store, &its_replay, cause.as_deref());
        Self {
            checker: Checker::new(&store.host, &store.avro, Arc::new(report)),
            end: None,
            is_done: replay.order.points == 0,
            store,
            replay,
        }
    }

    pub fn configure(&mut self, publisher: Option<&Publisher>) {
        self.checker.configure(publisher);
    }

    /// Whether every point is acked or refused.
    pub fn is_done(&self) -> bool {
        self.is_done
    }

    /// Says why the replay waits, or that it no longer does.
    pub fn report_wait(&self, cause: Option<&str>) {
        report_wait(&self.store, &self.replay, cause);
    }

    fn step(
        &mut self,
        from: &mut ReplayReader,
        publisher: &Publisher,
    ) -> sdp_storage::Result<ScanStep> {
        loop {
            if let Some(step) = from.pieces.next() {
                return Ok(step);
            }
            let next = from
                .held_back
                .take()
                .map_or_else(|| from.reader.read(), |it| Ok(Some(it)));
            let (next, cursor) = (next?, from.reader.cursor());
            let Some(mut batch) = next else {
                self.end = Some(cursor.clone());
                return Ok(ScanStep::new(Found::End { is_urgent: true }, cursor));
            };
            // Another publisher gets the points in its own form, however they were accepted.
            let is_for_another = self.replay.order.folder() != self.store.saved.folder();
            let settings = &publisher.settings;
            let is_batched_late = batch.singles && (is_for_another || settings.takes_only_points);
            let is_read_late =
                is_batched_late || batch.singles && settings.filter.in_force().is_some();
            let Some(avro) = self.checker.prepare(&mut batch, publisher, is_read_late)? else {
                from.held_back = Some(batch);
                return Ok(ScanStep::new(Found::SchemaMissing, cursor));
            };
            if let Some(marked) = (publisher.screen).mark_unwanted(&batch.records, settings.need())
            {
                batch.records = marked;
            }
            let is_sent_singly = batch.singles && !is_batched_late;
            // The saved progress finds a point's partition by this, so no reload may change it.
            batch.singles &= !is_for_another;
            let max_points = match settings.batching.enabled && !is_sent_singly {
                true => settings.batching.size,
                false => usize::MAX,
            };
            (from.pieces).cut((&batch, &avro), max_points, cursor, |record, out| {
                out.push(record)
            });
        }
    }
}

fn report_wait(store: &Store, replay: &Replay, cause: Option<&str>) {
    if let Some(cause) = cause {
        (store.report.faults).report(Fault::Replay, &format!("the replay is waiting: {cause}"));
    }
    *replay.error.lock() = cause.map(printable);
}

impl Feed for RetainedFeed {
    type Reader = ReplayReader;

    fn connect(&mut self, publisher: &Publisher) -> Connecting {
        (publisher.connector).connect(Topic::Replay, publisher.memory.gathering_bytes())
    }

    fn open(&mut self, from: Cursor, _: Option<Position>, publisher: &Publisher) -> ReplayReader {
        let (log, selection) = (self.store.log.clone(), self.replay.order.selection.clone());
        ReplayReader {
            reader: RetainedReader::new(
                log,
                selection,
                from.clone(),
                publisher.memory.open_bytes(),
            ),
            held_back: None,
            pieces: Pieces::after(from),
        }
    }

    fn read(
        &mut self,
        reader: &mut ReplayReader,
        publisher: &Publisher,
    ) -> Result<ScanStep, String> {
        self.step(reader, publisher).map_err(|it| it.to_string())
    }

    async fn grown(&mut self) {
        self.checker.schema_found().await;
    }

    fn dispose(&mut self, refused: &Refused, publisher: &Publisher) -> Disposal {
        let marked = refused.record.iter().find(|it| is_unchecked(*it));
        let explain = |record| (publisher.screen).explain_mark(record, publisher.settings.need());
        let cause = match marked.map(explain) {
            Some(Mark::Bad(cause)) => cause,
            Some(Mark::Undecided(obstacle)) => return Disposal::Wait(obstacle),
            Some(Mark::Filtered) => {
                self.replay.reached.lock().filtered_points += 1;
                return Disposal::Done;
            }
            None => refused.cause.clone(),
        };
        let report = format!("the replay skipped a point: {cause}");
        self.store.report.faults.report(Fault::Replay, &report);
        self.replay.reached.lock().refused_points += 1;
        Disposal::Done
    }

    fn release(&mut self, progress: Progress, _: Count) {
        self.replay.save(&progress, &self.store.saved);
        self.is_done |= self
            .end
            .as_ref()
            .is_some_and(|end| end.is_within(&progress.cursor));
    }

    /// What a replay writes is not counted, but damage that it meets must fail health.
    fn inspect(&mut self, connection: &mut Connection, _: &Publisher) {
        if connection.take_written().damaged_files > 0 {
            self.store.report.note_damage_found();
        }
    }

    fn notify(&mut self, notice: Notice, _: Option<&Publisher>) {
        match notice {
            Notice::Acked(acked) => {
                self.replay.reached.lock().sent_points += acked.point_count();
                (self.store.report.metrics.replayed_points).inc_by(acked.point_count());
            }
            Notice::Failing { cause, .. } => self.report_wait(Some(&cause)),
            Notice::Recovered => self.report_wait(None),
            _ => {}
        }
    }
}
