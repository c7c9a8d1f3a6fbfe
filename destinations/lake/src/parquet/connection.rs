//! The lake as a connection: it gathers the points that it is sent, and acks them all once a
//! flush has made their files durable.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use sdp_destination::Request;
use sdp_engine::connection::{Connection, Flushing, Receipt, Refusal, Written};
use sdp_formats::message::Message;
use tokio::sync::oneshot;

use super::gather::Gathered;
use super::writer::Writer;
use crate::LakeSettings;

pub async fn connect(settings: &LakeSettings, request: Request<'_>) -> Result<Connection, String> {
    let writer = Arc::new(Writer::open(settings, request).await?);
    let round = Round::new(&writer);
    Ok(Connection::flushing(Lake { writer, round }))
}

/// The time between two flushes. Its receipts do the writing, so none outlives a dropped
/// connection to race with the next.
struct Round {
    gathered: Gathered,
    flush: oneshot::Sender<Gathered>,
    outcome: Shared<BoxFuture<'static, Result<(), Refusal>>>,
}

impl Round {
    fn new(writer: &Arc<Writer>) -> Self {
        let (writer, (flush, flushed)) = (writer.clone(), oneshot::channel());
        let outcome = async move {
            let written = async { writer.write(&flushed.await?).await }.await;
            written.map_err(|error| Refusal::TryAgain(writer.fail(error)))
        };
        Self {
            gathered: Gathered::default(),
            flush,
            outcome: outcome.boxed().shared(),
        }
    }
}

struct Lake {
    writer: Arc<Writer>,
    round: Round,
}

impl Flushing for Lake {
    fn send(&mut self, messages: Vec<Message>) -> Receipt {
        let (writer, gathered, count) = (&self.writer, &mut self.round.gathered, messages.len());
        let gather = |message| gathered.add(message, &writer.sorting, &writer.limits);
        match messages.iter().try_for_each(gather) {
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
        self.round.gathered.is_full
    }

    fn flush(&mut self) {
        let round = std::mem::replace(&mut self.round, Round::new(&self.writer));
        let _ = round.flush.send(round.gathered);
    }

    fn take_written(&mut self) -> Written {
        std::mem::take(&mut self.writer.written.lock())
    }
}
