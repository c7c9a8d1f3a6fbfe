//! Whether Kafka would take a message, asked without sending one.

use std::time::Duration;

use sdp_kafka_client::describe::describe;
use sdp_kafka_client::{KafkaSettings, consumer};

const PATIENCE: Duration = Duration::from_secs(5);
const MAX_PARTITIONS_LISTED: usize = 10;

/// Returns what the broker could not tell, as warnings.
pub(super) async fn would_accept(
    settings: &KafkaSettings,
    topic: &str,
) -> Result<Vec<String>, String> {
    let (settings, name) = (settings.clone(), topic.to_owned());
    let asking = tokio::task::spawn_blocking(move || {
        let client = consumer::create(&settings, &[]).ok()?;
        describe(&client, &name, PATIENCE)
    });
    let Some(description) = asking.await.ok().flatten() else {
        let unknown = "the broker did not say whether this user may write to the topic, or \
                       whether each partition has a leader";
        return Ok(vec![unknown.into()]);
    };
    if description.may_write == Some(false) {
        return Err(format!(
            "this user may not write to the topic; give it an ACL for Write on `{topic}`"
        ));
    }
    if !description.leaderless.is_empty() {
        return Err(format!(
            "there is no leader for partition {}, so its points would wait; start the brokers that \
             hold its replicas",
            listed(&description.leaderless)
        ));
    }
    let mut warnings = Vec::new();
    if description.may_write.is_none() {
        warnings.push("the broker does not say whether this user may write to the topic".into());
    }
    if !description.short_of_replicas.is_empty() {
        warnings.push(format!(
            "partition {} has a replica out of sync; if fewer than min.insync.replicas are in \
             sync, its points will wait, so check the brokers",
            listed(&description.short_of_replicas)
        ));
    }
    Ok(warnings)
}

fn listed(partitions: &[i32]) -> String {
    let first = partitions.iter().take(MAX_PARTITIONS_LISTED);
    first.map(i32::to_string).collect::<Vec<_>>().join(", ")
}
