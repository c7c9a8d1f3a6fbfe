//! Where a point was before it came here. It stays with the record, in the queue and in a dead letter.

use std::fmt::Write;

use sdp_storage::{Stream, wire};

/// The header, or property, that gives the offsets of a message's points.
pub const SOURCE_HEADER: &str = "sdp-source";

const HAS_SENT: u8 = 1;
const HAS_READ: u8 = 2;
const HAS_INDEX: u8 = 4;
const HAS_UPSTREAM: u8 = 8;
const HAS_FRAME: u8 = 16;

/// Tells a topic from any other of its name: a hash of its id and its cluster's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct TopicId(pub [u8; 16]);

impl TopicId {
    /// The broker did not say.
    pub const UNKNOWN: Self = Self([0; 16]);
}

/// A checksum of a source's name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SourceId(u32);

impl SourceId {
    pub fn of(name: &str) -> Self {
        Self(crc32fast::hash(name.as_bytes()))
    }
}

impl std::fmt::Display for SourceId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:08x}", self.0)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Provenance<'a> {
    /// The `Timestamp` of the envelope that it came in, in milliseconds since 1970.
    pub sent_ms: Option<u64>,
    pub read: Option<Read<'a>>,
}

/// Where a source read a point.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Read<'a> {
    pub source: SourceId,
    pub topic: &'a str,
    pub topic_id: TopicId,
    pub partition: u32,
    pub offset: u64,
    /// Its place in the message, if that was a batch.
    pub index: Option<u32>,
    /// Its stream and number, if another forwarder wrote the message.
    pub upstream: Option<(Stream, u64)>,
    /// Confluent's schema id, if that was taken off its front.
    pub frame: Option<[u8; 4]>,
}

impl<'a> Provenance<'a> {
    #[inline]
    pub fn put(&self, out: &mut Vec<u8>) {
        let flags_at = out.len();
        out.push(self.sent_ms.map_or(0, |_| HAS_SENT));
        if let Some(sent_ms) = self.sent_ms {
            wire::put_varint(out, sent_ms);
        }
        let Some(read) = &self.read else { return };
        out[flags_at] |= HAS_READ
            | read.index.map_or(0, |_| HAS_INDEX)
            | read.upstream.map_or(0, |_| HAS_UPSTREAM)
            | read.frame.map_or(0, |_| HAS_FRAME);
        out.extend_from_slice(&read.source.0.to_le_bytes());
        wire::put_bytes(out, read.topic.as_bytes());
        out.extend_from_slice(&read.topic_id.0);
        wire::put_varint(out, read.partition.into());
        wire::put_varint(out, read.offset);
        if let Some(index) = read.index {
            wire::put_varint(out, index.into());
        }
        if let Some((stream, number)) = read.upstream {
            out.extend_from_slice(&stream.run.to_le_bytes());
            out.push(stream.lane);
            wire::put_varint(out, number);
        }
        out.extend(read.frame.into_iter().flatten());
    }

    /// No bytes are no provenance.
    #[inline]
    pub fn parse(mut bytes: &'a [u8]) -> Option<Self> {
        let bytes = &mut bytes;
        let [flags] = wire::take_array(bytes)?;
        let (has, mut own) = (|flag: u8| flags & flag != 0, Self::default());
        if has(HAS_SENT) {
            own.sent_ms = Some(wire::take_varint(bytes)?);
        }
        if !has(HAS_READ) {
            return Some(own);
        }
        let read = own.read.insert(Read {
            source: SourceId(u32::from_le_bytes(wire::take_array(bytes)?)),
            topic: str::from_utf8(wire::take_bytes(bytes)?).ok()?,
            topic_id: TopicId(wire::take_array(bytes)?),
            partition: wire::take_varint(bytes)?.try_into().ok()?,
            offset: wire::take_varint(bytes)?,
            ..Read::default()
        });
        if has(HAS_INDEX) {
            read.index = Some(wire::take_varint(bytes)?.try_into().ok()?);
        }
        if has(HAS_UPSTREAM) {
            let run = u64::from_le_bytes(wire::take_array(bytes)?);
            let [lane] = wire::take_array(bytes)?;
            read.upstream = Some((Stream { run, lane }, wire::take_varint(bytes)?));
        }
        if has(HAS_FRAME) {
            read.frame = Some(wire::take_array(bytes)?);
        }
        Some(own)
    }
}

/// The value of [`SOURCE_HEADER`] for a message's points, in their order, such as
/// `sdp:0:10-19,25;sdp:1:3#0-99;+2`. `None` if no source read any.
pub fn source_header<'a>(reads: impl Iterator<Item = Option<Read<'a>>>) -> Option<String> {
    let (mut reads, mut text) = (reads.peekable(), String::new());
    let (mut partition, mut has_any) = (None, false);
    // Writing to a string cannot fail.
    while let Some(next) = reads.next() {
        let separator = if text.is_empty() { "" } else { ";" };
        let Some(first) = next else {
            let others = 1 + std::iter::from_fn(|| reads.next_if(Option::is_none)).count();
            _ = write!(text, "{separator}+{others}");
            partition = None;
            continue;
        };
        has_any = true;
        let own = Some((first.topic, first.partition));
        _ = match std::mem::replace(&mut partition, own) == own {
            true => write!(text, ",{}", first.offset),
            false => write!(
                text,
                "{separator}{}:{}:{}",
                first.topic, first.partition, first.offset
            ),
        };
        let mut last = first;
        while let Some(Some(next)) = reads.next_if(|it| it.is_some_and(|it| it.follows(&last))) {
            last = next;
        }
        _ = match first.index.zip(last.index) {
            Some((from, to)) if from < to => write!(text, "#{from}-{to}"),
            Some((index, _)) => write!(text, "#{index}"),
            None if first.offset < last.offset => write!(text, "-{}", last.offset),
            None => Ok(()),
        };
    }
    has_any.then_some(text)
}

impl Read<'_> {
    fn follows(&self, last: &Self) -> bool {
        (self.topic, self.partition) == (last.topic, last.partition)
            && match (last.index, self.index) {
                (None, None) => self.offset.checked_sub(1) == Some(last.offset),
                (Some(before), Some(index)) => {
                    self.offset == last.offset && index.checked_sub(1) == Some(before)
                }
                _ => false,
            }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(partition: u32, offset: u64, index: Option<u32>) -> Option<Read<'static>> {
        Some(Read {
            topic: "sdp",
            partition,
            offset,
            index,
            ..Read::default()
        })
    }

    #[test]
    fn the_header_names_each_point_and_no_offset_in_a_gap() {
        let singles = [10, 11, 12, 14].map(|offset| read(0, offset, None));
        let batch = [0, 1, 3].map(|index| read(1, 15, Some(index)));
        let all = (singles.into_iter().chain(batch)).chain([None, None, read(1, 16, None)]);
        assert_eq!(
            source_header(all).unwrap(),
            "sdp:0:10-12,14;sdp:1:15#0-1,15#3;+2;sdp:1:16"
        );
        assert_eq!(source_header([None].into_iter()), None);
    }

    #[test]
    fn every_part_comes_back_and_a_cut_one_is_none() {
        let whole = Provenance {
            sent_ms: Some(7),
            read: Some(Read {
                source: SourceId::of("a"),
                topic_id: TopicId([9; 16]),
                upstream: Some((Stream { run: 5, lane: 2 }, 300)),
                frame: Some([0, 0, 1, 2]),
                ..read(3, u64::MAX, Some(4)).unwrap()
            }),
        };
        let mut bytes = Vec::new();
        whole.put(&mut bytes);
        assert_eq!(Provenance::parse(&bytes), Some(whole));
        assert!((0..bytes.len()).all(|end| Provenance::parse(&bytes[..end]).is_none()));
    }
}
