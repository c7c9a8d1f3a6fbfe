//! How far delivery has got.

use crate::block::Entry;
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

    /// Every record before this is done with.
    pub fn floor(&self) -> Position {
        self.floor
    }

    pub fn covers(&self, entry: &Entry<'_>) -> bool {
        let reaches =
            |&(lane, last): &(u8, Position)| lane == entry.stream.lane && entry.position <= last;
        entry.position < self.floor || self.ahead.iter().any(reaches)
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
