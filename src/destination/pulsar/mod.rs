//! Apache Pulsar, through the pulsar crate.
//!
//! - A message is acked only by a receipt that names where it is stored.
//! - The crate never resends: when it would, the connection ends instead (see [`executor`]).
//! - Every connection has a new producer name, so deduplication never discards a message.

mod auth;
mod convert;
mod executor;
mod probe;
mod producers;
mod settings;

use futures::FutureExt;
use pulsar::error::{ConnectionError, ProducerError};
use pulsar::producer::SendFuture;
use pulsar::{CommandSendReceipt, Error};
use sdp_engine::connection::{Connection, Receipt, Refusal};
use sdp_formats::message::Message;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::{CancellationToken, DropGuard};

pub use self::settings::*;
use super::whole::Whole;
use crate::logging::printable;
use executor::NoRetries;
use producers::Producers;

/// Room for the batch id, the producer's name and the rest of a message's metadata.
const METADATA_BYTES: usize = 512;

async fn connect(settings: &PulsarSettings, topic: &str) -> Result<Box<dyn Connection>, String> {
    let ended = CancellationToken::new();
    // Made first, so that a connect that is dropped half-way leaves no task behind either.
    let end_on_drop = ended.clone().drop_guard();
    let topic = convert::topic_url(settings, topic);
    let opening = Producers::open(settings, &topic, NoRetries::new(ended.clone()));
    let producers = ended.run_until_cancelled(opening).await.ok_or(LOST)??;

    let limit = settings.max_message_bytes.min(producers.max_message_bytes);
    // Bytes that do not compress grow a little.
    let growth = match settings.compression {
        PulsarCompression::None => 0,
        _ => limit / 128,
    };
    let max_message_bytes = limit.saturating_sub(METADATA_BYTES + growth);
    let mut pulsar = Pulsar {
        producers,
        max_message_bytes,
        keyless_turn: 0,
        ended,
    };
    let (sends, mut inbox) = mpsc::unbounded_channel::<Handover>();
    tokio::spawn(async move {
        while let Some((messages, receipt)) = inbox.recv().await {
            let _ = receipt.send(pulsar.send(&messages).await);
        }
    });
    Ok(Whole::boxed(Sending {
        sends,
        max_message_bytes,
        _end_on_drop: end_on_drop,
    }))
}

type Handover = (Vec<Message>, oneshot::Sender<Receipt>);

struct Sending {
    sends: mpsc::UnboundedSender<Handover>,
    max_message_bytes: usize,
    _end_on_drop: DropGuard,
}

impl Connection for Sending {
    fn send(&mut self, _partition: u32, messages: Vec<Message>) -> Receipt {
        let (receipt, handed) = oneshot::channel();
        let _ = self.sends.send((messages, receipt));
        Box::pin(async {
            match handed.await {
                Ok(receipt) => receipt.await,
                Err(_) => vec![Err(lost())],
            }
        })
    }

    fn max_message_bytes(&self) -> Option<usize> {
        Some(self.max_message_bytes)
    }
}

const LOST: &str = "the Pulsar broker closed the connection or the producer; its log says why";

struct Pulsar {
    producers: Producers,
    max_message_bytes: usize,
    /// Messages without a key take the partitions in turn, one call's worth each.
    keyless_turn: u32,
    ended: CancellationToken,
}

impl Pulsar {
    async fn hand_over(&mut self, message: &Message) -> Result<SendFuture, Refusal> {
        let (outgoing, bytes) = convert::outgoing(message);
        // The broker answers a message over its limit by closing the connection, without a word.
        if bytes > self.max_message_bytes {
            return Err(Refusal::TooLarge(format!(
                "the message has {bytes} bytes, and Pulsar's maxMessageSize leaves room for {}",
                self.max_message_bytes
            )));
        }
        let by_key = || outgoing.partition_key.as_deref().map(convert::java_hash);
        let slot = message.slot.or_else(by_key).unwrap_or(self.keyless_turn);
        let producer = self.producers.at(slot).ok_or_else(lost)?;
        let sending = producer.send_non_blocking(outgoing);
        let sent = self
            .ended
            .run_until_cancelled(sending)
            .await
            .ok_or_else(lost)?;
        sent.map_err(|error| {
            // Later messages must not overtake this one.
            self.ended.cancel();
            refusal(&error)
        })
    }

    async fn send(&mut self, messages: &[Message]) -> Receipt {
        self.keyless_turn = self.keyless_turn.wrapping_add(1);
        let mut handed = Vec::with_capacity(messages.len());
        for message in messages {
            handed.push(self.hand_over(message).await);
        }
        let ended = self.ended.clone();
        async move {
            let mut answers = Vec::with_capacity(handed.len());
            for sent in handed {
                answers.push(answer(sent, &ended).await);
            }
            answers
        }
        .boxed()
    }
}

async fn answer(
    sent: Result<SendFuture, Refusal>,
    ended: &CancellationToken,
) -> Result<(), Refusal> {
    tokio::select! {
        // A receipt that came before the end still counts.
        biased;
        receipt = sent? => stored(&receipt.map_err(|error| refusal(&error))?),
        () = ended.cancelled() => Err(lost()),
    }
}

/// The broker also sends a receipt for a message that it discards, with -1 as its position.
fn stored(receipt: &CommandSendReceipt) -> Result<(), Refusal> {
    match &receipt.message_id {
        Some(id) if id.ledger_id != u64::MAX && id.entry_id != u64::MAX => Ok(()),
        _ => Err(Refusal::TryAgain(
            "the Pulsar broker answered a message without storing it".into(),
        )),
    }
}

fn lost() -> Refusal {
    Refusal::TryAgain(LOST.into())
}

fn refusal(error: &Error) -> Refusal {
    // The crate passes on a broker's error only as the debug text of the whole command.
    if let Error::Producer(ProducerError::Connection(ConnectionError::UnexpectedResponse(command))) =
        error
        && let Some((_, rest)) = command.split_once("CommandSendError {")
        && let Some((_, rest)) = rest.split_once("error: ")
        && let Some((reason, _)) = rest.split_once(" })")
    {
        let text = format!("the Pulsar broker refused a message: {}", printable(reason));
        return if reason.starts_with("NotAllowedError")
            && reason.contains("Exceed maximum message size")
        {
            Refusal::TooLarge(format!("{text}; see the topic's max-message-size policy"))
        } else {
            Refusal::TryAgain(text)
        };
    }
    // The crate says so when the tasks of a connection have ended.
    if error.to_string().contains("could not spawn task") {
        return lost();
    }
    Refusal::TryAgain(format!(
        "cannot send to Pulsar: {}",
        printable(&error.to_string())
    ))
}

#[cfg(test)]
mod tests {
    use pulsar::proto::{BaseCommand, CommandSendError, MessageIdData, ServerError};

    use super::*;

    fn refusal_of(error: ServerError, message: &str) -> Refusal {
        let command = BaseCommand {
            send_error: Some(CommandSendError {
                error: error.into(),
                message: message.into(),
                ..Default::default()
            }),
            ..Default::default()
        };
        let unexpected = ConnectionError::UnexpectedResponse(format!("{command:?}"));
        refusal(&ProducerError::Connection(unexpected).into())
    }

    #[test]
    fn only_the_size_policy_is_blamed_on_the_message() {
        let too_large = refusal_of(ServerError::NotAllowedError, "Exceed maximum message size");
        assert!(matches!(too_large, Refusal::TooLarge(_)), "{too_large:?}");
        for error in [
            ServerError::NotAllowedError,
            ServerError::ChecksumError,
            ServerError::TopicTerminatedError,
        ] {
            let refusal = refusal_of(error, "some reason");
            assert!(
                matches!(&refusal, Refusal::TryAgain(text) if text.ends_with("\"some reason\"")),
                "{refusal:?}"
            );
        }
    }

    #[test]
    fn a_receipt_without_a_position_is_not_an_ack() {
        let at = |position: Option<(u64, u64)>| {
            let message_id = position.map(|(ledger_id, entry_id)| MessageIdData {
                ledger_id,
                entry_id,
                ..Default::default()
            });
            stored(&CommandSendReceipt {
                message_id,
                ..Default::default()
            })
        };
        assert_eq!(at(Some((0, 0))), Ok(()));
        for position in [None, Some((u64::MAX, u64::MAX)), Some((3, u64::MAX))] {
            assert!(
                matches!(at(position), Err(Refusal::TryAgain(_))),
                "{position:?}"
            );
        }
    }
}
