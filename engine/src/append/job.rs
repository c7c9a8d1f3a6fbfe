//! What a queue's appending task is given to do.

use std::sync::Arc;
use std::time::Instant;

use sdp_formats::point::{Points, note_topic};
use sdp_formats::provenance::ReadingId;
use sdp_storage::Record;
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use crate::attempt::Attempt;
use crate::numbered::NumberedBatch;
use crate::screen::Verdicts;
use crate::settings::Publisher;
use crate::store::{Reservation, Sender};
use crate::waiters::Answer;

/// The origin of points that `admin` moves within the queue folder. They are not new traffic.
pub(crate) const ADMIN_ORIGIN: &str = "admin";

pub(crate) enum Job {
    Append(Append),
    /// Also has a destination that gathers write what it has.
    Seal,
    /// Tidies up and ends the task.
    Close,
}

pub(crate) struct Append {
    pub request: Arc<Request>,
    pub verdicts: Arc<Verdicts>,
    /// Those of the request's other queues that come before this one, and get dead letters.
    pub earlier_verdicts: Vec<Arc<Verdicts>>,
    /// The topic that the sender named, if this queue's publisher keeps topics apart.
    pub topic_to_keep: Option<String>,
    /// For each point, whether this queue is to do without it. Empty if it takes them all.
    pub left_out: Vec<bool>,
    pub publisher: Arc<Publisher>,
    /// `None` if no point passes the filter.
    pub room: Option<Reservation>,
    /// Whether `drop-oldest` is to make room for it, if it overfills the queue.
    pub may_drop_oldest: bool,
    pub synced: oneshot::Sender<Result<(), String>>,
    pub acked: Option<Answer>,
}

impl Append {
    pub(super) fn is_traffic(&self) -> bool {
        self.request.origin != ADMIN_ORIGIN
    }

    /// Keeps the sender's topic with a record, if the publisher needs it.
    pub(super) fn note_topic(&self, meta: &mut Vec<u8>) {
        if let Some(topic) = &self.topic_to_keep {
            note_topic(meta, topic);
        }
    }

    /// The records that this queue takes, each with its index in the request.
    pub(super) fn records(&self) -> impl Iterator<Item = (usize, Record<'_>)> + Clone {
        let records = self.request.points.records().enumerate();
        records.filter(|&(at, _)| {
            self.left_out.get(at) != Some(&true) && !self.verdicts.is_filtered(at)
        })
    }

    /// Those that this queue has had before were counted then.
    pub(super) fn filtered_points(&self) -> u64 {
        let left_out = self.left_out.iter().enumerate();
        let counted =
            left_out.filter(|&(at, &is_left_out)| is_left_out && self.verdicts.is_filtered(at));
        (self.verdicts.filtered.points - counted.count()) as u64
    }

    pub(super) fn is_from_source(&self) -> bool {
        !self.request.read_to.is_empty()
    }

    /// `None` unless it is from an idempotent producer.
    pub(super) fn batch(&self) -> Option<&NumberedBatch> {
        self.request.attempt.as_ref()?.batch.as_deref()
    }

    pub(super) fn sender(&self) -> Sender {
        match self.batch() {
            Some(_) => Sender::IdempotentProducer,
            None if self.is_from_source() => Sender::Source,
            None => Sender::Other,
        }
    }
}

pub(crate) struct Request {
    pub points: Points,
    pub origin: String,
    pub attempt: Option<Attempt>,
    /// For a source's chunk: each of its readings, and the offset after its last record.
    pub read_to: Vec<(ReadingId, u64)>,
    /// When it arrived, if it may wait for a shared sync.
    pub sharing_since: Option<Instant>,
    pub _memory: OwnedSemaphorePermit,
}
