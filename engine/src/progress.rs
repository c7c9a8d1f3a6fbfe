//! Which points are done with: a cursor for all, one for each partition that is further on, and
//! single stretches past a gap. It only ever grows, so an old copy is true too.

use std::collections::BTreeMap;

use sdp_formats::batching::key_or_slot;
use sdp_formats::hash::KeyHash;
use sdp_formats::json::KeyFields;
use sdp_storage::{Cursor, Entry, Log, Position, Record, Stream, wire};
use serde::{Deserialize, Serialize};

use crate::connection::keyless_slot;

/// Past these bounds the oldest knowledge is forgotten, which can only cause a resend.
const MAX_ROUTINGS: usize = 8;
const MAX_STRETCHES: usize = 50_000;

pub(crate) struct Point<'a> {
    pub record: Record<'a>,
    pub position: Position,
    pub stream: Stream,
    pub number: u64,
    /// It was accepted with batching off.
    pub is_single: bool,
}

impl<'a> From<Entry<'a>> for Point<'a> {
    fn from(entry: Entry<'a>) -> Self {
        Self {
            record: entry.record,
            position: entry.position,
            stream: entry.stream,
            number: entry.number,
            is_single: entry.single,
        }
    }
}

/// All that decides a point's partition. It is saved with the partitions' cursors, which so keep
/// their meaning when the topic grows or the settings change.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Routing {
    pub count: u32,
    pub hash: KeyHash,
    pub key_fields: KeyFields,
    /// Lane 0's slot, or `None` with batching off.
    pub first_slot: Option<u32>,
}

impl Routing {
    /// The partition of a whole stored batch, unless each of its points has its own.
    pub fn of_batch(&self, lane: u8, is_single: bool) -> Option<u32> {
        let slot = self.first_slot.filter(|_| !is_single);
        let slot = slot.or((self.count == 1).then_some(0))?;
        Some(self.hash.of_slot(slot.wrapping_add(lane.into())) % self.count)
    }

    #[inline]
    pub fn of_point(&self, point: &Point<'_>, scratch: &mut Vec<u8>) -> u32 {
        self.of_batch(point.stream.lane, point.is_single)
            .unwrap_or_else(|| {
                let any = keyless_slot(point.stream, point.number);
                self.of_key(key_or_slot(point.record, &self.key_fields, scratch))
                    .unwrap_or(any % self.count)
            })
    }

    /// `None` if any partition will do.
    pub fn of_key(&self, (key, slot): (Option<&[u8]>, Option<u32>)) -> Option<u32> {
        let by_slot = slot.map(|slot| self.hash.of_slot(slot));
        Some(by_slot.or_else(|| self.hash.of_key(key?))? % self.count)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Progress {
    pub cursor: Cursor,
    by_partition: Vec<(Routing, Vec<Cursor>)>,
    /// By stream and first number: the number after the last, and the last one's position.
    stretches: BTreeMap<(Stream, u64), (u64, Position)>,
}

impl Progress {
    pub fn at(cursor: Cursor) -> Self {
        Self {
            cursor,
            ..Self::default()
        }
    }

    /// No point at or after the floor is done with.
    pub fn is_plain(&self) -> bool {
        self.by_partition.is_empty()
            && self.stretches.is_empty()
            && self.cursor.is_within(&Cursor::at(self.cursor.floor()))
    }

    /// Whether anything beyond `cursor` might cover a point from `position` on.
    pub fn may_cover_from(&self, position: Position) -> bool {
        !self.stretches.is_empty() || self.cursors().any(|cursor| cursor.reach() >= position)
    }

    /// No point after this is done with.
    pub fn reach(&self) -> Position {
        let lasts = self.stretches.values().map(|&(_, last)| last);
        (self.cursors().map(Cursor::reach).chain(lasts)).fold(self.cursor.reach(), Ord::max)
    }

    fn cursors(&self) -> impl Iterator<Item = &Cursor> {
        self.by_partition.iter().flat_map(|(_, cursors)| cursors)
    }

    pub fn covers(&self, point: &Point<'_>, scratch: &mut Vec<u8>) -> bool {
        let (lane, position) = (point.stream.lane, point.position);
        let by_partition = |(routing, cursors): &(Routing, Vec<Cursor>)| {
            cursors[routing.of_point(point, scratch) as usize].covers_at(lane, position)
        };
        self.cursor.covers_at(lane, position)
            || self.by_partition.iter().any(by_partition)
            || (self
                .stretches
                .range(..=(point.stream, point.number))
                .next_back())
            .is_some_and(|(&(stream, _), &(end, _))| stream == point.stream && point.number < end)
    }

    pub fn add_point(&mut self, stream: Stream, number: u64, position: Position) {
        match self.stretches.range_mut(..=(stream, number)).next_back() {
            Some((&(its_stream, _), stretch)) if its_stream == stream && stretch.0 >= number => {
                *stretch = (*stretch).max((number + 1, position));
            }
            _ => drop(
                self.stretches
                    .insert((stream, number), (number + 1, position)),
            ),
        }
    }

    /// Each partition's cursor, for the caller to carry on.
    pub fn take_partitions(&mut self, routing: &Routing) -> Vec<Cursor> {
        let at = self
            .by_partition
            .iter()
            .position(|(known, _)| known == routing);
        let known = at.map(|at| self.by_partition.remove(at).1);
        let known = known.unwrap_or_else(|| vec![Cursor::default(); routing.count as usize]);
        known
            .iter()
            .map(|cursor| cursor.union(&self.cursor))
            .collect()
    }

    pub fn add_partitions(&mut self, routing: &Routing, cursors: Vec<Cursor>) {
        let all = cursors
            .iter()
            .cloned()
            .reduce(|all, one| all.intersection(&one));
        self.by_partition.push((routing.clone(), cursors));
        self.advance(&all.unwrap_or_default());
    }

    /// Adds what `done` covers, and forgets what the cursor now says too.
    pub fn advance(&mut self, done: &Cursor) {
        self.cursor = self.cursor.union(done);
        let all = &self.cursor;
        (self.by_partition).retain(|(_, cursors)| !cursors.iter().all(|it| it.is_within(all)));
        (self.stretches).retain(|(stream, _), (_, last)| !all.covers_at(stream.lane, *last));
        self.by_partition
            .drain(..self.by_partition.len().saturating_sub(MAX_ROUTINGS));
        while self.stretches.len() > MAX_STRETCHES {
            self.stretches.pop_first();
        }
    }

    /// In the form to save. As a cursor's does, it holds only for these very log files.
    pub fn encode(&self, log: &Log) -> Vec<u8> {
        let lasts = self.stretches.values().map(|&(_, last)| last);
        let reach =
            (self.cursors().map(Cursor::reach).chain(lasts)).fold(self.cursor.floor(), Ord::max);
        let mut out = Vec::new();
        wire::put_bytes(&mut out, &log.encode(&self.cursor));
        wire::put_bytes(&mut out, &log.encode(&Cursor::at(reach)));
        wire::put_varint(&mut out, self.by_partition.len() as u64);
        for (routing, cursors) in &self.by_partition {
            wire::put_bytes(&mut out, &serde_json::to_vec(routing).unwrap_or_default());
            for same in cursors.chunk_by(Cursor::eq) {
                wire::put_varint(&mut out, same.len() as u64);
                same[0].put(&mut out);
            }
        }
        for (&(stream, first), &(end, last)) in &self.stretches {
            for field in [stream.run, first, end - first] {
                wire::put_varint(&mut out, field);
            }
            Cursor::through(stream.lane, last).put(&mut out);
            out.push(stream.lane);
        }
        out.extend_from_slice(&crc32fast::hash(&out).to_le_bytes());
        out
    }

    pub fn decode(saved: &[u8], log: &Log) -> Option<Self> {
        Self::decode_with(saved, |cursor| log.decode(cursor))
    }

    pub fn decode_with(saved: &[u8], decode: impl Fn(&[u8]) -> Option<Cursor>) -> Option<Self> {
        let (mut input, crc) = saved.split_last_chunk()?;
        if crc32fast::hash(input) != u32::from_le_bytes(*crc) {
            return None;
        }
        let input = &mut input;
        let mut progress = Self::at(decode(wire::take_bytes(input)?)?);
        decode(wire::take_bytes(input)?)?;
        for _ in 0..wire::take_varint(input)? {
            let routing: Routing = serde_json::from_slice(wire::take_bytes(input)?).ok()?;
            let (count, mut cursors) = (routing.count as usize, Vec::new());
            while cursors.len() < count.max(1) {
                let same = wire::take_varint(input).filter(|&same| same as usize <= count)?;
                cursors.resize(cursors.len() + same as usize, Cursor::take(input)?);
            }
            progress.by_partition.push((routing, cursors));
        }
        while let Some(run) = wire::take_varint(input) {
            let (first, length) = (wire::take_varint(input)?, wire::take_varint(input)?);
            let (last, [lane]) = (Cursor::take(input)?.reach(), wire::take_array(input)?);
            let stretch = (first.checked_add(length)?, last);
            progress
                .stretches
                .insert((Stream { run, lane }, first), stretch);
        }
        Some(progress)
    }
}
