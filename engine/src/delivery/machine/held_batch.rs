//! One partition's share of a stored batch, and how far each of its points has come.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use sdp_formats::avro::Decoders;
use sdp_formats::message::BatchId;
use sdp_storage::{Batch, Cursor, Position, Record, Records, Stream};

use crate::progress::Progress;
use crate::waiters::Run;

/// What a point costs beside its bytes when it is a message of its own, here and in the client.
const SINGLE_BYTES: usize = 128;
/// What a batch costs beside its points: itself, its send, its receipt and the client's message.
const BATCH_BYTES: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Waiting,
    /// It waits, and was refused among others, so it may be to blame.
    Suspect,
    InFlight,
    /// It has failed, and waits for a retry while the points behind it go on.
    Passed,
    Done,
}

/// Points whose numbers and positions both count on by one.
struct Place {
    first: usize,
    number: u64,
    position: Position,
}

/// The records, which single messages borrow their bytes from.
#[derive(Clone, Default)]
struct Shared(Arc<Records>);

impl AsRef<[u8]> for Shared {
    fn as_ref(&self) -> &[u8] {
        Records::as_ref(&self.0)
    }
}

/// A stored batch, as a scan has just read it.
pub(super) struct ReadBatch {
    pub batch: Batch,
    pub avro: Decoders,
    pub read_at: Instant,
    /// How long ago its first point had arrived by then.
    pub age: Duration,
}

pub(super) struct HeldBatch {
    pub stream: Stream,
    pub arrived_ms: u64,
    /// Each point is a message.
    pub is_singles: bool,
    pub avro: Decoders,
    /// Covers what its track had loaded before it.
    pub before: Cursor,
    read_at: Instant,
    age_when_read: Duration,
    was_sent: bool,
    is_handed_over: bool,
    records: Shared,
    places: Vec<Place>,
    states: Vec<State>,
    waiting: usize,
    unfinished: usize,
    /// No point before this waits.
    waiting_from: usize,
}

impl HeldBatch {
    pub fn new(read: &ReadBatch, is_singles: bool) -> Self {
        Self {
            stream: read.batch.stream,
            arrived_ms: read.batch.arrived_ms,
            is_singles,
            avro: read.avro.clone(),
            before: Cursor::default(),
            read_at: read.read_at,
            age_when_read: read.age,
            was_sent: false,
            is_handed_over: false,
            records: Shared::default(),
            places: Vec::new(),
            states: Vec::new(),
            waiting: 0,
            unfinished: 0,
            waiting_from: 0,
        }
    }

    /// Call this for each point, and then [`Self::set_records`].
    #[inline]
    pub fn add(&mut self, number: u64, position: Position, is_done: bool) {
        let first = self.states.len();
        let goes_on = self.places.last().is_some_and(|place| {
            let step = (first - place.first) as u64;
            (place.number + step, place.position_at(step)) == (number, position)
        });
        if !goes_on {
            self.places.push(Place {
                first,
                number,
                position,
            });
        }
        self.states
            .push(if is_done { State::Done } else { State::Waiting });
        self.waiting += usize::from(!is_done);
        self.unfinished += usize::from(!is_done);
    }

    pub fn set_records(&mut self, records: Records) {
        self.records = Shared(Arc::new(records));
    }

    pub fn replace(&mut self, index: usize, replacement: Record<'_>) {
        let mut records = Records::default();
        for (at, record) in self.records.0.iter().enumerate() {
            records.push(if at == index { replacement } else { record });
        }
        self.set_records(records);
    }

    pub fn age(&self, now: Instant) -> Duration {
        self.age_when_read + (now - self.read_at)
    }

    /// Whether any of its points was ever sent, or found to be a culprit.
    pub fn was_sent(&self) -> bool {
        self.was_sent
    }

    /// For a destination that keeps its own copy for a long time.
    pub fn forget_records(&mut self) {
        self.records = Shared::default();
    }

    /// The server has all of its points that are in flight. It keeps its records if others are left.
    pub fn hand_over(&mut self) {
        if self.sent_prefix() == self.len() {
            self.forget_records();
            self.is_handed_over = true;
        }
    }

    pub fn has_records(&self) -> bool {
        !self.records.0.is_empty()
    }

    pub fn records(&self, points: Range<usize>) -> impl Iterator<Item = Record<'_>> {
        self.records.0.iter().take(points.end).skip(points.start)
    }

    pub fn owner(&self) -> Bytes {
        Bytes::from_owner(self.records.clone())
    }

    pub fn len(&self) -> usize {
        self.states.len()
    }

    pub fn waiting(&self) -> usize {
        self.waiting
    }

    pub fn unfinished(&self) -> usize {
        self.unfinished
    }

    pub fn held_bytes(&self) -> usize {
        let per_point = if self.is_singles { SINGLE_BYTES } else { 1 };
        let records = &self.records.0;
        let own_bytes = match records.is_empty() {
            true if self.is_handed_over => BATCH_BYTES + self.states.len(),
            true => 0,
            false => BATCH_BYTES,
        };
        own_bytes
            + records.bytes()
            + records.len() * per_point
            + self.places.len() * size_of::<Place>()
    }

    /// About what these points take in the queue, before compression.
    pub fn stored_bytes(&self, points: usize) -> usize {
        self.records.0.bytes() * points / self.len().max(1)
    }

    /// The number and the position of a point.
    #[inline]
    pub fn place(&self, at: usize) -> (u64, Position) {
        let place = &self.places[self.places.partition_point(|place| place.first <= at) - 1];
        let step = (at - place.first) as u64;
        (place.number + step, place.position_at(step))
    }

    #[inline]
    pub fn id(&self, points: Range<usize>) -> (BatchId, u64) {
        let id = BatchId {
            stream: self.stream,
            first: self.place(points.start).0,
            count: points.len(),
        };
        (id, self.arrived_ms)
    }

    /// The first stretch of points that wait in the same state.
    pub fn next_waiting(&mut self) -> Option<(Range<usize>, State)> {
        let waits = |state: &State| matches!(state, State::Waiting | State::Suspect);
        let start = self.waiting_from + self.states[self.waiting_from..].iter().position(waits)?;
        self.waiting_from = start;
        let state = self.states[start];
        let length = self.states[start..].iter().take_while(|it| **it == state);
        Some((start..start + length.count(), state))
    }

    /// A point that is done stays so. Returns how many of these were not.
    pub fn set(&mut self, points: Range<usize>, new: State) -> usize {
        let waits = |state| usize::from(matches!(state, State::Waiting | State::Suspect));
        if waits(new) > 0 {
            self.waiting_from = self.waiting_from.min(points.start);
        }
        self.was_sent |= matches!(new, State::InFlight | State::Suspect);
        let mut changed = 0;
        for state in self.states[points]
            .iter_mut()
            .filter(|it| **it != State::Done)
        {
            self.waiting = self.waiting + waits(new) - waits(*state);
            *state = new;
            changed += 1;
        }
        if new == State::Done {
            self.unfinished -= changed;
        }
        changed
    }

    /// How many of its points stand before `position`.
    pub fn count_before(&self, position: Position) -> usize {
        (0..self.len())
            .take_while(|&at| self.place(at).1 < position)
            .count()
    }

    /// How many of its first points are done.
    pub fn done_prefix(&self) -> usize {
        self.states
            .iter()
            .take_while(|it| **it == State::Done)
            .count()
    }

    /// How many of its first points are done or in flight.
    pub fn sent_prefix(&self) -> usize {
        self.states
            .iter()
            .take_while(|it| matches!(it, State::Done | State::InFlight))
            .count()
    }

    /// Covers what its track had before it, and so many of its own first points.
    pub fn through(&self, points: usize) -> Cursor {
        match points.checked_sub(1) {
            Some(last) => self
                .before
                .union(&Cursor::through(self.stream.lane, self.place(last).1)),
            None => self.before.clone(),
        }
    }

    /// Adds the points from `start` on that are done.
    pub fn add_done(&self, start: usize, progress: &mut Progress) {
        if self.unfinished == 0 && start == 0 {
            // Millions of points can be done behind one whose ack is late, so they go by runs.
            let ends = self.places.iter().skip(1).map(|next| next.first);
            for (place, end) in self.places.iter().zip(ends.chain([self.len()])) {
                let (last, position) = self.place(end - 1);
                progress.add_points(self.stream, place.number..=last, position);
            }
        } else if self.unfinished < self.len() {
            for at in (start..self.len()).filter(|&at| self.states[at] == State::Done) {
                let (number, position) = self.place(at);
                progress.add_points(self.stream, number..=number, position);
            }
        }
    }

    pub fn add_runs(&self, points: Range<usize>, runs: &mut Vec<Run>) {
        let from = self
            .places
            .partition_point(|place| place.first <= points.start);
        for (at, place) in self.places.iter().enumerate().skip(from.saturating_sub(1)) {
            let end = self
                .places
                .get(at + 1)
                .map_or(self.len(), |next| next.first);
            let (start, end) = (place.first.max(points.start), end.min(points.end));
            if start >= end {
                break;
            }
            let first = place.position_at((start - place.first) as u64);
            Run::extend(runs, first, (end - start) as u64);
        }
    }
}

impl Place {
    fn position_at(&self, step: u64) -> Position {
        Position {
            index: self.position.index + step,
            ..self.position
        }
    }
}
