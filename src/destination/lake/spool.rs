//! The points of one file to be, kept compressed: no column's type is known until all are seen.

use std::io;
use std::ops::RangeInclusive;

use sdp_storage::wire;

const CHUNK_BYTES: usize = 256 << 10;
const ZSTD_LEVEL: i32 = 1;

#[derive(Default)]
pub(crate) struct Spool {
    /// Each with its size before compression.
    chunks: Vec<(Box<[u8]>, usize)>,
    chunk_bytes: usize,
    open: Vec<u8>,
    numbers: Option<(u64, u64)>,
}

impl Spool {
    /// Numbers must rise.
    pub fn push(&mut self, number: u64, point: &[u8]) -> io::Result<()> {
        wire::put_varint(&mut self.open, number);
        wire::put_bytes(&mut self.open, point);
        self.numbers.get_or_insert((number, number)).1 = number;
        if self.open.len() >= CHUNK_BYTES {
            let chunk = zstd::bulk::compress(&self.open, ZSTD_LEVEL)?;
            self.chunk_bytes += chunk.len();
            self.chunks.push((chunk.as_slice().into(), self.open.len()));
            self.open.clear();
        }
        Ok(())
    }

    pub fn memory_bytes(&self) -> usize {
        self.chunk_bytes + self.open.capacity()
    }

    pub(super) fn overlaps(&self, range: &RangeInclusive<u64>) -> bool {
        (self.numbers).is_some_and(|(first, last)| first <= *range.end() && *range.start() <= last)
    }

    pub(super) fn for_each(
        &self,
        mut take: impl FnMut(u64, &[u8]) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let mut take_all = |mut rest: &[u8]| {
            while let Some(number) = wire::take_varint(&mut rest) {
                take(number, wire::take_bytes(&mut rest).unwrap_or_default())?;
            }
            anyhow::Ok(())
        };
        for (chunk, bytes) in &self.chunks {
            take_all(&zstd::bulk::decompress(chunk, *bytes)?)?;
        }
        take_all(&self.open)
    }
}
