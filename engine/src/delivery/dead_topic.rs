//! Copying dead letters to the `dead-letter-topic` of their publisher and of their source. They
//! stay on disk too, and a topic that fails holds up nothing else.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use sdp_formats::batching::pass_through;
use sdp_formats::message::{BatchId, Message};
use sdp_formats::point::{is_echo, read_of};
use sdp_formats::time::rfc3339;
use sdp_storage::{Batch, Item, Reader, Record};

use super::link::Backoff;
use crate::connection::{Answers, Connection, Connector, Refusal, Topic};
use crate::dead::Letter;
use crate::report::Fault;
use crate::settings::{Publisher, SourceSettings};
use crate::store::Store;

const READ_RETRY: Duration = Duration::from_secs(5);
const CONNECT_GRACE: Duration = Duration::from_secs(1);

/// One dead-letter topic.
struct Target<'a> {
    topic: &'a str,
    connector: &'a dyn Connector,
    /// What its progress is saved as.
    cursor: String,
    /// The index of the source whose letters it takes. Without one, it takes all.
    source: Option<usize>,
}

/// Runs for ever.
pub(super) async fn copy(store: Arc<Store>, publisher: Arc<Publisher>) {
    let own = publisher
        .settings
        .dead_letter_topic
        .iter()
        .map(|topic| Target {
            topic,
            connector: &*publisher.connector,
            cursor: "copied".into(),
            source: None,
        });
    let of_sources = publisher
        .screen
        .sources
        .iter()
        .enumerate()
        .filter_map(|(at, source)| {
            let (topic, connector) = source.dead_letter_topic.as_ref()?;
            Some(Target {
                topic,
                connector: &**connector,
                cursor: format!("copied-{}", source.id),
                source: Some(at),
            })
        });
    let copying = own
        .chain(of_sources)
        .map(|target| copy_to(target, &store, &publisher));
    futures::future::join_all(copying.collect::<Vec<_>>()).await;
    std::future::pending().await
}

async fn copy_to(target: Target<'_>, store: &Store, publisher: &Publisher) {
    let (topic, sources) = (target.topic, &publisher.screen.sources);
    let is_wanted = |record: Record<'_>| {
        let source = read_of(record).and_then(|read| SourceSettings::find(sources, &read));
        target.source.is_none() || source == target.source && !is_echo(record)
    };
    let report = |cause: &str| {
        let report = format!("cannot copy dead letters to {topic}: {cause}");
        store.report.faults.report(Fault::DeadLetterTopic, &report);
    };
    let log = &store.dead.log;
    let held = log.cursor();
    let copied = store
        .saved_cursor(&target.cursor, log)
        .filter(|copied| copied.floor() > held.floor());
    let mut reader = Reader::new(log.clone(), copied.unwrap_or(held));
    let mut copier = Copier {
        store,
        publisher,
        connector: target.connector,
        connection: None,
    };
    loop {
        let added = store.dead.added.notified();
        match reader.read() {
            Ok(Some(Item::Batch(batch))) => {
                let (mut messages, mut backoff) =
                    (messages_of(&batch, is_wanted), Backoff::default());
                while !messages.is_empty()
                    && let Err(cause) = copier.send(&mut messages).await
                {
                    copier.connection = None;
                    report(&cause);
                    store.host.sleep(backoff.next()).await;
                }
                store.save_cursor(&target.cursor, log, &reader.cursor());
            }
            Ok(Some(Item::Damage(damage))) => report(&damage.to_string()),
            Ok(None) => added.await,
            Err(error) => {
                report(&error.to_string());
                store.host.sleep(READ_RETRY).await;
            }
        }
    }
}

fn messages_of(batch: &Batch, is_wanted: impl Fn(Record<'_>) -> bool) -> Vec<Message> {
    let message = |(number, letter): (u64, Letter<'_>)| {
        let id = BatchId {
            stream: batch.stream,
            first: number,
            count: 1,
        };
        let mut message = pass_through(letter.record, (id, letter.time_ms), Bytes::copy_from_slice);
        // Its own time may be the very thing that the broker refused.
        message.timestamp_ms = None;
        if let Some(frame) = read_of(letter.record).and_then(|read| read.frame) {
            message.body = Some([&[0][..], &frame, message.body()].concat().into());
        }
        message.headers.extend([
            ("sdp-dead-cause".into(), Some(letter.cause.into())),
            ("sdp-dead-origin".into(), Some(letter.origin.into())),
            ("sdp-dead-time".into(), Some(rfc3339(letter.time_ms).into())),
        ]);
        message
    };
    (batch.first..)
        .zip(batch.records.iter().map(Letter::parse))
        .filter(|(_, letter)| is_wanted(letter.record))
        .map(message)
        .collect()
}

struct Copier<'a> {
    store: &'a Store,
    publisher: &'a Publisher,
    connector: &'a dyn Connector,
    connection: Option<Box<dyn Connection>>,
}

impl Copier<'_> {
    /// Takes the acked messages out. Those refused in a crowd are then tried one at a time.
    async fn send(&mut self, messages: &mut Vec<Message>) -> Result<(), String> {
        let answers = self.ask(messages).await?;
        let mut acked = answers.iter().map(Result::is_ok);
        messages.retain(|_| acked.next() != Some(true));
        if let Some(Err(Refusal::TryAgain(cause))) = answers.into_iter().find(is_try_again) {
            return Err(cause);
        }
        while let Some(message) = messages.first_mut() {
            match self.ask(std::slice::from_ref(message)).await?.pop() {
                Some(Ok(())) => drop(messages.remove(0)),
                Some(Err(Refusal::TooLarge(_) | Refusal::Rejected(_))) if omit_record(message) => {}
                Some(Err(
                    Refusal::TooLarge(cause) | Refusal::Rejected(cause) | Refusal::TryAgain(cause),
                )) => {
                    return Err(cause);
                }
                Some(Err(Refusal::Resend)) | None => {
                    return Err("the broker did not store a message".into());
                }
            }
        }
        Ok(())
    }

    async fn ask(&mut self, messages: &[Message]) -> Result<Answers, String> {
        let (host, send_timeout) = (&self.store.host, self.publisher.settings.send_timeout);
        let silent = || "no answer from the broker within send-timeout-ms".to_owned();
        let connection = match &mut self.connection {
            Some(connection) => connection,
            none => {
                let connecting = self.connector.connect(Topic::DeadLetters, 0);
                let connected = host.timeout(send_timeout + CONNECT_GRACE, connecting).await;
                none.insert(connected.ok_or_else(silent)??)
            }
        };
        let (partitions, mut shares) = (connection.partitions(), BTreeMap::<_, Vec<_>>::new());
        for (at, message) in messages.iter().enumerate() {
            let hash = message
                .key
                .as_deref()
                .and_then(|key| partitions.hash.of_key(key));
            let partition = hash.unwrap_or(message.id.first as u32) % partitions.count.max(1);
            shares.entry(partition).or_default().push(at);
        }
        let receipts = shares.iter().map(|(&partition, share)| {
            connection.send(
                partition,
                share.iter().map(|&at| messages[at].clone()).collect(),
            )
        });
        let receipts = futures::future::join_all(receipts.collect::<Vec<_>>());
        let answered = host
            .timeout(send_timeout, receipts)
            .await
            .ok_or_else(silent)?;
        let mut answers = vec![Err(Refusal::Resend); messages.len()];
        for (share, its_answers) in shares.values().zip(answered) {
            share
                .iter()
                .zip(its_answers)
                .for_each(|(&at, answer)| answers[at] = answer);
        }
        Ok(answers)
    }
}

fn is_try_again(answer: &Result<(), Refusal>) -> bool {
    matches!(answer, Err(Refusal::TryAgain(_)))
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
