//! The metadata of a source's commits, which tells them from an operator's.
//!
//! Kafka keeps it with the offset and replaces both at once. So no crash can come between the two,
//! and a reset removes it even if the offset stays the same.

use sdp_formats::provenance::{ReadingId, TopicId};
use sdp_kafka_client::offsets::Commit;
use sdp_kafka_client::partition::Partition;

const PREFIX: &str = "sdp-forwarder";

/// What a commit is for. A tool may copy offsets to elsewhere together with their metadata.
#[derive(Clone, Copy)]
pub(super) struct Subject {
    /// A checksum of the cluster, the group, the topic's name and the partition.
    place: u32,
    /// The start of the topic's id, or 0 if it has none.
    topic: u64,
}

/// Whose commit the group's offset is.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Author {
    Reading(ReadingId),
    /// A source made it for a topic of this name that has been deleted since.
    EarlierTopic,
    /// An operator, another program or an earlier version.
    Other,
}

impl Subject {
    pub fn new(cluster: &str, group: &str, partition: &Partition, topic_id: TopicId) -> Self {
        Self {
            place: crc32fast::hash(format!("{cluster}\n{group}\n{partition}").as_bytes()),
            topic: u64::from_be_bytes(std::array::from_fn(|at| topic_id.0[at])),
        }
    }

    pub fn commit(self, reading: ReadingId, offset: i64) -> Commit {
        let Self { place, topic } = self;
        let metadata = format!("{PREFIX}:{offset}:{place:x}:{topic:x}:{:x}", reading.0);
        Commit { offset, metadata }
    }

    pub fn author_of(self, commit: &Commit) -> Author {
        let start = format!("{PREFIX}:{}:{:x}:", commit.offset, self.place);
        let parse = || {
            let (topic, reading) = commit.metadata.strip_prefix(&start)?.split_once(':')?;
            let number = |text| u64::from_str_radix(text, 16).ok();
            number(topic).zip(number(reading))
        };
        match parse() {
            Some((topic, reading)) if topic == self.topic => Author::Reading(ReadingId(reading)),
            Some((topic, _)) if topic != 0 && self.topic != 0 => Author::EarlierTopic,
            _ => Author::Other,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn subject(group: &str, partition: i32, topic_id: u8) -> Subject {
        let partition = Partition::new("t", partition);
        Subject::new("c", group, &partition, TopicId([topic_id; 16]))
    }

    #[test]
    fn a_commit_names_its_reading_only_where_and_as_it_was_made() {
        let (own, reading) = (subject("g", 0, 1), ReadingId(u64::MAX));
        let commit = own.commit(reading, 10);
        assert_eq!(own.author_of(&commit), Author::Reading(reading));
        assert_eq!(subject("g", 0, 2).author_of(&commit), Author::EarlierTopic);
        for elsewhere in [subject("h", 0, 1), subject("g", 1, 1), subject("g", 0, 0)] {
            assert_eq!(elsewhere.author_of(&commit), Author::Other);
        }
        let moved = Commit {
            offset: 1,
            ..commit.clone()
        };
        let reset = Commit {
            metadata: String::new(),
            ..commit
        };
        assert_eq!(own.author_of(&moved), Author::Other);
        assert_eq!(own.author_of(&reset), Author::Other);
    }
}
