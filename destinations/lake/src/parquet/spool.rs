//! The rows of one file to be, kept compressed: no column's type is known until all are seen.

use std::io;
use std::ops::RangeInclusive;

use sdp_storage::wire;

const CHUNK_BYTES: usize = 256 << 10;
const ZSTD_LEVEL: i32 = 1;
/// Its place among the others.
const OWN_BYTES: usize = 256;

#[derive(Clone, Copy)]
pub(super) struct Entry<'a> {
    /// Tells it from every other point of its series.
    pub key: u64,
    pub micros: i64,
    /// The time is that of its arrival.
    pub is_undated: bool,
    pub offset: u64,
    pub point: &'a [u8],
}

#[derive(Default)]
pub(super) struct Spool {
    /// Each with its size before compression.
    chunks: Vec<(Box<[u8]>, usize)>,
    chunk_bytes: usize,
    open: Vec<u8>,
    /// The least and the greatest.
    keys: Option<(u64, u64)>,
    pub rows: u64,
}

impl Spool {
    pub fn push(&mut self, entry: Entry<'_>) -> io::Result<()> {
        wire::put_varint(&mut self.open, entry.key);
        wire::put_varint(&mut self.open, entry.offset);
        self.open.extend_from_slice(&entry.micros.to_le_bytes());
        self.open.push(entry.is_undated.into());
        wire::put_bytes(&mut self.open, entry.point);
        let (least, greatest) = self.keys.unwrap_or((entry.key, entry.key));
        self.keys = Some((least.min(entry.key), greatest.max(entry.key)));
        self.rows += 1;
        match self.open.len() {
            CHUNK_BYTES.. => self.close_chunk(),
            _ => Ok(()),
        }
    }

    fn close_chunk(&mut self) -> io::Result<()> {
        let chunk = zstd::bulk::compress(&self.open, ZSTD_LEVEL)?;
        self.chunk_bytes += chunk.len();
        self.chunks.push((chunk.as_slice().into(), self.open.len()));
        self.open.clear();
        Ok(())
    }

    /// Holds nothing uncompressed afterwards.
    pub fn shrink(&mut self) -> io::Result<()> {
        if !self.open.is_empty() {
            self.close_chunk()?;
        }
        self.open = Vec::new();
        Ok(())
    }

    pub fn memory_bytes(&self) -> usize {
        OWN_BYTES + self.chunk_bytes + self.open.capacity()
    }

    pub fn overlaps(&self, range: &RangeInclusive<u64>) -> bool {
        (self.keys).is_some_and(|(first, last)| first <= *range.end() && *range.start() <= last)
    }

    pub fn for_each(
        &self,
        mut take: impl FnMut(Entry<'_>) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let mut take_all =
            |mut rest: &[u8]| std::iter::from_fn(|| next(&mut rest)).try_for_each(&mut take);
        for (chunk, bytes) in &self.chunks {
            take_all(&zstd::bulk::decompress(chunk, *bytes)?)?;
        }
        take_all(&self.open)
    }
}

#[inline]
fn next<'a>(rest: &mut &'a [u8]) -> Option<Entry<'a>> {
    Some(Entry {
        key: wire::take_varint(rest)?,
        offset: wire::take_varint(rest)?,
        micros: i64::from_le_bytes(wire::take_array(rest)?),
        is_undated: wire::take_array(rest)? == [1],
        point: wire::take_bytes(rest)?,
    })
}
