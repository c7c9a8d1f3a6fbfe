//! The rows of one file to be, kept compressed: no column's type is known until all are seen.

use std::borrow::Cow;
use std::fs::File;
use std::io;
use std::ops::ControlFlow;
use std::os::unix::fs::FileExt;
use std::path::Path;

use sdp_storage::wire;

const CHUNK_BYTES: usize = 256 << 10;
const ZSTD_LEVEL: i32 = 1;
/// Its place among the others.
const OWN_BYTES: usize = 256;
const IS_UNDATED: u8 = 1;
const HAS_KEY: u8 = 2;

#[derive(Clone, Copy)]
pub struct Entry<'a> {
    /// Its place among its stream's rows in this flush. It ascends within a spool.
    pub ordinal: usize,
    pub micros: i64,
    /// The time is that of its arrival.
    pub is_undated: bool,
    pub offset: u64,
    pub record_key: Option<&'a [u8]>,
    pub point: &'a [u8],
}

/// Where the chunks of all spools go when memory is short. It vanishes with the flush.
#[derive(Default)]
pub struct Overflow {
    file: Option<File>,
    pub bytes: u64,
}

impl Overflow {
    /// Returns where they start.
    fn append(&mut self, bytes: &[u8], dir: &Path) -> io::Result<u64> {
        let file = match &self.file {
            Some(file) => file,
            None => self.file.insert(tempfile::tempfile_in(dir)?),
        };
        file.write_all_at(bytes, self.bytes)?;
        self.bytes += bytes.len() as u64;
        Ok(self.bytes - bytes.len() as u64)
    }

    fn read(&self, start: u64, length: usize) -> io::Result<Vec<u8>> {
        let (mut bytes, file) = (vec![0; length], self.file.as_ref());
        (file.ok_or(io::ErrorKind::NotFound)?).read_exact_at(&mut bytes, start)?;
        Ok(bytes)
    }
}

struct Chunk {
    place: Place,
    plain_bytes: usize,
    last_ordinal: usize,
}

enum Place {
    Memory(Box<[u8]>),
    Overflow { start: u64, length: usize, crc: u32 },
}

#[derive(Default)]
pub struct Spool {
    chunks: Vec<Chunk>,
    /// Of the chunks that are in memory.
    chunk_bytes: usize,
    open: Vec<u8>,
    last_ordinal: usize,
}

impl Spool {
    #[inline]
    pub fn push(&mut self, entry: Entry<'_>) -> io::Result<()> {
        // Each chunk starts from zero, so that it can be read alone.
        let previous = if self.open.is_empty() {
            0
        } else {
            self.last_ordinal
        };
        wire::put_varint(&mut self.open, (entry.ordinal - previous) as u64);
        wire::put_varint(&mut self.open, entry.offset);
        self.open.extend_from_slice(&entry.micros.to_le_bytes());
        let flags =
            (u8::from(entry.is_undated) * IS_UNDATED) | entry.record_key.map_or(0, |_| HAS_KEY);
        self.open.push(flags);
        if let Some(key) = entry.record_key {
            wire::put_bytes(&mut self.open, key);
        }
        wire::put_bytes(&mut self.open, entry.point);
        self.last_ordinal = entry.ordinal;
        match self.open.len() {
            CHUNK_BYTES.. => self.close_chunk(),
            _ => Ok(()),
        }
    }

    fn close_chunk(&mut self) -> io::Result<()> {
        let chunk = zstd::bulk::compress(&self.open, ZSTD_LEVEL)?;
        self.chunk_bytes += chunk.len();
        self.chunks.push(Chunk {
            place: Place::Memory(chunk.as_slice().into()),
            plain_bytes: self.open.len(),
            last_ordinal: self.last_ordinal,
        });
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

    /// After an error, the chunks that were not moved are still in memory.
    pub fn move_to(&mut self, overflow: &mut Overflow, dir: &Path) -> io::Result<()> {
        for chunk in &mut self.chunks {
            if let Place::Memory(bytes) = &chunk.place {
                let (start, length) = (overflow.append(bytes, dir)?, bytes.len());
                let crc = crc32fast::hash(bytes);
                chunk.place = Place::Overflow { start, length, crc };
                self.chunk_bytes -= length;
            }
        }
        Ok(())
    }

    #[inline]
    pub fn memory_bytes(&self) -> usize {
        let list = self.chunks.capacity() * size_of::<Chunk>();
        OWN_BYTES + list + self.chunk_bytes + self.open.capacity()
    }

    /// Of the chunks that are in memory.
    #[inline]
    pub fn compressed_bytes(&self) -> usize {
        self.chunk_bytes
    }

    /// Gives `take` the entries from the ordinal `first` on, until it breaks off.
    pub fn for_each<T>(
        &self,
        overflow: &Overflow,
        first: usize,
        mut take: impl FnMut(Entry<'_>) -> anyhow::Result<ControlFlow<T>>,
    ) -> anyhow::Result<Option<T>> {
        let chunks = self.chunks.iter().filter(|it| it.last_ordinal >= first);
        let plain = chunks.map(|chunk| chunk.decompress(overflow).map(Cow::Owned));
        for plain in plain.chain([Ok(Cow::Borrowed(&*self.open))]) {
            let plain = plain?;
            let (mut rest, mut ordinal) = (&*plain, 0);
            while let Some(entry) = next(&mut rest, &mut ordinal) {
                if entry.ordinal >= first
                    && let ControlFlow::Break(outcome) = take(entry)?
                {
                    return Ok(Some(outcome));
                }
            }
        }
        Ok(None)
    }

    /// As [`Self::for_each`], for all entries.
    pub fn for_all(
        &self,
        overflow: &Overflow,
        mut take: impl FnMut(Entry<'_>),
    ) -> anyhow::Result<()> {
        let take = |entry: Entry<'_>| {
            take(entry);
            Ok(ControlFlow::<()>::Continue(()))
        };
        self.for_each(overflow, 0, take).map(drop)
    }
}

impl Chunk {
    fn decompress(&self, overflow: &Overflow) -> io::Result<Vec<u8>> {
        match &self.place {
            Place::Memory(bytes) => zstd::bulk::decompress(bytes, self.plain_bytes),
            &Place::Overflow { start, length, crc } => {
                let bytes = overflow.read(start, length)?;
                if crc32fast::hash(&bytes) != crc {
                    let cause = "points that were buffered on the queue's disk are damaged; check \
                        that disk";
                    return Err(io::Error::other(cause));
                }
                zstd::bulk::decompress(&bytes, self.plain_bytes)
            }
        }
    }
}

#[inline]
fn next<'a>(rest: &mut &'a [u8], ordinal: &mut usize) -> Option<Entry<'a>> {
    *ordinal += wire::take_varint(rest)? as usize;
    let offset = wire::take_varint(rest)?;
    let micros = i64::from_le_bytes(wire::take_array(rest)?);
    let [flags] = wire::take_array(rest)?;
    Some(Entry {
        ordinal: *ordinal,
        offset,
        micros,
        is_undated: flags & IS_UNDATED != 0,
        record_key: match flags & HAS_KEY {
            0 => None,
            _ => Some(wire::take_bytes(rest)?),
        },
        point: wire::take_bytes(rest)?,
    })
}
