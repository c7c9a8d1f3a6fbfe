//! One module per broker.
//!
//! A publisher knows nothing of the queue. It takes messages and says, for each, acked, try
//! again, too large or rejected. It never retries, splits or times out: delivery does, and it
//! drops the whole connection, perhaps in the middle of a call, after a timeout or a "try again".

mod eventhub;
mod file;
pub(crate) mod kafka;
mod message;
mod nagle;
mod oauth;
mod pulsar;

use async_trait::async_trait;
use futures::future::BoxFuture;

use crate::config::{Destination, PublisherConfig};
pub use message::{BATCH_ID_HEADER, BatchId, Message};

/// Why a message was not acked. The text is for the operator and holds no secret.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// Anything that is not certainly about the message itself.
    TryAgain(String),
    /// The connection is still usable after this and the next.
    TooLarge(String),
    /// The broker will never take this content.
    Rejected(String),
}

/// The broker's answers, one per message and in their order. `Ok` means acked.
pub type Receipt = BoxFuture<'static, Vec<Result<(), Refusal>>>;

#[async_trait]
pub trait Connection: Send {
    /// Hands over up to [`MAX_MESSAGES_PER_SEND`] messages, to go out after those of earlier
    /// calls. They must make progress whether or not the receipt is polled.
    async fn send(&mut self, messages: &[Message]) -> Receipt;

    /// The largest [`Message::size`] that the broker is known to take.
    fn max_message_bytes(&self) -> Option<usize> {
        None
    }

    /// What a client that retries by itself is struggling with, if anything.
    fn trouble(&mut self) -> Option<String> {
        None
    }
}

pub const MAX_MESSAGES_PER_SEND: usize = 1000;

/// Connects to `topic`, which is the publisher's own or its dead-letter topic.
/// Success means that the broker answered and took the credentials.
pub async fn connect(config: &PublisherConfig, topic: &str) -> Result<Box<dyn Connection>, String> {
    match &config.destination {
        Destination::Kafka(settings) => {
            kafka::connect(
                settings,
                topic,
                config.batching.max_bytes,
                config.send_timeout,
            )
            .await
        }
        Destination::File(settings) => file::connect(settings).await,
        Destination::EventHub(settings) => {
            let is_dead_letter_topic = config.topic.as_deref() != Some(topic);
            eventhub::connect(settings, topic, is_dead_letter_topic).await
        }
        Destination::Pulsar(settings) => pulsar::connect(settings, topic).await,
        Destination::Parquet(_) => Err("a lake takes files, not messages".into()),
    }
}
