//! Whether a member's connections still lead to its cluster.
//!
//! Leaving the group costs a rebalance, so it is done only once a new client has been seen to fare
//! better: it is answered where the old one is not, or the brokers' name leads it to another cluster.

use std::time::Duration;

use rdkafka::consumer::Consumer as _;
use sdp_kafka_client::consumer;
use sdp_kafka_client::settings::brokers;
use sdp_net::any_name_moves;
use tokio_util::task::AbortOnDropHandle;
use tracing::{info, warn};

use super::ending::End;
use crate::config::SourceConfig;

const PATIENCE: Duration = Duration::from_secs(3);
const LOOKUP_PERIOD: Duration = Duration::from_secs(5);

pub(super) struct Contact<'a> {
    config: &'a SourceConfig,
    /// It ends once the brokers' name leads to another cluster.
    following_name: AbortOnDropHandle<()>,
    silence: Option<Silence>,
}

struct Silence {
    cause: String,
    /// A second survey has failed. One alone may only have been slow.
    is_lasting: bool,
    is_new_client_answered: bool,
}

impl<'a> Contact<'a> {
    /// `cluster` is the id of the one that the member has reached.
    pub fn new(config: &'a SourceConfig, cluster: &str) -> Self {
        let following = tokio::spawn(until_another_cluster(config.clone(), cluster.to_owned()));
        Self {
            config,
            following_name: AbortOnDropHandle::new(following),
            silence: None,
        }
    }

    /// Why the surveys fail.
    pub fn silence(&self) -> Option<&str> {
        (self.silence.as_ref().filter(|it| it.is_lasting)).map(|it| &*it.cause)
    }

    pub fn note_answer(&mut self) -> Result<(), End> {
        self.silence = None;
        if self.following_name.is_finished() {
            info!(
                source = self.config.name,
                "the brokers' host name now resolves to another cluster; reading from that cluster"
            );
            return Err(End::Rejoin);
        }
        Ok(())
    }

    /// After an outage the old client gets until the next survey to connect again by itself.
    pub fn note_silence(&mut self, cause: String) -> Result<(), End> {
        let earlier = self.silence.take();
        if earlier.as_ref().is_some_and(|it| it.is_new_client_answered) {
            warn!(
                source = self.config.name,
                "the brokers answer a new connection but not the existing ones; reconnecting"
            );
            return Err(End::Rejoin);
        }
        self.silence = Some(Silence {
            cause,
            is_lasting: earlier.is_some(),
            is_new_client_answered: cluster_for_a_new_client(self.config).is_some(),
        });
        Ok(())
    }
}

/// Brokers name themselves, so within one cluster a move of the first name changes nothing.
async fn until_another_cluster(config: SourceConfig, cluster: String) {
    let hosts = Vec::from_iter(brokers(&config.consumer).into_iter().map(|it| it.host));
    loop {
        any_name_moves(hosts.clone(), LOOKUP_PERIOD).await;
        loop {
            let config = config.clone();
            match tokio::task::spawn_blocking(move || cluster_for_a_new_client(&config)).await {
                Ok(Some(found)) if found == cluster => break,
                Ok(Some(_)) => return,
                _ => tokio::time::sleep(LOOKUP_PERIOD).await,
            }
        }
    }
}

/// `None` if it gets no answer. It is empty if the brokers give no id.
fn cluster_for_a_new_client(config: &SourceConfig) -> Option<String> {
    let client = consumer::create(&config.consumer, &[]).ok()?;
    let name = config.pattern.is_none().then_some(&*config.topic);
    consumer::topics(&client, name, PATIENCE).ok()?;
    Some(
        client
            .client()
            .fetch_cluster_id(PATIENCE)
            .unwrap_or_default(),
    )
}
