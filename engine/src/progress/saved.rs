//! Progress in the form in which it is saved.

use std::sync::Arc;

use sdp_storage::{Cursor, Log, Stream, wire};

use super::done::{Progress, Split, StretchEnd};
use super::routing::Routing;

/// Comes before the splits, if there are any. Without them the first byte is a length, never 0.
const HAS_SPLITS: u8 = 0;

impl Progress {
    /// Like a saved cursor, it holds only for these very log files.
    pub fn encode(&self, log: &Log) -> Vec<u8> {
        self.encode_with(&|cursor| log.encode(cursor))
    }

    pub fn decode(saved: &[u8], log: &Log) -> Option<Self> {
        Self::decode_with(saved, |cursor| log.decode(cursor))
    }

    /// For a caller that knows by other means which points it speaks of.
    pub fn encode_untied(&self) -> Vec<u8> {
        self.encode_with(&|cursor| {
            let mut out = Vec::new();
            cursor.put(&mut out);
            out
        })
    }

    pub fn decode_untied(saved: &[u8]) -> Option<Self> {
        Self::decode_with(saved, |mut cursor| Cursor::take(&mut cursor))
    }

    /// `encode` saves a cursor with whatever ties it to its feed.
    fn encode_with(&self, encode: &dyn Fn(&Cursor) -> Vec<u8>) -> Vec<u8> {
        let mut out = Vec::new();
        if !self.splits.is_empty() {
            out.extend([HAS_SPLITS, self.is_overtaking.into()]);
            wire::put_varint(&mut out, self.splits.len() as u64);
            for split in &self.splits {
                Cursor::at(split.position).put(&mut out);
                wire::put_bytes(&mut out, &split.done.encode_with(encode));
            }
        }
        wire::put_bytes(&mut out, &encode(&self.cursor));
        // This ties the furthest place that is spoken of to the feed too. The floor alone will not
        // do for that, as it may be at the end of a file that is then deleted.
        let (read_to, _) = self.cursor.count();
        let furthest = (self.reach_beside_cursor().max(self.cursor.reach())).max(read_to);
        wire::put_bytes(&mut out, &encode(&Cursor::at(furthest)));
        wire::put_varint(&mut out, self.by_partition.len() as u64);
        for (routing, cursors) in &self.by_partition {
            wire::put_bytes(&mut out, &serde_json::to_vec(routing).unwrap_or_default());
            for same in cursors.chunk_by(Cursor::eq) {
                wire::put_varint(&mut out, same.len() as u64);
                same[0].put(&mut out);
            }
        }
        for (&(stream, first), end) in &self.stretches {
            for field in [stream.run, first, end.next_number - first] {
                wire::put_varint(&mut out, field);
            }
            Cursor::through(stream.lane, end.last).put(&mut out);
            out.push(stream.lane);
        }
        out.extend_from_slice(&crc32fast::hash(&out).to_le_bytes());
        out
    }

    fn decode_with(saved: &[u8], decode: impl Fn(&[u8]) -> Option<Cursor>) -> Option<Self> {
        let input = &mut without_checksum(saved)?;
        let (mut splits, mut is_overtaking) = (Vec::new(), false);
        if input.first() == Some(&HAS_SPLITS) {
            let [_, flag] = wire::take_array(input)?;
            for _ in 0..wire::take_varint(input)? {
                let (position, saved) = (Cursor::take(input)?.floor(), wire::take_bytes(input)?);
                // To forget a split only causes resends.
                let done = without_checksum(saved).and_then(|it| Self::take_unsplit(it, &decode));
                is_overtaking = flag == 1 && done.is_some();
                splits.extend(done.map(|done| Arc::new(Split { position, done })));
            }
        }
        Some(Self {
            splits,
            is_overtaking,
            ..Self::take_unsplit(input, &decode)?
        })
    }

    fn take_unsplit(mut input: &[u8], decode: &dyn Fn(&[u8]) -> Option<Cursor>) -> Option<Self> {
        let input = &mut input;
        let saved_cursor = wire::take_bytes(input)?;
        let furthest = decode(wire::take_bytes(input)?)?.floor();
        // While one partition is stuck at its first point, the cursor itself names no file.
        let is_tied = |it: &Cursor| it.reach().max(it.count().0) <= furthest;
        let untied = || Cursor::decode_unchecked(saved_cursor).filter(is_tied);
        let mut progress = Self::at(decode(saved_cursor).or_else(untied)?);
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
            let next_number = first.checked_add(length)?;
            let end = StretchEnd { next_number, last };
            progress
                .stretches
                .insert((Stream { run, lane }, first), end);
        }
        Some(progress)
    }
}

fn without_checksum(saved: &[u8]) -> Option<&[u8]> {
    let (body, checksum) = saved.split_last_chunk()?;
    (crc32fast::hash(body) == u32::from_le_bytes(*checksum)).then_some(body)
}
