//! A message on its way to Kafka, and the receipt that its answer goes to.

use std::cell::RefCell;
use std::rc::Rc;

use bytes::Bytes;
use sdp_destination::keys::Contents;
use sdp_engine::connection::{Answers, Receipt, Refusal};
use sdp_formats::message::{BATCH_ID_HEADER, LANE_HEADER, Message, REPLAY_HEADER};
use tokio::sync::oneshot;

use super::stamps::{Refused, Stamp};

/// Holds the time of a record that was sent with another.
const TIMESTAMP_HEADER: &str = "sdp-timestamp";
/// Covers librdkafka's reckoning of a record's framing, our headers, and a key made from the id.
const FRAMING_BYTES: usize = 256;
const HEADER_FRAMING_BYTES: usize = 20;

/// The messages of one send, on their way to the thread that makes records of them.
pub(super) struct Parcel {
    pub messages: Vec<Message>,
    is_replayed: bool,
    receipt: oneshot::Sender<Answers>,
}

pub(super) struct Record {
    pub message: Message,
    /// The message's size as delivery gave it, before any change to its key.
    pub given_bytes: usize,
    /// What it was last sent with, or the first that is left to try.
    pub stamp: Stamp,
    /// For a message that brings none, the time at which it was first sent.
    own_ms: Option<i64>,
    /// The key that a batch had before it got one of its own.
    lane_key: Option<Bytes>,
    is_replayed: bool,
    tally: Rc<Tally>,
    index: usize,
}

/// Completes the receipt when its last record is gone.
struct Tally {
    answers: RefCell<Vec<Option<Result<(), Refusal>>>>,
    receipt: Option<oneshot::Sender<Answers>>,
}

impl Parcel {
    pub fn of(messages: Vec<Message>, is_replayed: bool) -> (Self, Receipt) {
        let ((receipt, answers), count) = (oneshot::channel(), messages.len());
        let answers = async move { answers.await.unwrap_or_else(|_| vec![unsent(); count]) };
        (
            Self {
                messages,
                is_replayed,
                receipt,
            },
            Box::pin(answers),
        )
    }
}

impl Record {
    pub fn all_of(parcel: Parcel) -> impl Iterator<Item = Self> {
        let Parcel {
            messages,
            is_replayed,
            receipt,
        } = parcel;
        let tally = Rc::new(Tally {
            answers: RefCell::new(vec![None; messages.len()]),
            receipt: Some(receipt),
        });
        let record = move |(index, message): (usize, Message)| Self {
            own_ms: message.timestamp_ms,
            given_bytes: message.size(),
            message,
            stamp: Stamp::Own,
            lane_key: None,
            is_replayed,
            tally: tally.clone(),
            index,
        };
        messages.into_iter().enumerate().map(record)
    }

    pub fn answer(self, answer: Result<(), Refusal>) {
        self.tally.answers.borrow_mut()[self.index] = Some(answer);
    }

    pub fn protect_from_compaction(&mut self, contents: Contents) {
        if self.message.is_batch && self.lane_key.is_none() {
            self.lane_key = self.message.key.clone();
        }
        contents.protect_from_compaction(&mut self.message);
    }

    /// No less than the room that it takes in a request.
    pub fn bytes(&self) -> usize {
        self.given_bytes + FRAMING_BYTES + HEADER_FRAMING_BYTES * self.message.headers.len()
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

    pub fn for_each_header(&self, id: &str, mut add: impl FnMut(&str, Option<&[u8]>)) {
        for (name, value) in &self.message.headers {
            add(&String::from_utf8_lossy(name), value.as_deref());
        }
        let replaced_ms = match self.stamp {
            Stamp::Own => None,
            Stamp::Present => self.message.timestamp_ms,
            Stamp::Absent => self.own_ms,
        };
        if let Some(replaced_ms) = replaced_ms {
            add(TIMESTAMP_HEADER, Some(replaced_ms.to_string().as_bytes()));
        }
        if let Some(lane_key) = &self.lane_key {
            add(LANE_HEADER, Some(lane_key));
        }
        if self.is_replayed {
            add(REPLAY_HEADER, Some(b"true"));
        }
        add(BATCH_ID_HEADER, Some(id.as_bytes()));
    }
}

impl Drop for Tally {
    fn drop(&mut self) {
        let answers = self.answers.get_mut().drain(..);
        let answers = answers.map(|answer| answer.unwrap_or_else(unsent));
        if let Some(receipt) = self.receipt.take() {
            let _ = receipt.send(answers.collect());
        }
    }
}

fn unsent() -> Result<(), Refusal> {
    Err(Refusal::TryAgain("the Kafka client has stopped".into()))
}
