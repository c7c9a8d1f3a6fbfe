//! Sends a producer's messages without waiting for receipts, and reads those as they come.

use std::convert::Infallible;
use std::sync::atomic::{AtomicU64, Ordering};

use pulsar::proto::{CommandSendError, CommandSendReceipt, ServerError};
use sdp_destination::outbox::Outbox;
use sdp_engine::connection::Refusal;
use sdp_formats::text::printable;
use tokio::sync::Notify;

use super::access::Access;
use super::convert::Encoder;
use super::failure::{Failure, Kind};
use super::producer::Producer;
use super::pulse::Pulse;
use super::socket::{Heard, Reader, Socket, Writer, new_login, ping, pong};

/// Small messages share a write.
const WRITE_BYTES: usize = 64 * 1024;

/// What the reading half and the writing half of a socket share.
struct Sending<'a> {
    access: &'a Access,
    outbox: &'a Outbox,
    pulse: &'a Pulse,
    /// The broker has asked for these, and they go out between messages.
    pong_is_due: Notify,
    login_is_due: Notify,
    answers: AtomicU64,
    answered: Notify,
}

/// Sends until the producer fails, and returns why it did.
pub async fn serve(mut producer: Producer, outbox: &Outbox, pulse: &Pulse) -> Failure {
    let Socket {
        access,
        address,
        reader,
        writer,
        ..
    } = &mut producer.socket;
    let blame = |cause: &str| address.blame(&format!("{}: {cause}", producer.topic));
    outbox.set_waiting_for(blame(
        "no receipt for a message; the broker is not answering, is throttling the topic or cannot \
         store messages, so see its log",
    ));
    pulse.begin(blame(
        "the broker is throttling the producer; see the publish rate limits of the topic and the broker",
    ));
    let sending = Sending {
        access,
        outbox,
        pulse,
        pong_is_due: Notify::new(),
        login_is_due: Notify::new(),
        answers: AtomicU64::new(0),
        answered: Notify::new(),
    };
    let Err(failure) = tokio::select! {
        // A receipt that came before a write failed still counts.
        biased;
        failed = sending.read(reader) => failed,
        failed = sending.write(writer, &producer.encoder) => failed,
    };
    failure.reworded(blame)
}

impl Sending<'_> {
    async fn write(&self, writer: &mut Writer, encoder: &Encoder) -> Result<Infallible, Failure> {
        let (mut written, mut unsendable) = (0, None);
        loop {
            // The messages before one that cannot go get their receipts first. Otherwise they
            // would be stored again at each try.
            if self.answers.load(Ordering::Relaxed) >= written
                && let Some(cause) = unsendable
            {
                return Err(Failure::from(cause));
            }
            tokio::select! {
                biased;
                () = self.pong_is_due.notified() => writer.send(pong()).await?,
                () = self.pulse.ping_is_due() => writer.send(ping()).await?,
                () = self.login_is_due.notified() => {
                    writer.send(new_login(self.access).await?).await?;
                }
                () = self.answered.notified(), if unsendable.is_some() => {}
                () = self.outbox.filled(), if unsendable.is_none() => {
                    unsendable = self.add_messages(writer, encoder, &mut written).err();
                    writer.flush().await?;
                }
            }
        }
    }

    /// Adds one write's worth, and counts them. It stops at a message that must wait.
    fn add_messages(
        &self,
        writer: &mut Writer,
        encoder: &Encoder,
        written: &mut u64,
    ) -> Result<(), String> {
        let mut bytes = 0;
        while bytes < WRITE_BYTES
            && let Some((number, message)) = self.outbox.take()
        {
            match encoder.frame(number, message) {
                Ok(frame) => {
                    bytes = writer.add(frame)?;
                    *written += 1;
                }
                Err(Refusal::TryAgain(cause)) => return Err(cause),
                Err(refusal) => self.outbox.answer(number, Err(refusal)),
            }
        }
        Ok(())
    }

    async fn read(&self, reader: &mut Reader) -> Result<Infallible, Failure> {
        loop {
            let heard = reader.next().await;
            let command = match heard.map_err(|it| format!("{it}; the broker's log may say why"))? {
                Heard::Command(command) => command,
                Heard::Migrated(to) => return Err(Failure::migrated(to, self.access.is_tls)),
            };
            if let Some(receipt) = &command.send_receipt {
                check_stored(receipt)?;
                self.answer(receipt.sequence_id, Ok(()));
            } else if let Some(error) = &command.send_error {
                self.answer(error.sequence_id, Err(verdict(error)?));
            } else if command.ping.is_some() {
                self.pulse.note_ping();
                self.pong_is_due.notify_one();
            } else if command.pong.is_some() {
                self.pulse.note_pong();
            } else if command.auth_challenge.is_some() {
                self.login_is_due.notify_one();
            } else if command.close_producer.is_some() {
                return Err(
                    String::from("the broker closed the producer; its log says why").into(),
                );
            } else if let Some(error) = &command.error {
                self.access.note(error.error());
                return Err(Failure {
                    cause: format!("{:?}: {}", error.error(), error.message),
                    kind: Kind::Refused(error.error()),
                });
            }
        }
    }

    fn answer(&self, number: u64, answer: Result<(), Refusal>) {
        self.outbox.answer(number, answer);
        self.answers.fetch_add(1, Ordering::Relaxed);
        self.answered.notify_one();
    }
}

/// The broker also sends a receipt for a message that it discards, with -1 as its position.
fn check_stored(receipt: &CommandSendReceipt) -> Result<(), String> {
    match &receipt.message_id {
        Some(id) if id.ledger_id != u64::MAX && id.entry_id != u64::MAX => Ok(()),
        _ => Err("the broker answered a message without storing it".into()),
    }
}

/// What is wrong with the message itself, or else with the producer.
fn verdict(error: &CommandSendError) -> Result<Refusal, Failure> {
    let (code, reason) = (error.error(), printable(&error.message));
    let cause = format!("the Pulsar broker refused a message: {code:?}: {reason}");
    if code == ServerError::NotAllowedError && reason.contains("Exceed maximum message size") {
        let advice = "see the topic's max-message-size policy";
        return Ok(Refusal::TooLarge(format!("{cause}; {advice}")));
    }
    let kind = Kind::Refused(code);
    Err(Failure { cause, kind })
}

#[cfg(test)]
mod tests {
    use pulsar::proto::MessageIdData;

    use super::*;

    fn refusal_of(error: ServerError, message: &str) -> Result<Refusal, Failure> {
        verdict(&CommandSendError {
            error: error.into(),
            message: message.into(),
            ..Default::default()
        })
    }

    #[test]
    fn only_the_size_policy_is_blamed_on_the_message() {
        let too_large = refusal_of(ServerError::NotAllowedError, "Exceed maximum message size");
        assert!(
            matches!(too_large, Ok(Refusal::TooLarge(_))),
            "{too_large:?}"
        );
        for error in [
            ServerError::NotAllowedError,
            ServerError::ChecksumError,
            ServerError::TopicTerminatedError,
        ] {
            let refusal = refusal_of(error, "some reason");
            assert!(
                matches!(&refusal, Err(it) if it.cause.ends_with("some reason")),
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
            check_stored(&CommandSendReceipt {
                message_id,
                ..Default::default()
            })
        };
        assert_eq!(at(Some((0, 0))), Ok(()));
        for position in [None, Some((u64::MAX, u64::MAX)), Some((3, u64::MAX))] {
            assert!(at(position).is_err(), "{position:?}");
        }
    }
}
