//! A source's consumer group, as an operator sees and changes it.

use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};
use sdp_harness::{Kafka, PATIENCE, wait_until};

/// The group that is named as its topic.
pub struct Group {
    client: BaseConsumer,
    topic: String,
    partitions: i32,
}

impl Group {
    pub fn of(kafka: &Kafka, topic: &str, partitions: i32) -> Self {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", kafka.address().to_string());
        config.set("group.id", topic);
        config.set("enable.auto.commit", "false");
        Self {
            client: config.create().unwrap(),
            topic: topic.into(),
            partitions,
        }
    }

    fn all_at(&self, offset: Offset) -> TopicPartitionList {
        let mut list = TopicPartitionList::new();
        list.add_partition_range(&self.topic, 0, self.partitions - 1);
        list.set_all_offsets(offset).unwrap();
        list
    }

    /// The sum of its offsets.
    pub fn committed(&self) -> i64 {
        let found = (self.client).committed_offsets(self.all_at(Offset::Invalid), PATIENCE);
        let offsets = found.unwrap().to_topic_map().into_values();
        offsets.map(|it| it.to_raw().unwrap().max(0)).sum()
    }

    /// Fails if it goes past `offsets`, then or in the time of two more commits.
    #[track_caller]
    pub fn assert_stops_at(&self, offsets: i64) {
        wait_until("the commit", || self.committed() >= offsets);
        std::thread::sleep(std::time::Duration::from_millis(2500));
        assert_eq!(self.committed(), offsets);
    }

    /// It waits until the last member has left or timed out.
    pub fn reset_to(&self, offset: i64) {
        let list = self.all_at(Offset::Offset(offset));
        wait_until("the reset", || {
            self.client.commit(&list, CommitMode::Sync).is_ok()
        });
    }
}
