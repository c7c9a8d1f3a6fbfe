//! The lake as a connection: it gathers the points that it is sent, and acks them all once a
//! flush has made their files durable.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use sdp_destination::Request;
use sdp_engine::connection::{Connection, Flushing, Receipt, Refusal, Written};
use sdp_engine::{Schemas, Throttle};
use sdp_formats::avro::Decoder;
use sdp_formats::hash::fnv1a_64;
use sdp_formats::message::Message;
use sdp_formats::point_time::{self, Day};
use sdp_formats::text::printable;
use tokio::sync::oneshot;
use tracing::warn;

use super::columns::{Columns, Declared, Record, Survey, column_of};
use super::encode::Layout;
use super::spool::{Entry, Spool};
use super::store::{Denied, Store};
use super::stretches::Stretches;
use super::write::{Flush, Series, Spools, Topics};
use crate::LakeSettings;

const MAX_SPOOLED_BYTES: usize = 48 << 20;
/// What the keys of a source's point take while its file is written.
const KEY_BYTES: usize = 16;
/// What any point takes beside its compressed bytes, which may be next to none: its key while its
/// file is written, and its state in delivery.
const ROW_BYTES: usize = 10;
const LOG_PERIOD: Duration = Duration::from_secs(600);

pub async fn connect(settings: &LakeSettings, request: Request<'_>) -> Result<Connection, String> {
    // Found out here, a fault costs no gathering.
    let store = open(settings, &request).map_err(explain)?;
    store.check().await.map_err(explain)?;
    let lake = fnv1a_64(format!("{}/{}", settings.place, request.topic).as_bytes());
    let writer = Arc::new(Writer {
        store,
        record: Record::new(request.own_dir.join(format!("lake-{lake:016x}.json"))).into(),
        name: request.publisher.name.clone(),
        settings: settings.clone(),
        schemas: request.schemas,
        memory_bytes: request.memory_bytes,
        written: Mutex::default(),
        failure: Mutex::default(),
        throttles: std::array::from_fn(|_| Throttle::new(LOG_PERIOD)),
    });
    let round = Round::new(&writer);
    Ok(Connection::flushing(Lake { writer, round }))
}

/// For `check --connect`.
pub async fn warnings(
    settings: &LakeSettings,
    request: &Request<'_>,
) -> Result<Option<String>, String> {
    let store = open(settings, request).map_err(explain)?;
    match Record::try_reading(&store)
        .await
        .map_err(anyhow::Error::downcast)
    {
        Ok(()) => Ok(None),
        Err(Ok(denied)) => Ok(Some(without_a_record(&denied))),
        Err(Err(error)) => Err(explain(error)),
    }
}

fn open(settings: &LakeSettings, request: &Request<'_>) -> anyhow::Result<Store> {
    Store::open(
        &settings.place,
        request.topic,
        request.publisher.send_timeout,
    )
}

fn explain(error: anyhow::Error) -> String {
    format!("cannot write to the lake: {error:#}")
}

fn without_a_record(denied: &Denied) -> String {
    format!(
        "the columns' types are kept in the queue folder alone, and a source that is read again adds rows; \
         allow reading the lake, and writing to .sdp/ in its path: {denied}"
    )
}

struct Writer {
    store: Store,
    record: tokio::sync::Mutex<Record>,
    name: String,
    settings: LakeSettings,
    schemas: Schemas,
    memory_bytes: usize,
    written: Mutex<Written>,
    failure: Mutex<Option<String>>,
    /// One for each sort of warning.
    throttles: [Throttle; 4],
}

impl Writer {
    async fn write_files(&self, gathered: Gathered) -> anyhow::Result<()> {
        let mut declared = Declared::new(&self.settings.columns);
        let rules = self.schemas.named().into_iter().filter_map(|it| it.rules());
        rules.for_each(|rules| declared.add_json_schema(rules.text()));
        gathered
            .avro
            .iter()
            .for_each(|schema| declared.add_avro(schema));
        let mut record = self.record.lock().await;
        let (columns, denied) = record
            .settle(&self.store, &gathered.survey, &declared)
            .await?;
        let overruled = self.overruled(&columns);
        let mut flush = Flush {
            store: &self.store,
            layout: Layout::new(columns, self.memory_bytes / 3),
            time_fields: &self.settings.time_fields,
            topics: gathered.topics,
            sent: gathered.sent,
            denied,
            written: &self.written,
        };
        flush.write(gathered.spools).await?;

        let written = self.written.lock().clone();
        let undated = format!(
            "{} points have no time in time-fields, and are under the day they arrived",
            written.undated_points
        );
        let warnings = [
            flush.denied.as_ref().map(without_a_record),
            overruled,
            written
                .last_misfit
                .map(|last| format!("misfits: {}; {last}", written.misfit_values)),
            (written.undated_points > 0).then_some(undated),
        ];
        for (warning, throttle) in warnings.iter().zip(&self.throttles) {
            if let Some(warning) = warning.as_ref().filter(|_| throttle.ready().is_some()) {
                warn!(publisher = self.name, "{}", printable(warning));
            }
        }
        Ok(())
    }

    fn overruled(&self, columns: &Columns) -> Option<String> {
        self.settings.columns.iter().find_map(|(field, wanted)| {
            let (_, held) = columns
                .find(&column_of(field)?)
                .filter(|it| it.1 != *wanted)?;
            Some(format!(
                "`columns` has {field} as {}, but the lake has it as {}, and a type never changes",
                wanted.name(),
                held.name()
            ))
        })
    }

    fn fail(&self, error: anyhow::Error) -> String {
        self.failure.lock().get_or_insert(explain(error)).clone()
    }

    fn max_rows(&self) -> usize {
        self.memory_bytes / 6 / ROW_BYTES
    }

    fn max_spooled_bytes(&self) -> usize {
        MAX_SPOOLED_BYTES.min(self.memory_bytes / 3)
    }
}

#[derive(Default)]
struct Gathered {
    spools: Spools,
    survey: Survey,
    topics: Topics,
    sent: Stretches,
    avro: Vec<Arc<Decoder>>,
}

/// The time between two flushes. Its receipts do the writing, so none outlives a dropped
/// connection to race with the next.
struct Round {
    gathered: Gathered,
    spool_bytes: usize,
    key_bytes: usize,
    rows: usize,
    is_full: bool,
    flush: oneshot::Sender<Gathered>,
    outcome: Shared<BoxFuture<'static, Result<(), Refusal>>>,
}

impl Round {
    fn new(writer: &Arc<Writer>) -> Self {
        let (writer, (flush, flushed)) = (writer.clone(), oneshot::channel());
        let outcome = async move {
            let written = async { writer.write_files(flushed.await?).await }.await;
            written.map_err(|error| Refusal::TryAgain(writer.fail(error)))
        };
        Self {
            gathered: Gathered::default(),
            spool_bytes: 0,
            key_bytes: 0,
            rows: 0,
            is_full: false,
            flush,
            outcome: outcome.boxed().shared(),
        }
    }

    fn gather(&mut self, message: &Message, writer: &Writer) -> std::io::Result<()> {
        let Gathered {
            spools,
            survey,
            topics,
            sent,
            avro,
        } = &mut self.gathered;
        sent.add(message.id);
        for schema in message.details.iter().flat_map(|it| it.avro.all()) {
            if avro.iter().all(|known| known.id() != schema.id()) {
                avro.push(schema.clone());
            }
        }
        for line in message.lines() {
            let (read, sent_ms) = (line.provenance.read.as_ref(), line.provenance.sent_ms);
            let sent_micros = sent_ms.and_then(|ms| i64::try_from(ms).ok()?.checked_mul(1000));
            let own_micros =
                point_time::of_point(line.point, &writer.settings.time_fields).or(sent_micros);
            let micros = own_micros.unwrap_or(message.arrived_ms.cast_signed() * 1000);
            let (series, key) = Series::of(&line, message.id.stream, topics);
            let spool = spools.entry((series, Day::of(micros))).or_default();
            self.spool_bytes -= if spool.rows == 0 {
                0
            } else {
                spool.memory_bytes()
            };
            spool.push(Entry {
                key,
                micros,
                is_undated: own_micros.is_none(),
                offset: read.map_or(0, |read| read.offset),
                point: line.point,
            })?;
            self.spool_bytes += spool.memory_bytes();
            self.key_bytes += read.map_or(0, |_| KEY_BYTES);
            survey.has_source |= read.is_some();
            survey.add(line.point);
        }
        self.rows += message.id.count;
        self.is_full |= self.rows >= writer.max_rows();
        // With many days, most of it is in the spools' open ends.
        let max_bytes = writer.max_spooled_bytes();
        if self.spool_bytes + self.key_bytes >= max_bytes {
            spools.values_mut().try_for_each(Spool::shrink)?;
            self.spool_bytes = spools.values().map(Spool::memory_bytes).sum();
            self.is_full |= self.spool_bytes + self.key_bytes >= max_bytes / 8 * 7;
        }
        Ok(())
    }
}

struct Lake {
    writer: Arc<Writer>,
    round: Round,
}

impl Flushing for Lake {
    fn send(&mut self, messages: Vec<Message>) -> Receipt {
        let (writer, count) = (&self.writer, messages.len());
        match messages
            .iter()
            .try_for_each(|it| self.round.gather(it, writer))
        {
            Ok(()) => (self.round.outcome.clone())
                .map(move |outcome| vec![outcome; count])
                .boxed(),
            Err(error) => {
                std::future::ready(vec![Err(Refusal::TryAgain(writer.fail(error.into())))]).boxed()
            }
        }
    }

    fn failure(&mut self) -> Option<String> {
        self.writer.failure.lock().clone()
    }

    fn is_full(&self) -> bool {
        self.round.is_full
    }

    fn flush(&mut self) {
        let round = std::mem::replace(&mut self.round, Round::new(&self.writer));
        let _ = round.flush.send(round.gathered);
    }

    fn take_written(&mut self) -> Written {
        std::mem::take(&mut self.writer.written.lock())
    }
}
