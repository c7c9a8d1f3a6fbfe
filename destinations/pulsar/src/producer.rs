//! Opens one partition's producer, on a socket of its own.
//!
//! A broker throttles a producer by not reading its socket, and answers an oversized message by
//! closing it. On a shared socket either would hold up the other partitions.

use pulsar::proto::base_command::Type;
use pulsar::proto::{CommandProducer, CommandProducerSuccess, Schema, ServerError};
use sdp_destination::keys::Contents;

use super::cluster::Cluster;
use super::convert::{Declared, Encoder};
use super::failure::Failure;
use super::schema::TopicSchema;
use super::settings::{PulsarCompression, PulsarSettings};
use super::socket::{Socket, Step, command};

/// Room for the batch id as a property and as the key, the producer's name and the rest of a message's metadata.
const METADATA_BYTES: usize = 512;

pub struct Producer {
    pub socket: Socket,
    pub topic: String,
    pub encoder: Encoder,
}

impl Producer {
    /// It declares a schema only where the broker insists, and then the topic's own. So it never
    /// adds one to a topic.
    pub async fn open(
        cluster: &Cluster,
        settings: &PulsarSettings,
        topic: String,
        contents: Contents,
    ) -> Result<Self, Failure> {
        let socket = (cluster.owner_of(&topic, settings.listener_name.as_deref())).await?;
        let encoder = Encoder {
            producer_id: 0,
            producer_name: fresh_name()?,
            compression: settings.compression,
            contents,
            declared: None,
            max_message_bytes: max_message_bytes(settings, &socket),
        };
        let mut producer = Self {
            socket,
            topic,
            encoder,
        };
        match producer.register(settings, None).await {
            Err(failure) if failure.is_refusal(ServerError::IncompatibleSchema) => {
                producer.register_with_schema(settings).await?;
            }
            registered => _ = registered?,
        }
        Ok(producer)
    }

    async fn register_with_schema(&mut self, settings: &PulsarSettings) -> Result<(), Failure> {
        let schema = TopicSchema::ask(&mut self.socket, &self.topic).await?;
        // The broker may not yet have forgotten the producer that it refused.
        self.encoder.producer_id += 1;
        let registered = self.register(settings, Some(schema.as_stored.clone()));
        let version = registered.await?.schema_version;
        self.encoder.declared = Some(Declared { schema, version });
        Ok(())
    }

    async fn register(
        &mut self,
        settings: &PulsarSettings,
        schema: Option<Schema>,
    ) -> Result<CommandProducerSuccess, Failure> {
        let request = command(Type::Producer, |command| {
            command.producer = Some(CommandProducer {
                topic: self.topic.clone(),
                producer_id: self.encoder.producer_id,
                producer_name: Some(self.encoder.producer_name.clone()),
                schema,
                initial_subscription_name: settings.initial_subscription.clone(),
                ..Default::default()
            });
        });
        let (what, topic) = ("the request for a producer on", &self.topic);
        let answer = self.socket.ask(Step { what, topic }, request).await;
        let answer = answer.map_err(|failure| advise(failure, settings))?;
        let kind = answer.r#type();
        let cause = || format!("{topic}: it answered a new producer with {kind:?}");
        (answer.producer_success).ok_or_else(|| self.socket.address.blame(&cause()).into())
    }
}

/// The broker speaks only of producing, whichever of the two permissions is missing.
fn advise(failure: Failure, settings: &PulsarSettings) -> Failure {
    let advice = "with initialSubscriptionName, the role needs `consume` as well as `produce`";
    let is_unauthorized = failure.is_refusal(ServerError::AuthorizationError);
    match is_unauthorized && settings.initial_subscription.is_some() {
        true => failure.reworded(|cause| format!("{cause}; {advice}")),
        false => failure,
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

/// Each producer numbers its messages from zero. Under a name that it has seen, a deduplicating
/// topic would take them for resends and discard them. It is short, as every message carries it.
fn fresh_name() -> Result<String, String> {
    let mut random = [0; 8];
    openssl::rand::rand_bytes(&mut random)
        .map_err(|error| format!("cannot generate a random number: {error}"))?;
    Ok(format!("sdp-{:010x}", u64::from_le_bytes(random) >> 24))
}
