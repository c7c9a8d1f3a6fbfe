//! What tells a point from every other, and so which points can share a file.

use sdp_formats::hash::fnv1a_64;
use sdp_formats::provenance::{Read, TopicId};
use sdp_storage::Stream;

/// A ledger covers this many offsets or numbers, as a power of two, so that none grows for ever.
const BLOCK_BITS: u32 = 20;

/// The names of a flush's topics.
#[derive(Default)]
pub struct Topics(Vec<String>);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Series {
    /// Points that no source read. Their keys are their numbers in our stream.
    Own(Stream),
    Read(ReadSeries),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ReadSeries {
    counter: Counter,
    topic: usize,
    block: u64,
    pub partition: u32,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Counter {
    Offsets(TopicId),
    /// Those that another forwarder gave, which its resends have too. Or, for want of the topic's
    /// id, our own.
    Numbers(Stream),
}

impl Series {
    /// Also returns the point's key. `own` is its place in our queue.
    #[inline]
    pub fn of(read: Option<&Read<'_>>, own: (Stream, u64), topics: &mut Topics) -> (Self, u64) {
        let Some(read) = read else {
            return (Self::Own(own.0), own.1);
        };
        let (counter, count, index) = match read.upstream {
            Some((stream, number)) => (Counter::Numbers(stream), number, 0),
            None if read.topic_id == TopicId::UNKNOWN => (Counter::Numbers(own.0), own.1, 0),
            None => (
                Counter::Offsets(read.topic_id),
                read.offset,
                read.index.unwrap_or(0),
            ),
        };
        let topic = topics
            .0
            .iter()
            .position(|it| it == read.topic)
            .unwrap_or_else(|| {
                topics.0.push(read.topic.to_owned());
                topics.0.len() - 1
            });
        let series = ReadSeries {
            counter,
            topic,
            block: count >> BLOCK_BITS,
            partition: read.partition,
        };
        (
            Self::Read(series),
            (count % (1 << BLOCK_BITS)) << 32 | u64::from(index),
        )
    }
}

impl ReadSeries {
    pub fn topic<'a>(&self, topics: &'a Topics) -> &'a str {
        &topics.0[self.topic]
    }

    pub fn ledger_name(&self, topics: &Topics) -> String {
        let block = self.block;
        match self.counter {
            Counter::Offsets(id) => format!(
                "offsets/{:032x}-{}-{block}",
                u128::from_be_bytes(id.0),
                self.partition
            ),
            Counter::Numbers(stream) => format!(
                "numbers/{:016x}-{stream}-{block}",
                fnv1a_64(self.topic(topics).as_bytes())
            ),
        }
    }
}
