//! Message formats 0 and 1, from before Kafka 0.11, which an old Sarama sends by default.

use super::reader::Reader;
use super::{Error, Headers, Record, codec};

/// Returns the size after decompression.
pub fn for_each(
    set: &[u8],
    limit: usize,
    visit: &mut impl FnMut(Record<'_>),
) -> Result<usize, Error> {
    let mut reader = Reader::new(set);
    let mut room = limit;
    while !reader.rest.is_empty() {
        let before = reader.rest.len();
        let (codec, record) = message(&mut reader)?;
        if codec == codec::NONE {
            let size = before - reader.rest.len();
            room = room.checked_sub(size).ok_or(Error::TooLarge)?;
            visit(record);
            continue;
        }
        // A compressed message's value is a set of plain ones.
        let plain = codec::expand(codec, record.value.unwrap_or_default(), room)?;
        room -= plain.len();
        let mut inner = Reader::new(&plain);
        loop {
            match message(&mut inner)? {
                (codec::NONE, record) => visit(record),
                _ => return Err(Error::Malformed("a message is compressed twice")),
            }
            if inner.rest.is_empty() {
                break;
            }
        }
    }
    Ok(limit - room)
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
