//! The batches that are read from the log but not yet released.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use sdp_storage::{Batch, Cursor};

use crate::batching::{Encoded, Encoder, SharedBatch};
use crate::publisher::Message;

const MAX_BYTES: usize = 8 << 20;

/// Which points a message holds.
#[derive(Clone, Debug)]
pub(super) struct Span {
    slot: u64,
    pub points: Range<usize>,
}

impl Span {
    fn order(&self) -> (u64, usize) {
        (self.slot, self.points.start)
    }
}

pub(super) struct Piece {
    pub span: Span,
    /// An error is one point that cannot be put in a message.
    pub message: Result<Message, String>,
}

struct Slot {
    batch: SharedBatch,
    unfinished_points: usize,
    /// Covers this batch and all before it.
    cursor: Cursor,
}

pub(super) struct Window {
    encoder: Encoder,
    slots: VecDeque<Slot>,
    first_slot: u64,
    max_slots: usize,
    bytes: usize,
    /// Not in flight, in the order of their points.
    waiting: VecDeque<Piece>,
}

impl Window {
    pub fn new(encoder: Encoder, max_in_flight: usize) -> Self {
        Self {
            encoder,
            slots: VecDeque::new(),
            first_slot: 0,
            // One more, so that the next message is ready when an ack comes.
            max_slots: max_in_flight + 1,
            bytes: 0,
            waiting: VecDeque::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    pub fn wants_more(&self) -> bool {
        self.waiting.is_empty() && self.slots.len() < self.max_slots && self.bytes < MAX_BYTES
    }

    pub fn add(&mut self, batch: Batch, cursor: Cursor) {
        let span = Span {
            slot: self.first_slot + self.slots.len() as u64,
            points: 0..batch.records.len(),
        };
        self.bytes += batch.records.bytes();
        self.slots.push_back(Slot {
            unfinished_points: batch.records.len(),
            batch: SharedBatch(Arc::new(batch)),
            cursor,
        });
        self.encode(span);
    }

    pub fn batch_of(&self, span: &Span) -> &SharedBatch {
        &self.slots[(span.slot - self.first_slot) as usize].batch
    }

    pub fn is_single(&self, span: &Span) -> bool {
        self.encoder.sends_singly(self.batch_of(span))
    }

    pub fn next_waiting(&self) -> Option<&Piece> {
        self.waiting.front()
    }

    pub fn take_waiting(&mut self) -> Option<Piece> {
        self.waiting.pop_front()
    }

    pub fn put_back(&mut self, piece: Piece) {
        insert_in_order(&mut self.waiting, piece);
    }

    /// Puts a span of several points back as two halves.
    pub fn halve(&mut self, Span { slot, points }: Span) {
        let middle = points.start + points.len() / 2;
        for points in [points.start..middle, middle..points.end] {
            self.encode(Span { slot, points });
        }
    }

    fn encode(&mut self, Span { slot, points }: Span) {
        let batch = &self.slots[(slot - self.first_slot) as usize].batch;
        self.encoder
            .encode(batch, points, |Encoded { points, message }| {
                let span = Span { slot, points };
                insert_in_order(&mut self.waiting, Piece { span, message });
            });
    }

    /// Its points are acked, or are durable dead letters.
    pub fn finish(&mut self, span: &Span) {
        self.slots[(span.slot - self.first_slot) as usize].unfinished_points -= span.points.len();
    }

    /// The oldest batch and the cursor that covers it, if all its points are finished.
    pub fn pop_finished(&mut self) -> Option<(SharedBatch, Cursor)> {
        let slot = self
            .slots
            .pop_front_if(|slot| slot.unfinished_points == 0)?;
        self.first_slot += 1;
        self.bytes -= slot.batch.records.bytes();
        Some((slot.batch, slot.cursor))
    }
}

fn insert_in_order(waiting: &mut VecDeque<Piece>, piece: Piece) {
    let comes_first = |other: &Piece| other.span.order() < piece.span.order();
    match waiting.back().is_none_or(comes_first) {
        true => waiting.push_back(piece),
        false => waiting.insert(waiting.partition_point(comes_first), piece),
    }
}
