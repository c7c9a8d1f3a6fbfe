//! Azure Event Hubs over AMQP. No other module touches azeventhubs.
//!
//! - A message is acked only when the transfer that carried it was `accepted`.
//! - One transfer is in flight at a time, and none follows a failed one.
//! - The crate runs on a thread and a runtime of this connection's own. Its tasks outlive a
//!   dropped client, and spin, for as long as the peer is silent; dropping the runtime ends
//!   them and closes the socket. A panic there ends only that thread, and means "try again".

mod client;
mod entra;
mod event;
mod partitioning;
mod settings;
mod target;
mod worker;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use sdp_engine::connection::{Connection, Receipt, Refusal};
use sdp_formats::message::Message;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::{CancellationToken, DropGuard};

pub use self::settings::*;
use super::whole::Whole;
use target::Target;
use worker::{Job, Worker};

/// Room for what [`Message::size`] leaves out: the batch id, a lane's key and AMQP's framing.
const FRAMING_BYTES: usize = 512;

struct EventHub {
    jobs: mpsc::UnboundedSender<Vec<Job>>,
    /// Why the worker ended, once it has.
    failure: Shared<BoxFuture<'static, String>>,
    link_limit_bytes: usize,
    _stop: DropGuard,
}

/// A connection string's `EntityPath` replaces `topic`, unless that is the dead-letter topic.
async fn connect(
    settings: &EventHubSettings,
    topic: &str,
    is_dead_letter_topic: bool,
) -> Result<Box<dyn Connection>, String> {
    let target = Target::new(settings, topic, is_dead_letter_topic)?;
    let (jobs, inbox) = mpsc::unbounded_channel();
    let (opened, link_limit_bytes) = oneshot::channel();
    let (failed, failure) = oneshot::channel();
    let stop = CancellationToken::new();
    let stop_on_drop = stop.clone().drop_guard();

    std::thread::Builder::new()
        .name("eventhub".into())
        .spawn(move || failed.send(Worker::new(target, inbox, opened).run(&stop)))
        .map_err(|error| format!("cannot start the Event Hubs client's thread: {error}"))?;

    let failure = failure
        .map(|cause| cause.unwrap_or_else(|_| "the Event Hubs client panicked".into()))
        .boxed()
        .shared();
    let Ok(link_limit_bytes) = link_limit_bytes.await else {
        return Err(failure.await);
    };
    Ok(Whole::boxed(EventHub {
        jobs,
        failure,
        link_limit_bytes,
        _stop: stop_on_drop,
    }))
}

impl Connection for EventHub {
    fn send(&mut self, _partition: u32, messages: Vec<Message>) -> Receipt {
        let (jobs, answers): (Vec<_>, Vec<_>) = messages.into_iter().map(Job::new).unzip();
        // If the worker has ended, the jobs are dropped, and the receipt says why.
        let _ = self.jobs.send(jobs);
        let failure = self.failure.clone();
        Box::pin(async move {
            let mut results = Vec::with_capacity(answers.len());
            for answer in answers {
                results.push(match answer.await {
                    Ok(result) => result,
                    Err(_) => Err(Refusal::TryAgain(failure.clone().await)),
                });
            }
            results
        })
    }

    fn max_message_bytes(&self) -> Option<usize> {
        Some(self.link_limit_bytes.saturating_sub(FRAMING_BYTES))
    }
}
