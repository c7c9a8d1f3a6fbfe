//! Naming one partition of one topic.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use rdkafka::TopicPartitionList;
use rdkafka::topic_partition_list::TopicPartitionListElem;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Partition {
    pub topic: String,
    pub number: i32,
}

pub type Offsets = BTreeMap<Partition, i64>;

impl Partition {
    pub fn new(topic: &str, number: i32) -> Self {
        let topic = topic.to_owned();
        Self { topic, number }
    }

    pub(crate) fn of(element: &TopicPartitionListElem<'_>) -> Self {
        Self::new(element.topic(), element.partition())
    }
}

impl Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, partition {}", self.topic, self.number)
    }
}

pub fn list_of<'a>(partitions: impl IntoIterator<Item = &'a Partition>) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    for partition in partitions {
        list.add_partition(&partition.topic, partition.number);
    }
    list
}
