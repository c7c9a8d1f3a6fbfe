//! Where a point was before it came here. It stays with the record, in the queue and in a dead letter.

use std::fmt::{self, Display, Write};

use sdp_storage::{Stream, wire};

/// The header, or property, that gives the offsets of a message's points.
pub const SOURCE_HEADER: &str = "sdp-source";
/// The one that gives the ids which another forwarder gave them.
pub const UPSTREAM_HEADER: &str = "sdp-upstream";

const HAS_SENT: u8 = 1;
const HAS_READ: u8 = 2;
const HAS_INDEX: u8 = 4;
const HAS_UPSTREAM: u8 = 8;
const HAS_FRAME: u8 = 16;
const HAS_SENT_TO: u8 = 32;
const HAS_KEY: u8 = 64;

/// Each point of a batch stores the batch's key, so a longer one is not kept.
pub const MAX_KEY_BYTES: usize = 512;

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

/// One pass of a consumer group through a partition, which lasts until the group's offset is reset.
/// It is drawn at random.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ReadingId(pub u64);

impl ReadingId {
    /// It is stored last, so that clearing this flag is enough to take it away.
    const FLAG: u8 = 128;

    /// Takes the reading out of a stored [`Provenance`].
    pub(crate) fn forget(provenance: &mut [u8]) {
        if let [flags, ..] = provenance {
            *flags &= !Self::FLAG;
        }
    }
}

impl Display for SourceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:08x}", self.0)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Provenance<'a> {
    /// The `Timestamp` of the envelope that it came in, in milliseconds since 1970.
    pub sent_ms: Option<u64>,
    pub read: Option<Read<'a>>,
    /// The topic that its sender named, for a publisher that keeps topics apart.
    pub sent_to: Option<&'a str>,
    /// The key of the record that a source read it in, if it is no record itself.
    pub key: Option<&'a [u8]>,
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
    /// Only where the source itself has put the point, and so in the order of the partition.
    pub reading: Option<ReadingId>,
}

impl<'a> Provenance<'a> {
    #[inline]
    pub fn put(&self, out: &mut Vec<u8>) {
        let flags_at = out.len();
        out.push(self.sent_ms.map_or(0, |_| HAS_SENT));
        if let Some(sent_ms) = self.sent_ms {
            wire::put_varint(out, sent_ms);
        }
        if let Some(topic) = self.sent_to {
            out[flags_at] |= HAS_SENT_TO;
            wire::put_bytes(out, topic.as_bytes());
        }
        if let Some(key) = self.key.filter(|key| key.len() <= MAX_KEY_BYTES) {
            out[flags_at] |= HAS_KEY;
            wire::put_bytes(out, key);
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
        if let Some(reading) = read.reading {
            out[flags_at] |= ReadingId::FLAG;
            out.extend_from_slice(&reading.0.to_le_bytes());
        }
    }

    /// The topic that the point came on, if that is known.
    pub fn topic(&self) -> Option<&'a str> {
        self.read.map(|read| read.topic).or(self.sent_to)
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
        if has(HAS_SENT_TO) {
            own.sent_to = Some(str::from_utf8(wire::take_bytes(bytes)?).ok()?);
        }
        if has(HAS_KEY) {
            own.key = Some(wire::take_bytes(bytes)?).filter(|key| key.len() <= MAX_KEY_BYTES);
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
        if has(ReadingId::FLAG) {
            read.reading = Some(ReadingId(u64::from_le_bytes(wire::take_array(bytes)?)));
        }
        Some(own)
    }
}

/// The names and values of [`SOURCE_HEADER`] and [`UPSTREAM_HEADER`] for a message's points. Each
/// is left out if it would name no point.
pub fn source_headers<'a>(
    reads: impl Iterator<Item = Option<Read<'a>>> + Clone,
) -> impl Iterator<Item = (&'static str, String)> {
    let mut has_upstream = false;
    let source = list(reads.clone().map(|read| {
        let read = read?;
        has_upstream |= read.upstream.is_some();
        Some(Place {
            series: TopicPartition(read.topic, read.partition),
            number: read.offset,
            index: read.index,
        })
    }));
    let upstream_place = |read: Option<Read<'_>>| {
        let (series, number) = read?.upstream?;
        Some(Place {
            series,
            number,
            index: None,
        })
    };
    let upstream = has_upstream.then(|| list(reads.map(upstream_place)));
    [
        (SOURCE_HEADER, source),
        (UPSTREAM_HEADER, upstream.flatten()),
    ]
    .into_iter()
    .filter_map(|(name, value)| Some((name, value?)))
}

/// A point's offset in a partition, or its number in a stream.
#[derive(Clone, Copy)]
struct Place<Series> {
    series: Series,
    number: u64,
    index: Option<u32>,
}

#[derive(Clone, Copy, PartialEq)]
struct TopicPartition<'a>(&'a str, u32);

impl Display for TopicPartition<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.0, self.1)
    }
}

/// The places in their order, such as `sdp:0:10-19,25;sdp:1:3#0-99;+2`. `None` if no point has one.
fn list<Series: Copy + Display + PartialEq>(
    places: impl Iterator<Item = Option<Place<Series>>>,
) -> Option<String> {
    let (mut places, mut text) = (places.peekable(), String::new());
    let (mut series, mut has_any) = (None, false);
    // Writing to a string cannot fail.
    while let Some(next) = places.next() {
        let separator = if text.is_empty() { "" } else { ";" };
        let Some(first) = next else {
            let others = 1 + std::iter::from_fn(|| places.next_if(Option::is_none)).count();
            _ = write!(text, "{separator}+{others}");
            series = None;
            continue;
        };
        has_any = true;
        _ = match series.replace(first.series) == Some(first.series) {
            true => write!(text, ",{}", first.number),
            false => write!(text, "{separator}{}:{}", first.series, first.number),
        };
        let mut last = first;
        while let Some(Some(next)) = places.next_if(|it| it.is_some_and(|it| it.follows(&last))) {
            last = next;
        }
        _ = match first.index.zip(last.index) {
            Some((from, to)) if from < to => write!(text, "#{from}-{to}"),
            Some((index, _)) => write!(text, "#{index}"),
            None if first.number < last.number => write!(text, "-{}", last.number),
            None => Ok(()),
        };
    }
    has_any.then_some(text)
}

impl<Series: PartialEq> Place<Series> {
    fn follows(&self, last: &Self) -> bool {
        self.series == last.series
            && match (last.index, self.index) {
                (None, None) => self.number.checked_sub(1) == Some(last.number),
                (Some(before), Some(index)) => {
                    self.number == last.number && index.checked_sub(1) == Some(before)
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
        let source = "sdp:0:10-12,14;sdp:1:15#0-1,15#3;+2;sdp:1:16";
        assert_eq!(
            Vec::from_iter(source_headers(all)),
            [(SOURCE_HEADER, source.into())]
        );
        assert_eq!(source_headers([None].into_iter()).count(), 0);
    }

    #[test]
    fn another_forwarders_ids_are_listed_in_the_same_form() {
        let with_id = |(lane, number)| {
            let upstream = Some((Stream { run: 0xab, lane }, number));
            read(0, 0, None).map(|read| Read { upstream, ..read })
        };
        let ids = [(0, 7), (0, 8), (0, 3), (1, 4)].map(with_id);
        let all = ids.into_iter().chain([read(0, 1, None), None]);
        let upstream = "00000000000000ab-0:7-8,3;00000000000000ab-1:4;+2";
        assert_eq!(
            source_headers(all).last(),
            Some((UPSTREAM_HEADER, upstream.into()))
        );
    }

    #[test]
    fn every_part_comes_back_and_a_cut_one_is_none() {
        let whole = Provenance {
            sent_ms: Some(7),
            sent_to: Some("t"),
            key: Some(b"k"),
            read: Some(Read {
                source: SourceId::of("a"),
                topic_id: TopicId([9; 16]),
                upstream: Some((Stream { run: 5, lane: 2 }, 300)),
                frame: Some([0, 0, 1, 2]),
                reading: Some(ReadingId(6)),
                ..read(3, u64::MAX, Some(4)).unwrap()
            }),
        };
        let mut bytes = Vec::new();
        whole.put(&mut bytes);
        assert_eq!(Provenance::parse(&bytes), Some(whole));
        assert!((0..bytes.len()).all(|end| Provenance::parse(&bytes[..end]).is_none()));
    }

    #[test]
    fn a_key_too_long_to_be_written_is_not_read() {
        for (length, is_kept) in [(MAX_KEY_BYTES, true), (MAX_KEY_BYTES + 1, false)] {
            let mut bytes = vec![HAS_KEY];
            wire::put_bytes(&mut bytes, &vec![b'k'; length]);
            assert_eq!(Provenance::parse(&bytes).unwrap().key.is_some(), is_kept);
        }
    }
}
