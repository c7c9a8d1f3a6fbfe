//! Gathering librdkafka's delivery reports into one receipt, and what each error means.

use std::sync::Arc;

use parking_lot::Mutex;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use sdp_engine::connection::{Answers, Receipt, Refusal};
use sdp_formats::message::Message;
use tokio::sync::oneshot;

use crate::kafka_client::errors::advice;

/// Completes the receipt when the last [`Ticket`] is gone.
pub(super) struct Tally {
    answers: Mutex<Vec<Option<Result<(), Refusal>>>>,
    receipt: Option<oneshot::Sender<Answers>>,
}

impl Tally {
    pub fn new(messages: usize) -> (Arc<Self>, Receipt) {
        let (sender, receiver) = oneshot::channel();
        let tally = Self {
            answers: Mutex::new(vec![None; messages]),
            receipt: Some(sender),
        };
        (
            Arc::new(tally),
            Box::pin(async { receiver.await.unwrap_or_default() }),
        )
    }
}

impl Drop for Tally {
    fn drop(&mut self) {
        let unsent = || {
            Err(Refusal::TryAgain(
                "the Kafka client did not send a message".into(),
            ))
        };
        let answers = self.answers.get_mut().drain(..);
        let answers = answers
            .map(|answer| answer.unwrap_or_else(unsent))
            .collect();
        if let Some(receipt) = self.receipt.take() {
            let _ = receipt.send(answers);
        }
    }
}

/// Travels with one message.
pub(super) struct Ticket {
    tally: Arc<Tally>,
    index: usize,
    has_own_timestamp: bool,
}

impl Ticket {
    pub fn new(tally: Arc<Tally>, index: usize, message: &Message) -> Box<Self> {
        Box::new(Self {
            tally,
            index,
            has_own_timestamp: message.timestamp_ms.is_some(),
        })
    }

    pub fn ack(&self) {
        self.tally.answers.lock()[self.index] = Some(Ok(()));
    }

    /// Returns whether the error was about the message itself.
    pub fn fail(&self, error: &KafkaError, trouble: Option<String>) -> bool {
        let code = error.rdkafka_error_code();
        let text = code.map_or_else(|| error.to_string(), |code| code.to_string());
        let refusal = match code {
            Some(Code::MessageSizeTooLarge | Code::MessageBatchTooLarge) => {
                Refusal::TooLarge(format!(
                    "Kafka finds the message too large; raise the topic's max.message.bytes and the \
                 producer's message.max.bytes ({text})"
                ))
            }
            Some(Code::InvalidRecord) => {
                Refusal::Rejected(format!("Kafka rejects the record: {text}"))
            }
            // Otherwise it is this host's clock that is wrong, which is no fault of the message.
            Some(Code::InvalidTimestamp) if self.has_own_timestamp => {
                Refusal::Rejected(format!("Kafka rejects the record's time: {text}"))
            }
            _ => Refusal::TryAgain(match trouble {
                Some(trouble) => format!("Kafka answers {text}, after: {trouble}"),
                None => format!("Kafka answers {text}{}", code.map_or("", advice)),
            }),
        };
        let is_final = !matches!(refusal, Refusal::TryAgain(_));
        self.tally.answers.lock()[self.index] = Some(Err(refusal));
        is_final
    }
}
