//! Reading the log for a scan, and holding back a batch that waits for its schema.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::BoxFuture;
use sdp_formats::point::is_unchecked;
use sdp_storage::{Batch, Cursor, Item, Position, Reader, Record, Records};

use super::Driver;
use crate::delivery::machine::Found;
use crate::screen::Screen;
use crate::settings::Publisher;
use crate::store::Store;
use crate::waiters::NoAck;

/// This asks no registry for rules. For an id it does, as often as the schema allows.
const SCHEMA_POLL: Duration = Duration::from_millis(200);

pub(super) struct ScanReader {
    reader: Reader,
    /// Read, but not yet shown to the machine.
    held_back: Option<Batch>,
}

#[derive(Default)]
pub(super) struct SchemaWait {
    /// Ends once `samples` can be checked, and meanwhile reports why they cannot.
    pub asking: Option<BoxFuture<'static, ()>>,
    /// Enough of a waiting batch's records to name all that it waits for.
    samples: Records,
    /// Where the batch starts whose ids were last asked for. Once the registry has answered, any
    /// ids beyond those are not waited for, just as in a request.
    asked_at: Option<Position>,
}

impl Driver {
    pub(super) fn read(&mut self, scan: usize, from: Option<Cursor>, now: Instant) {
        let (store, Some(publisher)) = (self.store.clone(), self.publisher.clone()) else {
            return;
        };
        if let Some(from) = from {
            let (mut reader, held_back) = (Reader::new(store.log.clone(), from), None);
            reader.set_max_open_bytes(publisher.memory.open_bytes());
            self.readers.insert(scan, ScanReader { reader, held_back });
        }
        let Some(reader) = self.readers.get_mut(&scan) else {
            return self
                .machine
                .read_failed(scan, "the queue's reader is gone".into(), now);
        };
        match reader.step(&mut self.schema_wait, &store, &publisher) {
            Ok(None) => self.machine.read_awaits_schema(scan, now),
            Ok(Some(found)) => {
                let is_crowded = matches!(found, Found::End)
                    && publisher.settings.gathering.is_some()
                    && store.log.usage().queued_bytes >= publisher.settings.queue.max_bytes / 2;
                if is_crowded {
                    self.machine.hurry(now);
                }
                let cursor = reader.reader.cursor();
                (self.machine).read(scan, found, cursor, (now, store.host.unix_ms()));
            }
            Err(error) => {
                store.report.metrics.disk_errors.inc();
                self.machine.read_failed(scan, error.to_string(), now);
            }
        }
    }

    /// After a reload, points that waited go on waiting only if the new settings lack their schema.
    pub(super) fn await_schema_of(&mut self, publisher: Option<&Publisher>) {
        self.schema_wait.asked_at = None;
        match publisher.filter(|_| self.schema_wait.asking.is_some()) {
            Some(publisher) => self.schema_wait.ask(&publisher.screen, &self.store),
            None => self.end_schema_wait(),
        }
    }

    pub(super) fn schema_has_come(&mut self) {
        let asked_at = self.schema_wait.asked_at;
        self.end_schema_wait();
        self.schema_wait.asked_at = asked_at;
    }

    /// The scans go on, and begin another wait if they must.
    pub(super) fn end_schema_wait(&mut self) {
        if std::mem::take(&mut self.schema_wait).asking.is_some() {
            self.store.report.set_awaiting_schema(None);
            self.machine.more_is_sealed(self.store.host.now());
        }
    }
}

impl ScanReader {
    /// `None` while the next batch waits for its schema.
    fn step(
        &mut self,
        wait: &mut SchemaWait,
        store: &Arc<Store>,
        publisher: &Publisher,
    ) -> sdp_storage::Result<Option<Found>> {
        let item = match self.held_back.take() {
            Some(batch) => Some(Item::Batch(batch)),
            None => self.reader.read()?,
        };
        let mut batch = match item {
            Some(Item::Batch(batch)) => batch,
            // Nothing past it may be released until its bytes are kept.
            Some(Item::Damage(damage)) => {
                let is_new = store.note_damage(&store.log, &damage)?;
                if is_new {
                    let cause = format!("the queue is damaged in {damage}");
                    store.waiters.fail_all(&NoAck::Lost(cause));
                }
                return Ok(Some(Found::Damage(if is_new { damage.points } else { 0 })));
            }
            None => return Ok(Some(Found::End)),
        };
        // Marks are found in the pass that every batch takes anyway.
        let (screen, mut has_marks) = (&publisher.screen, false);
        let records = (batch.records.iter()).inspect(|it| has_marks |= is_unchecked(*it));
        let mut avro = store.avro.decoders_for(records)?;
        if has_marks {
            if wait.holds_back(&batch, screen, store) {
                self.held_back = Some(batch);
                return Ok(None);
            }
            batch.records = screen.check_marked(batch.records.iter(), publisher.settings.need());
            avro = store.avro.decoders_for(batch.records.iter())?;
        }
        if batch.singles && publisher.settings.takes_only_points {
            screen.add_for_opaque(batch.records.iter(), &mut avro);
        }
        Ok(Some(Found::Batch(batch, avro)))
    }
}

impl SchemaWait {
    /// Whether the batch cannot be checked yet. If so, a wait is under way when this returns.
    fn holds_back(&mut self, batch: &Batch, screen: &Arc<Screen>, store: &Arc<Store>) -> bool {
        let marked = batch.records.iter().filter(|it| is_unchecked(*it));
        let start = batch.positions.first().copied();
        if self.asking.is_some() && self.asked_at == start {
            return true;
        }
        let mut samples = match self.asked_at == start {
            true => Vec::new(),
            false => screen.with_unknown_ids(marked.clone()),
        };
        let lacking = screen.lacking_rules(marked);
        samples.extend(lacking.as_ref().map(|(record, _)| *record));
        if !samples.is_empty() && self.asking.is_none() {
            (self.samples, self.asked_at) = (copy_of(&samples), start);
            let cause = lacking.map(|(_, cause)| cause);
            store.report.set_awaiting_schema(cause);
            self.ask(screen, store);
        }
        !samples.is_empty()
    }

    fn ask(&mut self, screen: &Arc<Screen>, store: &Arc<Store>) {
        let (screen, store, samples) = (screen.clone(), store.clone(), self.samples.clone());
        let asking = async move {
            while let Err(cause) = screen.make_ready_for(samples.iter()).await {
                store.report.set_awaiting_schema(Some(cause));
                store.host.sleep(SCHEMA_POLL).await;
            }
        };
        self.asking = Some(asking.boxed());
    }
}

fn copy_of(records: &[Record<'_>]) -> Records {
    let mut copy = Records::default();
    records.iter().for_each(|record| copy.push(*record));
    copy
}
