//! One partition's producer, on a socket of its own.
//!
//! A broker throttles a producer by not reading its socket, and answers an oversized message by
//! closing it. On a shared socket either would hold up the other partitions.

use std::convert::Infallible;

use pulsar::proto::base_command::Type;
use pulsar::proto::{
    AuthData, BaseCommand, CommandAuthResponse, CommandProducer, CommandSendError,
    CommandSendReceipt, ServerError,
};
use sdp_destination::keys::Contents;
use sdp_destination::outbox::Outbox;
use sdp_engine::connection::Refusal;
use tokio::sync::Notify;

use super::access::Access;
use super::cluster::Cluster;
use super::convert::Encoder;
use super::settings::{PulsarCompression, PulsarSettings};
use super::socket::{
    CLIENT_VERSION, LOGIN_METHOD, PROTOCOL_VERSION, Reader, Socket, Writer, command, pong,
};

/// Room for the batch id as a property and as the key, the producer's name and the rest of a message's metadata.
const METADATA_BYTES: usize = 512;
/// Small messages share a write.
const WRITE_BYTES: usize = 64 * 1024;

pub struct Producer {
    pub socket: Socket,
    topic: String,
    encoder: Encoder,
}

/// What the broker has asked for, for the writer to send between messages.
#[derive(Default)]
struct Requests {
    pong: Notify,
    token: Notify,
}

impl Producer {
    pub async fn open(
        cluster: &Cluster,
        settings: &PulsarSettings,
        topic: String,
        contents: Contents,
    ) -> Result<Self, String> {
        let producer_name = fresh_name()?;
        let request = command(Type::Producer, |command| {
            command.producer = Some(CommandProducer {
                topic: topic.clone(),
                producer_name: Some(producer_name.clone()),
                ..Default::default()
            });
        });
        let mut socket = cluster.owner_of(&topic).await?;
        let answer = socket.ask(&cluster.access, &topic, request).await?;
        if answer.producer_success.is_none() {
            let cause = format!(
                "{topic}: it answered a new producer with {:?}",
                answer.r#type()
            );
            return Err(socket.address.blame(&cause));
        }
        let encoder = Encoder {
            producer_name,
            compression: settings.compression,
            contents,
            max_message_bytes: max_message_bytes(settings, &socket),
        };
        Ok(Self {
            socket,
            topic,
            encoder,
        })
    }

    /// Sends without waiting for receipts, until the producer fails. Returns why it did.
    pub async fn serve(mut self, access: &Access, outbox: &Outbox) -> String {
        let Socket {
            address,
            reader,
            writer,
            ..
        } = &mut self.socket;
        let topic = &self.topic;
        outbox.set_waiting_for(address.blame(&format!(
            "{topic}: no receipt; the broker is silent, is throttling the topic or cannot store"
        )));
        let requests = Requests::default();
        let Err(cause) = tokio::select! {
            // A receipt that came before a write failed still counts.
            biased;
            failed = read(reader, access, outbox, &requests) => failed,
            failed = write(writer, &self.encoder, access, outbox, &requests) => failed,
        };
        address.blame(&format!("{topic}: {cause}"))
    }
}

/// The most that a message's key, body and headers may have on this socket.
pub fn max_message_bytes(settings: &PulsarSettings, socket: &Socket) -> usize {
    let limit = (settings.max_message_bytes).min(socket.max_message_bytes.unwrap_or(usize::MAX));
    // Bytes that do not compress grow a little.
    let growth = match settings.compression {
        PulsarCompression::None => 0,
        _ => limit / 128,
    };
    limit.saturating_sub(METADATA_BYTES + growth)
}

async fn write(
    writer: &mut Writer,
    encoder: &Encoder,
    access: &Access,
    outbox: &Outbox,
    requests: &Requests,
) -> Result<Infallible, String> {
    loop {
        tokio::select! {
            biased;
            () = requests.pong.notified() => writer.send(pong()).await?,
            () = requests.token.notified() => writer.send(new_login(access).await?).await?,
            () = outbox.filled() => {
                let mut bytes = 0;
                while bytes < WRITE_BYTES && let Some((number, message)) = outbox.take() {
                    match encoder.frame(number, message) {
                        Ok(frame) => bytes = writer.add(frame)?,
                        Err(Refusal::TryAgain(cause)) => return Err(cause),
                        Err(refusal) => outbox.answer(number, Err(refusal)),
                    }
                }
                writer.flush().await?;
            }
        }
    }
}

async fn read(
    reader: &mut Reader,
    access: &Access,
    outbox: &Outbox,
    requests: &Requests,
) -> Result<Infallible, String> {
    loop {
        let command = reader.next().await;
        let command = command.map_err(|cause| format!("{cause}; the broker's log may say why"))?;
        if let Some(receipt) = &command.send_receipt {
            check_stored(receipt)?;
            outbox.answer(receipt.sequence_id, Ok(()));
        } else if let Some(error) = &command.send_error {
            match refusal(error) {
                Refusal::TryAgain(cause) => return Err(cause),
                refusal => outbox.answer(error.sequence_id, Err(refusal)),
            }
        } else if command.ping.is_some() {
            requests.pong.notify_one();
        } else if command.auth_challenge.is_some() {
            requests.token.notify_one();
        } else if command.close_producer.is_some() {
            return Err("the broker closed the producer; its log says why".into());
        } else if let Some(error) = &command.error {
            access.note(error.error());
            return Err(format!("{:?}: {}", error.error(), error.message));
        }
    }
}

async fn new_login(access: &Access) -> Result<Box<BaseCommand>, String> {
    let response = AuthData {
        auth_method_name: Some(LOGIN_METHOD.into()),
        auth_data: access.token().await?.map(|token| token.expose().into()),
    };
    Ok(command(Type::AuthResponse, |command| {
        command.auth_response = Some(CommandAuthResponse {
            client_version: Some(CLIENT_VERSION.into()),
            response: Some(response),
            protocol_version: Some(PROTOCOL_VERSION),
        });
    }))
}

/// The broker also sends a receipt for a message that it discards, with -1 as its position.
fn check_stored(receipt: &CommandSendReceipt) -> Result<(), String> {
    match &receipt.message_id {
        Some(id) if id.ledger_id != u64::MAX && id.entry_id != u64::MAX => Ok(()),
        _ => Err("the broker answered a message without storing it".into()),
    }
}

fn refusal(error: &CommandSendError) -> Refusal {
    let (code, reason) = (error.error(), sdp_formats::text::printable(&error.message));
    let text = format!("the Pulsar broker refused a message: {code:?}: {reason}");
    match code == ServerError::NotAllowedError && reason.contains("Exceed maximum message size") {
        true => Refusal::TooLarge(format!("{text}; see the topic's max-message-size policy")),
        false => Refusal::TryAgain(text),
    }
}

/// Each producer numbers its messages from zero. Under a name that it has seen, a deduplicating
/// topic would take them for resends and discard them. It is short, as every message carries it.
fn fresh_name() -> Result<String, String> {
    let mut random = [0; 8];
    openssl::rand::rand_bytes(&mut random)
        .map_err(|error| format!("no random numbers: {error}"))?;
    Ok(format!("sdp-{:010x}", u64::from_le_bytes(random) >> 24))
}

#[cfg(test)]
mod tests {
    use pulsar::proto::MessageIdData;

    use super::*;

    fn refusal_of(error: ServerError, message: &str) -> Refusal {
        refusal(&CommandSendError {
            error: error.into(),
            message: message.into(),
            ..Default::default()
        })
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
                matches!(&refusal, Refusal::TryAgain(text) if text.ends_with("some reason")),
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
