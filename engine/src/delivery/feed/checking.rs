//! Making a batch ready to send: finding its Avro decoders, and checking the points that were stored
//! while their schema could not be had. If it still cannot, the batch waits.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use sdp_formats::avro::Decoders;
use sdp_formats::point::is_unchecked;
use sdp_storage::{Batch, Position, Records};

use crate::avro_schemas::AvroSchemas;
use crate::host::Host;
use crate::screen::{Need, Screen};
use crate::settings::Publisher;

/// This asks a registry for a topic's rules once, and for an id as often as the schema allows.
const SCHEMA_POLL: Duration = Duration::from_millis(200);

/// Is told why points wait for a schema, and `None` once they no longer do.
pub(super) type ReportWait = Arc<dyn Fn(Option<String>) + Send + Sync>;

pub(super) struct Checker {
    host: Arc<dyn Host>,
    avro: Arc<AvroSchemas>,
    report: ReportWait,
    /// Ends once `samples` can be checked, and meanwhile reports why they cannot.
    asking: Option<BoxFuture<'static, ()>>,
    /// Enough of a waiting batch's records to name all that it waits for.
    samples: Records,
    /// Where the batch starts whose ids were last asked for. Once the registry has answered, any
    /// ids beyond those are not waited for, just as in a request.
    asked_at: Option<Position>,
}

impl Checker {
    pub fn new(host: &Arc<dyn Host>, avro: &Arc<AvroSchemas>, report: ReportWait) -> Self {
        Self {
            host: host.clone(),
            avro: avro.clone(),
            report,
            asking: None,
            samples: Records::default(),
            asked_at: None,
        }
    }

    /// Gives the batch's decoders, or `None` if it must wait until [`Self::schema_found`].
    /// `is_batched_late` says that points which were accepted with batching off go in a batch.
    pub fn prepare(
        &mut self,
        batch: &mut Batch,
        publisher: &Publisher,
        is_batched_late: bool,
    ) -> sdp_storage::Result<Option<Decoders>> {
        let (screen, mut need) = (&publisher.screen, publisher.settings.need());
        if is_batched_late && need != Need::Bytes {
            need = Need::OnlyPoints;
            if let Some(marked) = screen.mark_opaque_avro(&batch.records) {
                batch.records = marked;
            }
        }
        // Marks are found in the pass that every batch takes anyway.
        let mut has_marks = false;
        let records = (batch.records.iter()).inspect(|it| has_marks |= is_unchecked(*it));
        let mut avro = self.avro.decoders_for(records)?;
        if has_marks {
            if self.must_wait(batch, screen) {
                return Ok(None);
            }
            batch.records = screen.check_marked(batch.records.iter(), need);
            avro = self.avro.decoders_for(batch.records.iter())?;
        }
        if is_batched_late {
            screen.add_for_opaque(batch.records.iter(), &mut avro);
        }
        Ok(Some(avro))
    }

    pub fn is_waiting(&self) -> bool {
        self.asking.is_some()
    }

    /// Completes when a batch that waits can be checked. Nothing is lost if it is cancelled.
    pub async fn schema_found(&mut self) {
        match &mut self.asking {
            Some(asking) => asking.await,
            None => std::future::pending().await,
        }
        self.asking = None;
        (self.report)(None);
    }

    /// After a reload, points go on waiting only if the new settings lack their schema too.
    pub fn configure(&mut self, publisher: Option<&Publisher>) {
        self.asked_at = None;
        match publisher.filter(|_| self.is_waiting()) {
            Some(publisher) => self.ask(&publisher.screen),
            None => self.stop_waiting(),
        }
    }

    /// The caller must have the scans read on. They begin another wait if they have to.
    pub fn stop_waiting(&mut self) {
        self.asked_at = None;
        if self.asking.take().is_some() {
            (self.report)(None);
        }
    }

    /// If this is true, a wait is under way when it returns.
    fn must_wait(&mut self, batch: &Batch, screen: &Arc<Screen>) -> bool {
        let marked = batch.records.iter().filter(|it| is_unchecked(*it));
        let start = batch.positions.first().copied();
        if self.is_waiting() && self.asked_at == start {
            return true;
        }
        let mut samples = match self.asked_at == start {
            true => Vec::new(),
            false => screen.with_unknown_ids(marked.clone()),
        };
        let lacking = screen.lacking_rules(marked);
        samples.extend(lacking.as_ref().map(|(record, _)| *record));
        if !samples.is_empty() && !self.is_waiting() {
            (self.samples, self.asked_at) = (Records::default(), start);
            samples.iter().for_each(|record| self.samples.push(*record));
            (self.report)(lacking.map(|(_, cause)| cause));
            self.ask(screen);
        }
        !samples.is_empty()
    }

    fn ask(&mut self, screen: &Arc<Screen>) {
        let (screen, samples) = (screen.clone(), self.samples.clone());
        let (host, report) = (self.host.clone(), self.report.clone());
        let asking = async move {
            while let Err(cause) = screen.make_ready_for(samples.iter()).await {
                report(Some(cause));
                host.sleep(SCHEMA_POLL).await;
            }
        };
        self.asking = Some(asking.boxed());
    }
}
