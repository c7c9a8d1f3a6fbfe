//! Which topic a source is reading. One that is deleted and made again is another, whose offsets
//! start anew.

use std::time::Duration;

use rdkafka::consumer::Consumer as _;
use sdp_formats::provenance::TopicId;
use sdp_kafka_client::consumer::{self, Consumer};
use sdp_kafka_client::describe::describe;

use crate::config::SourceConfig;

const PATIENCE: Duration = Duration::from_secs(3);

pub(super) struct Identity<'a> {
    /// Of its own, as on the reading one a question waits behind each fetch.
    pub client: Consumer,
    topic: &'a str,
    /// Empty if the brokers do not say.
    pub cluster: String,
    pub id: TopicId,
}

impl<'a> Identity<'a> {
    pub fn find(config: &'a SourceConfig) -> Result<Self, String> {
        let client = consumer::create(&config.consumer, &[])?;
        consumer::partitions(&client, &config.topic, PATIENCE)?;
        let cluster = client
            .client()
            .fetch_cluster_id(PATIENCE)
            .unwrap_or_default();
        let mut identity = Self {
            client,
            topic: &config.topic,
            cluster,
            id: TopicId::UNKNOWN,
        };
        identity.id = identity.ask()?;
        Ok(identity)
    }

    /// Whether all that was fetched by now is of the topic that it knows.
    pub fn is_unchanged(&self) -> Result<bool, String> {
        Ok(self.id == TopicId::UNKNOWN || self.ask()? == self.id)
    }

    fn ask(&self) -> Result<TopicId, String> {
        let Some(description) = describe(&self.client, self.topic, PATIENCE) else {
            consumer::partitions(&self.client, self.topic, PATIENCE)?;
            return Err(format!(
                "the brokers do not describe the topic {}",
                self.topic
            ));
        };
        Ok(description.id.map_or(TopicId::UNKNOWN, |[high, low]| {
            let hash = openssl::sha::sha256(format!("{} {high} {low}", self.cluster).as_bytes());
            TopicId(std::array::from_fn(|at| hash[at]))
        }))
    }
}
