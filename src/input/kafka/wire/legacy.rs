//! Message formats 0 and 1, from before Kafka 0.11, which an old Sarama sends by default.

use std::borrow::Cow;

use super::error::Error;
use super::reader::Reader;
use super::{Headers, Record, codec};

/// Where a message keeps its attributes: after its checksum and its magic byte.
const ATTRIBUTES_OFFSET: usize = 5;

pub fn is_compressed(set: &[u8]) -> bool {
    let mut reader = Reader::new(set);
    std::iter::from_fn(|| reader.i64().and_then(|_| reader.bytes()).ok()?)
        .filter_map(|message| message.get(ATTRIBUTES_OFFSET))
        .any(|&attributes| codec::of(attributes) != codec::NONE)
}

/// Replaces each compressed message by its value, which is a set of plain ones.
pub fn expand(set: &[u8], limit: usize) -> Result<Cow<'_, [u8]>, Error> {
    if !is_compressed(set) {
        return codec::expand(codec::NONE, set, limit);
    }
    let (mut reader, mut all) = (Reader::new(set), Vec::new());
    while !reader.rest.is_empty() {
        let before = reader.rest;
        let (codec, record) = message(&mut reader)?;
        let packed = match codec {
            codec::NONE => &before[..before.len() - reader.rest.len()],
            _ => record.value.unwrap_or_default(),
        };
        let plain = codec::expand(codec, packed, limit - all.len())?;
        if plain.is_empty() {
            return Err(Error::Malformed("a compressed message holds no messages"));
        }
        match all.is_empty() {
            true => all = plain.into_owned(),
            false => all.extend_from_slice(&plain),
        }
    }
    Ok(Cow::Owned(all))
}

/// `set` is expanded already.
pub fn for_each(set: &[u8], visit: &mut impl FnMut(Record<'_>)) -> Result<(), Error> {
    let mut reader = Reader::new(set);
    while !reader.rest.is_empty() {
        match message(&mut reader)? {
            (codec::NONE, record) => visit(record),
            _ => return Err(Error::Malformed("a message is compressed twice")),
        }
    }
    Ok(())
}

fn message<'a>(set: &mut Reader<'a>) -> Result<(u8, Record<'a>), Error> {
    let _offset = set.i64()?;
    let mut reader = Reader::new(set.bytes()?.unwrap_or_default());
    if u32::from_be_bytes(reader.array()?) != crc32fast::hash(reader.rest) {
        return Err(Error::Checksum);
    }
    let [magic, attributes] = reader.array()?;
    let timestamp_ms = match magic {
        0 => None,
        1 => Some(reader.i64()?).filter(|&ms| ms >= 0),
        _ => return Err(Error::Malformed("message formats are mixed")),
    };
    let record = Record {
        key: reader.bytes()?,
        value: reader.bytes()?,
        timestamp_ms,
        headers: Headers::default(),
    };
    reader.finish()?;
    Ok((codec::of(attributes), record))
}
