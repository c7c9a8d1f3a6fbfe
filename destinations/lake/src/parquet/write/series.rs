//! What tells a point from every other, and so which points can share a file.

use sdp_formats::hash::fnv1a_64;
use sdp_formats::message::Line;
use sdp_formats::provenance::TopicId;
use sdp_formats::resends::checksum;
use sdp_storage::Stream;

/// A ledger covers this many offsets or numbers, as a power of two, so that none grows for ever.
const BLOCK_BITS: u32 = 20;
/// A key's upper half is an offset or a number. Its lower half tells apart the points that share it.
const UPPER_HALF: u64 = u64::MAX << 32;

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
    /// The points of one offset are told apart by their places in its message.
    Offsets(TopicId),
    /// Those that another forwarder gave, which its resends have too. Or, for want of the topic's
    /// id, our own. A processor may have made several points of one, and a checksum tells those apart.
    Numbers(Stream),
}

impl Series {
    /// Also returns the point's key. `own` is its stream in our queue.
    #[inline]
    pub fn of(line: &Line<'_>, own: Stream, topics: &mut Topics) -> (Self, u64) {
        let Some(read) = &line.provenance.read else {
            return (Self::Own(own), line.number);
        };
        let (counter, count, lower_half) = match read.upstream {
            Some((stream, number)) => (
                Counter::Numbers(stream),
                number,
                checksum(None, line.point).get(),
            ),
            None if read.topic_id == TopicId::UNKNOWN => (Counter::Numbers(own), line.number, 0),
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
            (count % (1 << BLOCK_BITS)) << 32 | u64::from(lower_half),
        )
    }
}

impl ReadSeries {
    pub fn topic<'a>(&self, topics: &'a Topics) -> &'a str {
        &topics.0[self.topic]
    }

    /// A key without its checksum. In a claim or a footer, that stands for every point of the number.
    pub fn id_of(&self, key: u64) -> u64 {
        match self.counter {
            Counter::Offsets(_) => key,
            Counter::Numbers(_) => key & UPPER_HALF,
        }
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
