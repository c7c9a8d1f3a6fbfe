//! A message on its way to Kafka, and the receipt that its answer goes to.

use std::sync::Arc;

use parking_lot::Mutex;
use rdkafka::message::{Header, OwnedHeaders};
use sdp_engine::connection::{Answers, Receipt, Refusal};
use sdp_formats::message::{BATCH_ID_HEADER, Message};
use tokio::sync::oneshot;

use super::stamps::{Refused, Stamp};

/// Holds the time of a record that was sent with another.
const TIMESTAMP_HEADER: &str = "sdp-timestamp";
/// Covers librdkafka's reckoning of a record's framing, our headers, and a key made from the id.
const FRAMING_BYTES: usize = 256;
const HEADER_FRAMING_BYTES: usize = 20;

pub(super) struct Record {
    pub message: Message,
    /// What it was last sent with, or the first that is left to try.
    pub stamp: Stamp,
    /// For a message that brings none, the time at which it was first sent.
    own_ms: Option<i64>,
    tally: Arc<Tally>,
    index: usize,
}

/// Completes the receipt when its last record is gone.
struct Tally {
    answers: Mutex<Vec<Option<Result<(), Refusal>>>>,
    receipt: Option<oneshot::Sender<Answers>>,
}

impl Record {
    pub fn all_of(messages: Vec<Message>) -> (Vec<Self>, Receipt) {
        let (sender, receiver) = oneshot::channel();
        let tally = Arc::new(Tally {
            answers: Mutex::new(vec![None; messages.len()]),
            receipt: Some(sender),
        });
        let record = |(index, message): (usize, Message)| Self {
            own_ms: message.timestamp_ms,
            message,
            stamp: Stamp::Own,
            tally: tally.clone(),
            index,
        };
        (
            messages.into_iter().enumerate().map(record).collect(),
            Box::pin(async { receiver.await.unwrap_or_default() }),
        )
    }

    pub fn answer(self, answer: Result<(), Refusal>) {
        self.tally.answers.lock()[self.index] = Some(answer);
    }

    /// No less than the room that it takes in a request.
    pub fn bytes(&self) -> usize {
        self.message.size() + FRAMING_BYTES + HEADER_FRAMING_BYTES * self.message.headers.len()
    }

    /// The timestamp to send it with now.
    pub fn stamp(&mut self, refused: &Refused, now_ms: i64) -> i64 {
        let own_ms = *self.own_ms.get_or_insert(now_ms);
        if self.message.timestamp_ms.is_none() && self.stamp == Stamp::Own {
            self.stamp = Stamp::Present;
        }
        self.stamp = refused.choose(self.stamp, own_ms, now_ms);
        match self.stamp {
            Stamp::Own => own_ms,
            Stamp::Present => now_ms,
            Stamp::Absent => -1,
        }
    }

    /// Its timestamp was refused. Returns whether there is another to try.
    pub fn restamp(&mut self, refused: &mut Refused, now_ms: i64) -> bool {
        let next = refused.learn(self.stamp, self.own_ms.unwrap_or(now_ms), now_ms);
        next.map(|next| self.stamp = next).is_some()
    }

    pub fn headers(&self, id: &str) -> OwnedHeaders {
        let mut headers = OwnedHeaders::new_with_capacity(self.message.headers.len() + 1);
        for (name, value) in &self.message.headers {
            headers = headers.insert(Header {
                key: &String::from_utf8_lossy(name),
                value: value.as_deref(),
            });
        }
        let replaced_ms = match self.stamp {
            Stamp::Own => None,
            Stamp::Present => self.message.timestamp_ms,
            Stamp::Absent => self.own_ms,
        };
        if let Some(replaced_ms) = replaced_ms {
            headers = headers.insert(Header {
                key: TIMESTAMP_HEADER,
                value: Some(&replaced_ms.to_string()),
            });
        }
        headers.insert(Header {
            key: BATCH_ID_HEADER,
            value: Some(id),
        })
    }
}

impl Drop for Tally {
    fn drop(&mut self) {
        let unsent = || Err(Refusal::TryAgain("the Kafka client has stopped".into()));
        let answers = self.answers.get_mut().drain(..);
        let answers = answers.map(|answer| answer.unwrap_or_else(unsent));
        if let Some(receipt) = self.receipt.take() {
            let _ = receipt.send(answers.collect());
        }
    }
}
