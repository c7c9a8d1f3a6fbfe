//! Handing out a stored batch in several pieces, or only some of its points.

use std::collections::VecDeque;
use std::time::Duration;

use sdp_formats::avro::Decoders;
use sdp_storage::{Batch, Cursor, Record, Records};

use crate::delivery::machine::{Found, ScanStep};

/// The steps that a reader still has to give for its latest batch.
pub(super) struct Pieces {
    steps: VecDeque<ScanStep>,
    /// Covers all before that batch, and then the pieces that are cut.
    cursor: Cursor,
}

impl Pieces {
    pub fn after(cursor: Cursor) -> Self {
        let steps = VecDeque::new();
        Self { steps, cursor }
    }

    pub fn next(&mut self) -> Option<ScanStep> {
        self.steps.pop_front()
    }

    /// Cuts `batch` into runs of at most `max_points`. `add` pushes what is to be sent for a record,
    /// or pushes nothing to leave it out. `after` is the reader's cursor after the batch.
    pub fn cut(
        &mut self,
        (batch, avro): (&Batch, &Decoders),
        max_points: usize,
        after: Cursor,
        mut add: impl FnMut(Record<'_>, &mut Records),
    ) {
        let empty_from = |first| Batch {
            first,
            records: Records::default(),
            positions: Vec::new(),
            ..*batch
        };
        let mut piece = empty_from(batch.first);
        let points = (batch.first..)
            .zip(batch.records.iter())
            .zip(&batch.positions);
        for ((number, record), &position) in points {
            add(record, &mut piece.records);
            let is_left_out = piece.records.len() == piece.positions.len();
            piece.positions.extend((!is_left_out).then_some(position));
            if is_left_out || piece.positions.len() >= max_points {
                self.add_piece(std::mem::replace(&mut piece, empty_from(number + 1)), avro);
            }
        }
        self.add_piece(piece, avro);
        self.cursor = after.clone();
        match self.steps.back_mut() {
            Some(last) => last.cursor = after,
            None => self.steps.push_back(ScanStep::new(Found::Nothing, after)),
        }
    }

    fn add_piece(&mut self, batch: Batch, avro: &Decoders) {
        if let Some(&last) = batch.positions.last() {
            self.cursor = self.cursor.union(&Cursor::through(batch.stream.lane, last));
            // Only live delivery goes by the age of its points.
            let (avro, age) = (avro.clone(), Duration::ZERO);
            let found = Found::Batch { batch, avro, age };
            self.steps
                .push_back(ScanStep::new(found, self.cursor.clone()));
        }
    }
}
