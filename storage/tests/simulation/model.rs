//! What one log was given and what it gave back, with the guarantees as assertions.

use std::collections::{BTreeSet, HashMap};

use fastrand::Rng;
use sdp_storage::{Batch, Position, Record, Stream};

pub type Id = usize;

/// What a history has been through that weakens a guarantee. Loss, order and ids are never excused.
#[derive(Clone, Copy, Default)]
pub struct Excuses {
    /// A cursor was lost or points were dropped, so the file with a batch's head may be gone.
    pub headless_batches: bool,
    /// An I/O error and a second fault, so a write that was refused may come and go.
    pub failed_tidying: bool,
}

struct Point {
    key: u8,
    single: bool,
    value: Vec<u8>,
    /// Set once its sender is told that it is stored.
    acknowledged_at: Option<Position>,
    name: Option<(Stream, u64)>,
    batch: Option<(u64, u64)>,
}

#[derive(Default)]
pub struct Model {
    points: Vec<Point>,
    names: HashMap<(Stream, u64), Id>,
    /// Points before this were given to an earlier process.
    process_start: Id,
    /// Acknowledged, and neither acked by the broker nor dropped.
    owed: BTreeSet<(u8, Id)>,
    /// Those of them that the current reader has yet to return.
    unread: BTreeSet<(u8, Id)>,
    /// What the log's cursor covers.
    pub released: BTreeSet<Id>,
}

impl Model {
    /// Makes up a point. Its meta is its id.
    pub fn invent(&mut self, key: u8, single: bool, rng: &mut Rng) -> (Id, Vec<u8>) {
        let value = match rng.u8(..) {
            0 => vec![rng.u8(..); rng.usize(100_000..140_000)],
            1..128 => vec![rng.u8(..); rng.usize(..100)],
            _ => (0..rng.u8(..40)).map(|_| rng.u8(..)).collect(),
        };
        self.points.push(Point {
            key,
            single,
            value: value.clone(),
            acknowledged_at: None,
            name: None,
            batch: None,
        });
        (self.points.len() - 1, value)
    }

    pub fn acknowledge(&mut self, id: Id, position: Position) {
        let point = &mut self.points[id];
        point.acknowledged_at = Some(position);
        self.owed.insert((point.key, id));
        self.unread.insert((point.key, id));
    }

    pub fn start_process(&mut self, released: BTreeSet<Id>) {
        self.process_start = self.points.len();
        self.released = released;
        self.start_reader();
    }

    pub fn start_reader(&mut self) {
        self.unread.clone_from(&self.owed);
    }

    pub fn check_sent(&mut self, batch: &Batch, excuses: Excuses) {
        let span = (batch.first, batch.first + batch.records.len() as u64);
        for (number, record) in (batch.first..).zip(batch.records.iter()) {
            let id = id_of(record);
            let point = &mut self.points[id];
            assert!(record.value == point.value, "point {id} was altered");
            assert_eq!(batch.singles, point.single, "point {id}");
            assert_eq!(batch.stream.lane, if point.single { 0 } else { point.key });
            let was_refused = point.acknowledged_at.is_none() && id >= self.process_start;
            assert!(
                !was_refused,
                "point {id} was shown though its commit failed"
            );

            let skipped = self.unread.range((point.key, 0)..(point.key, id)).next();
            assert_eq!(skipped, None, "a point was lost, or overtaken by {id}");
            self.unread.remove(&(point.key, id));

            let name = (batch.stream, number);
            assert_eq!(
                *self.names.entry(name).or_insert(id),
                id,
                "{name:?} names two points"
            );
            assert_eq!(
                *point.name.get_or_insert(name),
                name,
                "point {id} has two names"
            );

            if excuses.failed_tidying {
                continue;
            }
            assert!(
                !self.released.contains(&id),
                "point {id} was sent after its release"
            );
            let before = *point.batch.get_or_insert(span);
            let is_tail = excuses.headless_batches && before.1 == span.1;
            assert!(
                batch.singles || before == span || is_tail,
                "point {id} was in batch {before:?}, and is now in {span:?}"
            );
        }
    }

    /// The broker has acked the batch, or the dead letters hold it.
    pub fn settle(&mut self, batch: &Batch) {
        for id in batch.records.iter().map(id_of) {
            self.owed.remove(&(self.points[id].key, id));
            self.released.insert(id);
        }
    }

    pub fn drop_before(&mut self, end: Position) {
        // By offset, as a file that could not be read at start ends at too low an index.
        let is_kept = |at: Position| (at.file, at.offset) >= (end.file, end.offset);
        self.owed
            .retain(|&(_, id)| self.points[id].acknowledged_at.is_some_and(is_kept));
    }

    pub fn check_nothing_is_owed(&self) {
        assert!(self.owed.is_empty(), "points were lost: {:?}", self.owed);
    }
}

fn id_of(record: Record<'_>) -> Id {
    Id::from_le_bytes(record.meta.try_into().expect("a point's meta was altered"))
}
