//! All that a client is made from.

use rdkafka::ClientConfig;
use sdp_destination::keys::Contents;
use sdp_engine::connection::HasPoints;
use sdp_kafka_client::KafkaSettings;

use super::limits::Limits;
use super::transactions::Caller;

pub(super) struct Plan {
    pub settings: KafkaSettings,
    pub config: ClientConfig,
    pub limits: Limits,
    pub topic: String,
    pub contents: Contents,
    /// Whether a broker that calls the topic not compacted is believed.
    pub is_policy_trusted: bool,
    pub has_points: HasPoints,
    pub caller: Option<Caller>,
}
