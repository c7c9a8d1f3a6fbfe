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
        if samples.is_empty() && self.is_waiting() {
            self.end_wait_if_met(screen);
        }
        !samples.is_empty()
    }

    /// A scan can find a schema before the next poll does. Status must not say that points wait
    /// while they are being delivered.
    fn end_wait_if_met(&mut self, screen: &Screen) {
        let is_met = screen.lacking_rules(self.samples.iter()).is_none()
            && screen.with_unknown_ids(self.samples.iter()).is_empty();
        if is_met {
            (self.report)(None);
            // Other scans may have paused, and are woken when this completes.
            self.asking = Some(std::future::ready(()).boxed());
        }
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

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

    use parking_lot::Mutex;
    use sdp_formats::avro::Decoder;
    use sdp_formats::confluent::SchemaTag;
    use sdp_formats::point::mark_as_unchecked;
    use sdp_storage::{Record, Stream};

    use super::*;
    use crate::screen::{Rules, Schema, Schemas};
    use crate::test_disk::SimulatedDisk;
    use crate::test_host::BareHost;

    struct AnyPoint;

    impl Rules for AnyPoint {
        fn check(&self, _: &[u8]) -> Result<(), String> {
            Ok(())
        }

        fn text(&self) -> &str {
            "{}"
        }
    }

    #[derive(Default)]
    struct Subject {
        is_known: AtomicBool,
    }

    impl Schema for Subject {
        fn rules(&self) -> Option<Arc<dyn Rules>> {
            self.is_known.load(Relaxed).then(|| Arc::new(AnyPoint) as _)
        }

        fn refresh(&self) -> BoxFuture<'_, Result<(), String>> {
            unreachable!("the test makes the rules known")
        }

        fn failure(&self) -> Option<String> {
            Some("no such subject".into())
        }

        fn is_from_a_registry(&self) -> bool {
            false
        }

        fn registered(&self, _: SchemaTag) -> Option<Result<Arc<Decoder>, String>> {
            None
        }

        fn ask_for(&self, _: SchemaTag) -> BoxFuture<'_, Result<(), String>> {
            unreachable!("no point names a schema")
        }
    }

    fn unchecked_batch(index: u64) -> Batch {
        let (mut records, mut meta) = (Records::default(), Vec::new());
        mark_as_unchecked(&mut meta);
        let (meta, value) = (&meta[..], &b"{}"[..]);
        records.push(Record { meta, value });
        Batch {
            stream: Stream { run: 1, lane: 0 },
            first: index,
            arrived_ms: 0,
            singles: false,
            records,
            positions: vec![Position {
                index,
                ..Position::default()
            }],
        }
    }

    #[test]
    fn a_wait_is_over_for_status_once_a_batch_passes_though_its_next_poll_is_not_due() {
        let subject = Arc::new(Subject::default());
        let screen = Arc::new(Screen::for_test(Schemas::new(Some(subject.clone()), &[])));
        let host: Arc<dyn Host> = Arc::new(BareHost(SimulatedDisk::new(0)));
        let shown = Arc::new(Mutex::new(None));
        let its_shown = shown.clone();
        let report = Arc::new(move |cause| *its_shown.lock() = cause);
        let mut checker = Checker::new(&host, &screen.stored, report);

        assert!(checker.must_wait(&unchecked_batch(0), &screen));
        assert_eq!(checker.schema_found().now_or_never(), None);
        assert_eq!(shown.lock().as_deref(), Some("no such subject"));

        subject.is_known.store(true, Relaxed);
        assert!(!checker.must_wait(&unchecked_batch(1), &screen));
        assert_eq!(*shown.lock(), None);
        // Another scan may hold a batch back, and reads on only when it is woken.
        assert_eq!(checker.schema_found().now_or_never(), Some(()));
    }
}
