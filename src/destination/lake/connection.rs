//! The lake as a connection: it gathers the points that it is sent, and acks them all once a
//! flush has made their files durable.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use sdp_engine::Schema;
use sdp_engine::connection::{Connection, Receipt, Refusal, Written};
use sdp_formats::message::Message;
use sdp_storage::Stream;
use tokio::sync::oneshot;

use super::LakeSettings;
use super::day::{Day, day_of};
use super::spool::Spool;
use super::store::Store;
use super::write::write;
use crate::destination::Request;

const MAX_SPOOLED_BYTES: usize = 48 << 20;
const MAX_FILES: usize = 1000;

type Spools = BTreeMap<(Stream, Day), Spool>;

pub(super) async fn connect(
    settings: &LakeSettings,
    request: Request<'_>,
) -> Result<Box<dyn Connection>, String> {
    // Found out here, a fault costs no gathering.
    let opened = async {
        let store = Store::open(
            &settings.place,
            request.topic,
            request.publisher.send_timeout,
        )?;
        store.check().await.map(|()| store)
    };
    let writer = Arc::new(Writer {
        store: opened.await.map_err(explain)?,
        time_fields: settings.time_fields.clone(),
        schema: request.schema,
        memory_bytes: request.memory_bytes,
        written: Mutex::default(),
        failure: Mutex::default(),
    });
    let round = Round::new(&writer);
    Ok(Box::new(Lake { writer, round }))
}

fn explain(error: anyhow::Error) -> String {
    format!("cannot write to the lake: {error:#}")
}

struct Writer {
    store: Store,
    time_fields: Vec<String>,
    schema: Option<Arc<dyn Schema>>,
    memory_bytes: usize,
    written: Mutex<Written>,
    failure: Mutex<Option<String>>,
}

impl Writer {
    async fn write_files(&self, spools: Spools) -> anyhow::Result<()> {
        let rules = self.schema.as_ref().and_then(|schema| schema.rules());
        let how = (
            rules.as_ref().map(|rules| rules.text()),
            self.memory_bytes / 3,
        );
        for (place, spool) in spools {
            // Its size is 0 if the lake had all its points already.
            let bytes = write(&self.store, place, &self.time_fields, &spool, how).await? as u64;
            {
                let mut written = self.written.lock();
                written.files += u64::from(bytes > 0);
                written.bytes += bytes;
            }
            // Lets a command in between files.
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    fn fail(&self, error: anyhow::Error) -> String {
        self.failure.lock().get_or_insert(explain(error)).clone()
    }
}

/// What is gathered between two flushes. Its receipts do the writing, so none outlives a dropped
/// connection to race with the next.
struct Round {
    spools: Spools,
    bytes: usize,
    flush: oneshot::Sender<Spools>,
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
            spools: Spools::new(),
            bytes: 0,
            flush,
            outcome: outcome.boxed().shared(),
        }
    }

    fn gather(&mut self, message: &Message, time_fields: &[String]) -> std::io::Result<()> {
        let (body, mut start) = (message.body(), 0);
        for (number, end) in (message.id.first..).zip(memchr::memchr_iter(b'\n', body)) {
            let point = &body[std::mem::replace(&mut start, end + 1)..end];
            let day = day_of(point, time_fields, message.arrived_ms);
            let spool = self.spools.entry((message.id.stream, day)).or_default();
            self.bytes -= spool.memory_bytes();
            spool.push(number, point)?;
            self.bytes += spool.memory_bytes();
        }
        Ok(())
    }
}

struct Lake {
    writer: Arc<Writer>,
    round: Round,
}

impl Connection for Lake {
    fn send(&mut self, _partition: u32, messages: Vec<Message>) -> Receipt {
        let (writer, count) = (&self.writer, messages.len());
        let gathered = messages
            .iter()
            .try_for_each(|it| self.round.gather(it, &writer.time_fields));
        match gathered {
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
        self.round.bytes >= MAX_SPOOLED_BYTES.min(self.writer.memory_bytes / 3)
            || self.round.spools.len() >= MAX_FILES
    }

    fn flush(&mut self) {
        let round = std::mem::replace(&mut self.round, Round::new(&self.writer));
        let _ = round.flush.send(round.spools);
    }

    fn take_written(&mut self) -> Written {
        std::mem::take(&mut self.writer.written.lock())
    }
}
