//! How far delivery has got.

use crate::record::wire;

/// A record's place in the log, or the place of the next one. Later is greater.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Position {
    /// The log file's number.
    pub file: u64,
    /// How many records precede it in that file.
    pub index: u64,
    /// Where its block starts.
    pub offset: u64,
}

impl Position {
    /// A place after this record, and not after the next one.
    pub fn next(self) -> Self {
        Self {
            index: self.index.saturating_add(1),
            ..self
        }
    }
}

/// The set of records that are done with: all before `floor`, and some after it, because one
/// lane's batch can be acked while another lane's older batch is still open.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Cursor {
    pub(crate) floor: Position,
    /// For each lane that is ahead of the floor, its last record that is done with.
    pub(crate) ahead: Vec<(u8, Position)>,
    /// For counting only: all but `held` of the records before `read_to` are done with.
    pub(crate) read_to: Position,
    pub(crate) held: u64,
}

impl Cursor {
    /// Covers exactly the records before `floor`.
    pub fn at(floor: Position) -> Self {
        Self {
            floor,
            read_to: floor,
            ..Self::default()
        }
    }

    /// Covers one lane's records, up to and with `last`.
    pub fn through(lane: u8, last: Position) -> Self {
        Self {
            ahead: vec![(lane, last)],
            ..Self::default()
        }
    }

    /// Every record before this is done with.
    pub fn floor(&self) -> Position {
        self.floor
    }

    pub fn covers_at(&self, lane: u8, position: Position) -> bool {
        let reaches = |&(its_lane, last): &(u8, Position)| its_lane == lane && position <= last;
        position < self.floor || self.ahead.iter().any(reaches)
    }

    /// Whether `other` covers every record that this does.
    pub fn is_within(&self, other: &Self) -> bool {
        self.floor <= other.floor
            && (self.ahead.iter()).all(|&(lane, last)| other.covers_at(lane, last))
    }

    /// Covers what either does.
    pub fn union(&self, other: &Self) -> Self {
        let mut union = Self::at(self.floor.max(other.floor));
        for &(lane, last) in self.ahead.iter().chain(&other.ahead) {
            if !union.covers_at(lane, last) {
                union.ahead.retain(|&(its_lane, _)| its_lane != lane);
                union.ahead.push((lane, last));
            }
        }
        union
    }

    /// Covers only what both do, though perhaps not all of that.
    pub fn intersection(&self, other: &Self) -> Self {
        let (low, high) = match self.floor <= other.floor {
            true => (self, other),
            false => (other, self),
        };
        let mut both = Self::at(low.floor);
        let shared = |&&(lane, last): &&(u8, Position)| high.covers_at(lane, last);
        both.ahead.extend(low.ahead.iter().filter(shared));
        both
    }

    /// No record after this is covered.
    pub fn reach(&self) -> Position {
        (self.ahead.iter()).fold(self.floor, |reach, &(_, last)| reach.max(last))
    }

    /// No record at or after this is covered.
    pub fn past_reach(&self) -> Position {
        (self.ahead.iter()).fold(self.floor, |past, &(_, last)| past.max(last.next()))
    }

    /// A place, and how many records before it are not done with. All after it count as queued.
    pub fn count(&self) -> (Position, u64) {
        (self.read_to, self.held)
    }

    pub fn with_count(self, (read_to, held): (Position, u64)) -> Self {
        Self {
            read_to,
            held,
            ..self
        }
    }

    /// What it covers, for a caller's own record of progress. The count is left out.
    pub fn put(&self, out: &mut Vec<u8>) {
        put_position(out, self.floor);
        wire::put_varint(out, self.ahead.len() as u64);
        for &(lane, last) in &self.ahead {
            out.push(lane);
            put_position(out, last);
        }
    }

    pub fn take(input: &mut &[u8]) -> Option<Self> {
        let mut cursor = Self::at(take_position(input)?);
        for _ in 0..wire::take_varint(input)? {
            let lane = *input.split_off_first()?;
            cursor.ahead.push((lane, take_position(input)?));
        }
        Some(cursor)
    }

    /// The newest log file that the cursor speaks of.
    pub(crate) fn newest_file(&self) -> u64 {
        let ahead = self.ahead.iter().map(|(_, last)| last.file);
        ahead.fold(self.floor.file.max(self.read_to.file), u64::max)
    }

    /// `identity` is that of [`Self::newest_file`], and ties the cursor to this very log.
    pub(crate) fn encode(&self, identity: u64) -> Vec<u8> {
        let mut out = identity.to_le_bytes().to_vec();
        put_position(&mut out, self.floor);
        put_position(&mut out, self.read_to);
        wire::put_varint(&mut out, self.held);
        for &(lane, last) in &self.ahead {
            out.push(lane);
            put_position(&mut out, last);
        }
        out.extend_from_slice(&crc32fast::hash(&out).to_le_bytes());
        out
    }

    /// Reads what [`crate::Log::encode`] made, though its files may have left the log since.
    pub fn decode_unchecked(bytes: &[u8]) -> Option<Self> {
        Self::decode(bytes).map(|(cursor, _)| cursor)
    }

    pub(crate) fn decode(bytes: &[u8]) -> Option<(Self, u64)> {
        let (mut input, crc) = bytes.split_last_chunk()?;
        if crc32fast::hash(input) != u32::from_le_bytes(*crc) {
            return None;
        }
        let input = &mut input;
        let identity = u64::from_le_bytes(wire::take_array(input)?);
        let mut cursor = Self {
            floor: take_position(input)?,
            read_to: take_position(input)?,
            held: wire::take_varint(input)?,
            ahead: Vec::new(),
        };
        while let Some(&lane) = input.split_off_first() {
            cursor.ahead.push((lane, take_position(input)?));
        }
        Some((cursor, identity))
    }
}

fn put_position(out: &mut Vec<u8>, position: Position) {
    for field in [position.file, position.index, position.offset] {
        wire::put_varint(out, field);
    }
}

fn take_position(input: &mut &[u8]) -> Option<Position> {
    Some(Position {
        file: wire::take_varint(input)?,
        index: wire::take_varint(input)?,
        offset: wire::take_varint(input)?,
    })
}
