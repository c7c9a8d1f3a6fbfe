//! What tells a row from every other: its stream, and its number in that.

use std::fmt;

use sdp_formats::message::Line;
use sdp_formats::provenance::{Read, TopicId};
use sdp_formats::resends::checksum;
use sdp_storage::Stream;

/// The number of a source's row is its offset times this, plus its place in the record.
pub const PLACES: u64 = 1_000_000;
/// Offsets below this keep a number within a long.
pub const OFFSETS: u64 = 1_000_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum StreamId {
    /// Our queue's. It also serves for a source's points if their topic has no id.
    Own(Stream),
    /// That of the forwarder which wrote the records, since its resends have other offsets.
    Upstream(Stream),
    Partition {
        topic: TopicId,
        partition: u32,
        /// The parts of an offset and of a place that are too large for the number.
        excess: (u64, u64),
    },
}

/// A row's id within its stream. A flush holds one for each row, so it has no padding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(C, packed(4))]
pub struct Key {
    pub number: u64,
    /// Zero, except in an upstream's stream, where a processor may have made several records of one.
    pub checksum: u32,
}

impl StreamId {
    /// `own` is the point's stream in our queue.
    #[inline]
    pub fn of(line: &Line<'_>, own: Stream) -> (Self, Key) {
        let key = |number, checksum| Key { number, checksum };
        let Some(read) = &line.provenance.read else {
            return (Self::Own(own), key(line.number, 0));
        };
        match read.upstream {
            Some((stream, number)) if number < i64::MAX.cast_unsigned() => {
                let checksum = checksum(Some(read.topic.as_bytes()), line.point);
                (Self::Upstream(stream), key(number, checksum.get()))
            }
            _ if read.topic_id == TopicId::UNKNOWN => (Self::Own(own), key(line.number, 0)),
            _ => {
                let place = u64::from(read.index.unwrap_or(0));
                let stream = Self::Partition {
                    topic: read.topic_id,
                    partition: read.partition,
                    excess: (read.offset / OFFSETS, place / PLACES),
                };
                let number = read.offset % OFFSETS * PLACES + place % PLACES;
                (stream, key(number, 0))
            }
        }
    }

    /// Whether other forwarders may be writing the same rows.
    pub fn is_shared(self) -> bool {
        !matches!(self, Self::Own(_))
    }
}

/// As `_sdp_stream` has it.
impl fmt::Display for StreamId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Own(stream) | Self::Upstream(stream) => stream.fmt(f),
            Self::Partition {
                topic,
                partition,
                excess,
            } => {
                write!(f, "{:032x}-{partition}", u128::from_be_bytes(topic.0))?;
                match excess {
                    (0, 0) => Ok(()),
                    (offsets, places) => write!(f, "-{offsets}-{places}"),
                }
            }
        }
    }
}

/// Gives `read` what a row's id says of its record, so that the row gets that id again.
pub fn restore(read: &mut Read<'_>, stream: &str, number: u64) {
    let mut parts = stream.split('-');
    let topic = parts.next().filter(|it| it.len() == 32);
    if let Some(topic) = topic.and_then(|it| u128::from_str_radix(it, 16).ok()) {
        let excess: u64 = parts.nth(2).and_then(|it| it.parse().ok()).unwrap_or(0);
        let place = excess
            .saturating_mul(PLACES)
            .saturating_add(number % PLACES);
        read.topic_id = TopicId(topic.to_be_bytes());
        read.index = place.try_into().ok().filter(|&it| it > 0);
    }
}

/// Stands for a text in a file's name.
pub fn digest(text: &str) -> u64 {
    let hash = openssl::sha::sha256(text.as_bytes());
    u64::from_be_bytes(std::array::from_fn(|at| hash[at]))
}
