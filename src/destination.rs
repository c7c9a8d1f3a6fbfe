//! The types of destination that this program has. Each is a crate in `destinations/`.

use sdp_destination::{Destination, Type};

/// The first is the default.
pub const TYPES: [&Type; 7] = [
    &sdp_kafka::TYPE,
    &sdp_pulsar::TYPE,
    &sdp_eventhub::TYPE,
    &sdp_file::TYPE,
    &sdp_lake::TYPE,
    &sdp_indexing::elasticsearch::TYPE,
    &sdp_indexing::splunk::TYPE,
];

/// For `admin`, which may lack what it takes to read the real one, and never connects.
pub fn unresolved() -> Destination {
    Destination::new(sdp_file::FileSettings { path: None })
}

/// The settings of the destination's Kafka client, if it has one.
pub fn kafka_client(destination: &Destination) -> Option<&sdp_kafka_client::KafkaSettings> {
    (destination.downcast::<sdp_kafka::ProducerSettings>()).map(|it| &it.client)
}
