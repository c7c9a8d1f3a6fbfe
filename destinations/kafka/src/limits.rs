//! The producer's properties, and the size of its requests.

use std::time::Duration;

use rdkafka::ClientConfig;
use sdp_kafka_client::KafkaSettings;

use super::quota::STATISTICS_PERIOD;

/// What a broker takes unless it is told otherwise. It counts after compression.
const BROKER_MAX_BYTES: usize = 1_048_588;
/// librdkafka's own `batch.size`. It counts before compression.
const PLAIN_REQUEST_BYTES: usize = 1_000_000;
/// Room for the key, the batch id and the record's framing.
const FRAMING_BYTES: usize = 1024;
/// The most that a broker tracks for an idempotent producer.
const IDEMPOTENT_REQUESTS: usize = 5;
const IN_FLIGHT: &str = "max.in.flight.requests.per.connection";
const SETUP_TIMEOUT: &str = "socket.connection.setup.timeout.ms";
/// The least that librdkafka takes.
const MIN_SETUP_TIME: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub message_bytes: usize,
    /// At most what librdkafka puts in one request.
    pub request_bytes: usize,
    pub request_messages: usize,
    /// How many may be in flight for a partition, and still be retried in order.
    pub requests: usize,
}

pub(super) fn configure(
    settings: &KafkaSettings,
    batch_max_bytes: usize,
    are_batches_compressed: bool,
) -> (ClientConfig, Limits) {
    let number = |name| settings.get(name).and_then(|it| it.parse::<usize>().ok());
    let given_max_bytes = number("message.max.bytes");
    let message_bytes =
        given_max_bytes.unwrap_or(BROKER_MAX_BYTES.max(batch_max_bytes + FRAMING_BYTES));
    // Few requests fit in a round trip, so each is as large as a usual broker is likely to take.
    let will_shrink = settings.get("compression.type") != Some("none") && !are_batches_compressed;
    let request_bytes = PLAIN_REQUEST_BYTES * if will_shrink { 2 } else { 1 };
    let request_bytes = number("batch.size").unwrap_or(request_bytes);
    let max_bytes = given_max_bytes.unwrap_or(message_bytes.max(2 * PLAIN_REQUEST_BYTES));

    let mut config = settings.client_config();
    config.set("message.max.bytes", max_bytes.to_string());
    config.set("batch.size", request_bytes.to_string());
    config.set("message.timeout.ms", i32::MAX.to_string());
    // Delivery bounds what is in flight, by the publisher's share of `max-memory`.
    config.set("queue.buffering.max.messages", i32::MAX.to_string());
    config.set("queue.buffering.max.kbytes", i32::MAX.to_string());
    config.set(
        "statistics.interval.ms",
        STATISTICS_PERIOD.as_millis().to_string(),
    );

    let is_idempotent = settings.get("enable.idempotence") != Some("false");
    let requests = number(IN_FLIGHT);
    let limits = Limits {
        message_bytes: message_bytes.saturating_sub(FRAMING_BYTES / 4),
        request_bytes: request_bytes.min(max_bytes).saturating_sub(FRAMING_BYTES),
        request_messages: number("batch.num.messages").unwrap_or(10_000),
        requests: match is_idempotent {
            true => requests.unwrap_or(IDEMPOTENT_REQUESTS),
            false => 1,
        },
    };
    (config, limits)
}

/// librdkafka would wait 30 s for an address that takes the connection and then says nothing, so
/// the client would be dropped before it had tried another.
pub(super) fn bound_connecting(config: &mut ClientConfig, send_timeout: Duration) {
    if config.get(SETUP_TIMEOUT).is_none() {
        let time = (send_timeout / 2).max(MIN_SETUP_TIME);
        config.set(SETUP_TIMEOUT, time.as_millis().to_string());
    }
}
