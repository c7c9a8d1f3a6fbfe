//! The set of points that are done with. It only ever grows, so an old copy is true too.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use sdp_storage::{Cursor, Position, Stream};

use super::routing::{Point, Routing};

/// Past these bounds the oldest knowledge is forgotten, which can only cause a resend.
const MAX_ROUTINGS: usize = 8;
const MAX_STRETCHES: usize = 50_000;

/// With `fresh-first` a feed may be split in two. Otherwise all of it is live.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Part {
    /// The points from the latest split on.
    Live,
    Backlog,
}

impl Part {
    pub const BOTH: [Self; 2] = [Self::Live, Self::Backlog];

    pub fn other(self) -> Self {
        match self {
            Self::Live => Self::Backlog,
            Self::Backlog => Self::Live,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Progress {
    /// How far all partitions have come.
    pub cursor: Cursor,
    /// How far each has come, where that is further.
    pub(super) by_partition: Vec<(Routing, Vec<Cursor>)>,
    /// Points that are done past a gap, by their stream and their first number.
    pub(super) stretches: BTreeMap<(Stream, u64), StretchEnd>,
    /// What has gone ahead of a backlog, oldest split first.
    pub(super) splits: Vec<Arc<Split>>,
    /// New points are still going ahead from the last of those splits.
    pub(super) is_overtaking: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct StretchEnd {
    pub next_number: u64,
    pub last: Position,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Split {
    pub position: Position,
    /// It speaks only of the points from `position` to the next split, and has no splits itself.
    pub done: Progress,
}

impl Progress {
    pub fn at(cursor: Cursor) -> Self {
        Self {
            cursor,
            ..Self::default()
        }
    }

    /// Whether no point at or after the floor is done with.
    pub fn is_plain(&self) -> bool {
        self.by_partition.is_empty()
            && self.stretches.is_empty()
            && self.splits.is_empty()
            && self.cursor.is_within(&Cursor::at(self.cursor.floor()))
    }

    /// Whether anything beside `cursor` might cover a point from `position` on.
    pub fn may_cover_from(&self, position: Position) -> bool {
        !self.stretches.is_empty()
            || !self.splits.is_empty()
            || self.partition_cursors().any(|it| it.reach() >= position)
    }

    /// No point after this is done with.
    pub fn reach(&self) -> Position {
        let of_splits = self.splits.last().map(|split| split.done.reach());
        (self.cursor.reach().max(self.reach_beside_cursor())).max(of_splits.unwrap_or_default())
    }

    /// No point at or after this is done with.
    pub fn past_reach(&self) -> Position {
        let of_stretches = self.stretches.values().map(|it| it.last.next());
        let of_splits = self.splits.last().map(|it| it.done.past_reach());
        (self.partition_cursors().map(Cursor::past_reach))
            .chain(of_stretches)
            .chain(of_splits)
            .fold(self.cursor.past_reach(), Ord::max)
    }

    /// The numbers of the log files in which any point may be done with. Backlogs lie between them.
    pub fn files_reached(&self) -> Vec<RangeInclusive<u64>> {
        let own = 0..=self.cursor.reach().max(self.reach_beside_cursor()).file;
        let ahead = (self.splits.iter()).map(|it| it.position.file..=it.done.reach().file);
        std::iter::once(own).chain(ahead).collect()
    }

    pub(super) fn reach_beside_cursor(&self) -> Position {
        let of_stretches = self.stretches.values().map(|stretch| stretch.last);
        let reaches = self
            .partition_cursors()
            .map(Cursor::reach)
            .chain(of_stretches);
        reaches.fold(self.cursor.floor(), Ord::max)
    }

    fn partition_cursors(&self) -> impl Iterator<Item = &Cursor> {
        self.by_partition.iter().flat_map(|(_, cursors)| cursors)
    }

    pub fn covers(&self, point: &Point<'_>, scratch: &mut Vec<u8>) -> bool {
        let (lane, position) = (point.stream.lane, point.position);
        let by_partition = |(routing, cursors): &(Routing, Vec<Cursor>)| {
            cursors[routing.of_point(point, scratch) as usize].covers_at(lane, position)
        };
        self.cursor.covers_at(lane, position)
            || self.by_partition.iter().any(by_partition)
            || self.is_in_a_stretch(point)
            || (self.split_before(position)).is_some_and(|split| split.done.covers(point, scratch))
    }

    fn is_in_a_stretch(&self, point: &Point<'_>) -> bool {
        let nearest = self
            .stretches
            .range(..=(point.stream, point.number))
            .next_back();
        nearest.is_some_and(|(&(stream, _), end)| {
            stream == point.stream && point.number < end.next_number
        })
    }

    fn split_before(&self, position: Position) -> Option<&Arc<Split>> {
        self.splits[..self.splits.partition_point(|it| it.position <= position)].last()
    }

    /// `last` is where the last of them stands.
    pub fn add_points(&mut self, stream: Stream, numbers: RangeInclusive<u64>, last: Position) {
        let number = *numbers.start();
        let mut end = StretchEnd {
            next_number: numbers.end() + 1,
            last,
        };
        // A point is looked for only in the nearest stretch, so none may lie inside another.
        let inside = (stream, number)..(stream, end.next_number);
        for (_, known) in self.stretches.extract_if(inside, |_, _| true) {
            end = end.max(known);
        }
        match self.stretches.range_mut(..=(stream, number)).next_back() {
            Some((&(its_stream, _), its_end))
                if its_stream == stream && its_end.next_number >= number =>
            {
                *its_end = end.max(*its_end);
            }
            _ => _ = self.stretches.insert((stream, number), end),
        }
    }

    /// Whether the routing may change by choice, with no risk that an earlier one is forgotten.
    pub fn has_room_for_routings(&self) -> bool {
        let has_room = |part| self.of_part(part).by_partition.len() < MAX_ROUTINGS / 2;
        Part::BOTH.into_iter().all(has_room)
    }

    /// Each partition's cursor, for the caller to carry on.
    pub fn take_partitions(&mut self, routing: &Routing) -> Vec<Cursor> {
        let at = self
            .by_partition
            .iter()
            .position(|(known, _)| known == routing);
        let known = at.map(|at| self.by_partition.remove(at).1);
        let known = known.unwrap_or_else(|| vec![Cursor::default(); routing.count as usize]);
        known.iter().map(|it| it.union(&self.cursor)).collect()
    }

    pub fn add_partitions(&mut self, routing: &Routing, cursors: Vec<Cursor>) {
        let all = self.merge_partitions(routing, cursors);
        self.advance(&all);
    }

    /// Returns how far all of them have come.
    fn merge_partitions(&mut self, routing: &Routing, mut cursors: Vec<Cursor>) -> Cursor {
        if self.by_partition.iter().any(|(known, _)| known == routing) {
            for (cursor, known) in cursors.iter_mut().zip(self.take_partitions(routing)) {
                *cursor = cursor.union(&known);
            }
        }
        let all = cursors
            .iter()
            .cloned()
            .reduce(|all, one| all.intersection(&one));
        self.by_partition.push((routing.clone(), cursors));
        all.unwrap_or_default()
    }

    /// Adds what `done` covers, and forgets whatever the cursor then says too.
    pub fn advance(&mut self, done: &Cursor) {
        self.cursor = self.cursor.union(done);
        while self
            .splits
            .first()
            .is_some_and(|it| it.position <= self.cursor.floor())
        {
            // Nothing before the split is left, so what is known from there on holds for the whole.
            let split = Arc::unwrap_or_clone(self.splits.remove(0)).done;
            self.cursor = self.cursor.union(&split.cursor);
            self.stretches.extend(split.stretches);
            for (routing, cursors) in split.by_partition {
                let all = self.merge_partitions(&routing, cursors);
                self.cursor = self.cursor.union(&all);
            }
        }
        self.is_overtaking &= !self.splits.is_empty();
        let all = &self.cursor;
        (self.by_partition).retain(|(_, cursors)| !cursors.iter().all(|it| it.is_within(all)));
        (self.stretches).retain(|(stream, _), end| !all.covers_at(stream.lane, end.last));
        (self.by_partition).drain(..self.by_partition.len().saturating_sub(MAX_ROUTINGS));
        while self.stretches.len() > MAX_STRETCHES {
            self.stretches.pop_first();
        }
    }

    /// Brings the cursors up to those of `later`, which has grown from a copy of this.
    pub fn advance_to(&mut self, later: &Self) {
        self.advance(&later.cursor);
        if self.is_overtaking && self.split() == later.split() {
            (self.of_part_mut(Part::Live)).advance(&later.of_part(Part::Live).cursor);
        }
    }

    /// Where the backlog ends, while new points are going ahead of one.
    pub fn split(&self) -> Option<Position> {
        (self.splits.last().filter(|_| self.is_overtaking)).map(|split| split.position)
    }

    pub fn split_count(&self) -> usize {
        self.splits.len()
    }

    /// While new points are going ahead of a backlog: the place before which they are all done.
    pub fn fresh_floor(&self) -> Option<Position> {
        (self.is_overtaking).then(|| self.of_part(Part::Live).cursor.floor())
    }

    /// Makes a backlog of all before `position`. No point from there on may be done with.
    pub fn split_at(&mut self, position: Position) {
        if position > self.cursor.floor()
            && self.splits.last().is_none_or(|it| position > it.position)
        {
            let done = Self::at(Cursor::at(position));
            self.splits.push(Arc::new(Split { position, done }));
            self.is_overtaking = true;
        }
    }

    /// Delivery goes on in order, and skips what has gone ahead.
    pub fn end_overtaking(&mut self) {
        self.is_overtaking = false;
    }

    /// The progress that speaks of the points of that part.
    pub fn of_part(&self, part: Part) -> &Self {
        match self.splits.last() {
            Some(split) if self.is_overtaking && part == Part::Live => &split.done,
            _ => self,
        }
    }

    pub fn of_part_mut(&mut self, part: Part) -> &mut Self {
        match self.splits.len().checked_sub(1) {
            Some(last) if self.is_overtaking && part == Part::Live => {
                &mut Arc::make_mut(&mut self.splits[last]).done
            }
            _ => self,
        }
    }
}
