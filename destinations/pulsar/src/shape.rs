//! Whether a topic exists, and how it is partitioned.

use std::fmt;

use pulsar::proto::ServerError;

use super::failure::Failure;
use super::newer_fields::partition_metadata_frame;
use super::socket::{Socket, Step};

/// A producer must use the names that go with it. Some brokers take the others too, and create
/// topics under them that no subscriber reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Plain,
    Partitioned(u32),
}

/// What a question about a topic may do to one that is missing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IfMissing {
    Leave,
    /// Only for a point. A partitioned topic is created by the question, and a plain one by its
    /// first producer, each if the namespace allows it.
    Create,
}

impl Shape {
    /// `None` if the topic is missing. A broker that [cannot tell](Socket::tells_missing_topics)
    /// calls such a topic plain.
    pub async fn ask(
        socket: &mut Socket,
        topic: &str,
        if_missing: IfMissing,
    ) -> Result<Option<Self>, Failure> {
        let frame = partition_metadata_frame(topic, if_missing == IfMissing::Create);
        socket.writer.add_encoded(&frame);
        let what = "the request for the partitions of";
        let answer = socket.answer(Step { what, topic }).await?;
        let unsaid = || (socket.address).blame("it did not say how the topic is partitioned");
        let metadata = answer.partition_metadata_response.ok_or_else(unsaid)?;
        match (metadata.error, metadata.partitions) {
            (None, Some(0)) => Ok(Some(Self::Plain)),
            (None, Some(count)) => Ok(Some(Self::Partitioned(count))),
            // With a message, it is the tenant or the namespace that is missing.
            _ if metadata.error() == ServerError::TopicNotFound
                && metadata.message().is_empty() =>
            {
                Ok(None)
            }
            _ => Err(socket.refusal(topic, metadata.error(), metadata.message())),
        }
    }

    pub fn partitions(self) -> u32 {
        match self {
            Self::Plain => 1,
            Self::Partitioned(count) => count,
        }
    }

    /// What a producer for that partition is opened on.
    pub fn name_of(self, topic: &str, partition: u32) -> String {
        match self {
            Self::Plain => topic.into(),
            Self::Partitioned(_) => format!("{topic}-partition-{partition}"),
        }
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Plain => f.write_str("no partitions"),
            Self::Partitioned(1) => f.write_str("1 partition"),
            Self::Partitioned(count) => write!(f, "{count} partitions"),
        }
    }
}
