//! Reaching a source's topic, and making sure that it is not our own output.

use std::time::Duration;

use rdkafka::consumer::Consumer as _;

use crate::config::SourceConfig;
use crate::kafka_client::consumer::{self, Consumer};

/// The consumer has not joined its group yet.
pub fn connect(config: &SourceConfig, patience: Duration) -> Result<Consumer, String> {
    let consumer = consumer::create(&config.consumer, &[])?;
    consumer::partitions(&consumer, &config.topic, patience)?;
    refuse_own_output(config, &consumer, patience)?;
    Ok(consumer)
}

/// The configuration cannot tell that two addresses lead to one cluster.
fn refuse_own_output(
    config: &SourceConfig,
    ours: &Consumer,
    patience: Duration,
) -> Result<(), String> {
    let cluster = |client: &Consumer| client.client().fetch_cluster_id(patience);
    for (publisher, settings) in &config.namesakes {
        let topic = &config.topic;
        match (cluster(ours), cluster(&consumer::create(settings, &[])?)) {
            (Some(ours), Some(theirs)) if ours != theirs => {}
            (Some(_), Some(_)) => {
                return Err(format!(
                    "refused, as it would read its own output: publisher {publisher} writes to \
                     {topic} on the same cluster; give that publisher another topic"
                ));
            }
            _ => {
                return Err(format!(
                    "waiting for the brokers of publisher {publisher}, to be sure that its topic \
                     {topic} is on another cluster"
                ));
            }
        }
    }
    Ok(())
}
