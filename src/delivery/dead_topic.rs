//! Copying dead letters to `dead-letter-topic`. They stay on disk too, and a topic that fails
//! holds up nothing else.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use sdp_storage::{Batch, Item, Reader};
use tokio::time::{sleep, sleep_until, timeout};

use super::link::Link;
use crate::batching::pass_through;
use crate::clock;
use crate::config::PublisherConfig;
use crate::pipeline::{Fault, Letter, Queue};
use crate::publisher::{BatchId, Message, Refusal};

const CURSOR: &str = "copied";
const READ_RETRY: Duration = Duration::from_secs(5);

pub(super) async fn copy(queue: &Queue, config: &Arc<PublisherConfig>) -> Infallible {
    let Some(topic) = &config.dead_letter_topic else {
        return std::future::pending().await;
    };
    let report = |cause: &str| {
        let report = format!("cannot copy dead letters to {topic}: {cause}");
        queue.faults.report(Fault::DeadLetterTopic, &report);
    };
    let log = &queue.dead.log;
    let held = log.cursor();
    let copied = queue
        .saved_cursor(CURSOR, log)
        .filter(|copied| copied.floor() > held.floor());
    let mut reader = Reader::new(log.clone(), copied.unwrap_or(held));
    let mut link = Link::new(config.clone(), topic);
    loop {
        match reader.read() {
            Ok(Some(Item::Batch(batch))) => {
                let mut messages = messages_of(&batch);
                while !messages.is_empty() {
                    if let Err(cause) = send(&mut link, &mut messages).await {
                        link.failed();
                        report(&cause);
                    }
                }
                queue.save_cursor(CURSOR, log, &reader.cursor());
            }
            Ok(Some(Item::Damage(damage))) => report(&damage.to_string()),
            Ok(None) => queue.dead.added.notified().await,
            Err(error) => {
                report(&error.to_string());
                sleep(READ_RETRY).await;
            }
        }
    }
}

fn messages_of(batch: &Batch) -> Vec<Message> {
    let message = |(number, stored)| {
        let letter = Letter::parse(stored);
        let id = BatchId {
            stream: batch.stream,
            first: number,
            count: 1,
        };
        let mut message = pass_through(letter.record, id, Bytes::copy_from_slice);
        // Its own time may be the very thing that the broker refused.
        message.timestamp_ms = None;
        message.headers.extend([
            ("sdp-dead-cause".into(), Some(letter.cause.into())),
            ("sdp-dead-origin".into(), Some(letter.origin.into())),
            (
                "sdp-dead-time".into(),
                Some(clock::rfc3339(letter.time_ms).into()),
            ),
        ]);
        message
    };
    (batch.first..)
        .zip(batch.records.iter())
        .map(message)
        .collect()
}

/// Takes the acked messages out. Those refused in a crowd are then tried one at a time.
async fn send(link: &mut Link, messages: &mut Vec<Message>) -> Result<(), String> {
    if link.connection.is_none() {
        sleep_until(link.retry_at).await;
        link.connect().await?;
    }
    let mut answers = ask(link, messages).await?.into_iter();
    messages.retain(|_| answers.next() != Some(Ok(())));
    while let Some(message) = messages.first_mut() {
        match ask(link, std::slice::from_ref(message)).await?.pop() {
            Some(Ok(())) => drop(messages.remove(0)),
            Some(Err(Refusal::TooLarge(cause) | Refusal::Rejected(cause))) => {
                if !omit_record(message) {
                    return Err(cause);
                }
            }
            _ => return Err("the broker left a message unanswered".into()),
        }
    }
    link.succeeded();
    Ok(())
}

async fn ask(link: &mut Link, messages: &[Message]) -> Result<Vec<Result<(), Refusal>>, String> {
    let receipt = link.send(messages).await?;
    let answers = timeout(link.config.send_timeout, receipt)
        .await
        .map_err(|_| link.timed_out())?;
    let failure = answers.iter().find_map(|answer| match answer {
        Err(Refusal::TryAgain(cause)) => Some(cause.clone()),
        _ => None,
    });
    failure.map_or(Ok(answers), Err)
}

/// Leaves only the notice that there is a dead letter. Returns false if that was done already.
fn omit_record(message: &mut Message) -> bool {
    const OMITTED: &str = "sdp-dead-omitted";
    let was_whole = message
        .headers
        .last()
        .is_none_or(|(name, _)| name != OMITTED);
    if was_whole {
        message
            .headers
            .retain(|(name, _)| name.starts_with(b"sdp-dead-"));
        message.headers.push((
            OMITTED.into(),
            Some(message.body().len().to_string().into()),
        ));
        message.key = Some(message.id.to_string().into());
        message.body = Some(Bytes::new());
    }
    was_whole
}
