//! One partition's records, walked in place.

use std::borrow::Cow;

use sdp_formats::point::Sequence;

use super::error::Error;
use super::reader::Reader;
use super::record::{Headers, Record, header};
use super::{codec, legacy};

/// Where every message format keeps its version.
const MAGIC_OFFSET: usize = 16;
const TRANSACTIONAL_OR_CONTROL: u8 = 0x30;

pub struct Batch<'a> {
    pub sequence: Option<Sequence>,
    format: Format,
    data: &'a [u8],
}

/// A batch after decompression.
pub struct Plain<'a> {
    format: Format,
    data: Cow<'a, [u8]>,
}

#[derive(Clone, Copy)]
enum Format {
    Legacy,
    Current {
        codec: u8,
        first_timestamp_ms: i64,
        count: i32,
    },
}

impl<'a> Batch<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Error> {
        match bytes.get(MAGIC_OFFSET) {
            Some(0 | 1) => Ok(Self {
                sequence: None,
                format: Format::Legacy,
                data: bytes,
            }),
            Some(2) => Self::parse_current(bytes),
            _ => Err(Error::Malformed("the records are in no known format")),
        }
    }

    fn parse_current(bytes: &'a [u8]) -> Result<Self, Error> {
        let mut reader = Reader::new(bytes);
        let _first_offset = reader.i64()?;
        if usize::try_from(reader.i32()?) != Ok(reader.rest.len()) {
            return Err(Error::Malformed("a partition must hold exactly one batch"));
        }
        let (_leader_epoch, _magic) = (reader.i32()?, reader.u8()?);
        if u32::from_be_bytes(reader.array()?) != crc32c::crc32c(reader.rest) {
            return Err(Error::Checksum);
        }
        let [_, attributes] = reader.array()?;
        if attributes & TRANSACTIONAL_OR_CONTROL != 0 {
            return Err(Error::Malformed(
                "transactions are not supported; turn them off in the producer",
            ));
        }
        let _last_offset_delta = reader.i32()?;
        let (first_timestamp_ms, _max_timestamp_ms) = (reader.i64()?, reader.i64()?);
        let (producer_id, epoch, first) = (reader.i64()?, reader.i16()?, reader.i32()?);
        let count = reader.i32()?;
        if count < 1 {
            return Err(Error::Malformed("a batch has no records"));
        }
        Ok(Self {
            sequence: (producer_id >= 0 && first >= 0).then_some(Sequence {
                producer_id,
                epoch,
                first,
                count,
            }),
            format: Format::Current {
                codec: codec::of(attributes),
                first_timestamp_ms,
                count,
            },
            data: reader.rest,
        })
    }

    /// `None` if the records can be read where they are.
    pub fn compressed_bytes(&self) -> Option<usize> {
        let is_compressed = match self.format {
            Format::Legacy => legacy::is_compressed(self.data),
            Format::Current { codec, .. } => codec != codec::NONE,
        };
        is_compressed.then_some(self.data.len())
    }

    /// Decompresses the records, to at most `limit` bytes.
    pub fn expand(&self, limit: usize) -> Result<Plain<'a>, Error> {
        let data = match self.format {
            Format::Legacy => legacy::expand(self.data, limit)?,
            Format::Current { codec, .. } => codec::expand(codec, self.data, limit)?,
        };
        let format = self.format;
        Ok(Plain { format, data })
    }
}

impl Plain<'_> {
    pub fn bytes(&self) -> usize {
        self.data.len()
    }

    /// The memory that it takes beside the request's own.
    pub fn own_bytes(&self) -> usize {
        match &self.data {
            Cow::Borrowed(_) => 0,
            Cow::Owned(data) => data.len(),
        }
    }

    /// After an error, the records already visited must be discarded.
    pub fn for_each(&self, mut visit: impl FnMut(Record<'_>)) -> Result<(), Error> {
        let Format::Current {
            first_timestamp_ms,
            count,
            ..
        } = self.format
        else {
            return legacy::for_each(&self.data, &mut visit);
        };
        let mut reader = Reader::new(&self.data);
        for _ in 0..count {
            let bytes = reader.varint_bytes()?.unwrap_or_default();
            visit(record(bytes, first_timestamp_ms)?);
        }
        reader.finish()
    }
}

#[inline(always)]
fn record(bytes: &[u8], first_timestamp_ms: i64) -> Result<Record<'_>, Error> {
    let mut reader = Reader::new(bytes);
    let _attributes = reader.u8()?;
    let timestamp_ms = first_timestamp_ms.wrapping_add(reader.varint()?);
    let _offset_delta = reader.varint()?;
    let (key, value) = (reader.varint_bytes()?, reader.varint_bytes()?);
    let header_count = reader.varint()?;
    let headers = Headers(reader.rest);
    for _ in 0..header_count {
        header(&mut reader)?;
    }
    reader.finish()?;
    Ok(Record {
        key,
        value,
        timestamp_ms: (timestamp_ms >= 0).then_some(timestamp_ms),
        headers,
    })
}
