//! Overrides the properties that could lose, strand or reorder points.

use std::time::Duration;

use sdp_settings::{Result, Value};

use super::properties::Properties;

const IN_FLIGHT: &str = "max.in.flight.requests.per.connection";
/// The most that a broker tracks for an idempotent producer.
const MAX_IDEMPOTENT_IN_FLIGHT: u64 = 5;

/// A property, the values of it that need no notice, and what happens instead.
const REMOVED: &[(&str, &[&str], &str)] = &[
    (
        "acks",
        &["all", "-1"],
        "`acks` is always `all`, because the forwarder deletes a point from its disk once the \
         broker acknowledges it",
    ),
    (
        "retries",
        &["2147483647"],
        "the forwarder retries until the broker acknowledges",
    ),
    (
        "delivery.report.only.error",
        &["false"],
        "the forwarder needs a delivery report for every message",
    ),
    (
        "message.timeout.ms",
        &[],
        "the publisher's `send-timeout-ms` limits each attempt, and the forwarder retries forever",
    ),
    (
        "transactional.id",
        &[],
        "with `delivery: exactly-once` the forwarder chooses its own transactional id",
    ),
    (
        "enable.gapless.guarantee",
        &["false"],
        "a refused message must not stop the producer",
    ),
    (
        "queuing.strategy",
        &["fifo"],
        "points are always sent in order",
    ),
    (
        "queue.buffering.max.messages",
        &[],
        "points wait on disk, and `max-memory` limits how many are in memory",
    ),
    (
        "queue.buffering.max.kbytes",
        &[],
        "points wait on disk, and `max-memory` limits how many are in memory",
    ),
];

/// Takes the offending properties out of `given`, and returns those that are fixed.
pub fn enforce(
    given: &mut Properties,
    send_timeout: Duration,
) -> Result<Vec<(&'static str, &'static str)>> {
    for (name, harmless, instead) in REMOVED {
        if let Some(value) = given.remove(*name)
            && !harmless.contains(&value.text().to_ascii_lowercase().as_str())
        {
            overridden(&value, instead);
        }
    }
    if let Some(linger) = given.get("linger.ms")
        && (linger.text().parse()).is_ok_and(|ms: f64| ms * 2.0 > send_timeout.as_millis() as f64)
    {
        overridden(
            linger,
            "a value above half of `send-timeout-ms` would make sends time out",
        );
        given.remove("linger.ms");
    }

    let mut fixed = vec![("acks", "all")];
    let idempotent = given.remove("enable.idempotence");
    let idempotent = idempotent.as_ref().map_or(Ok(true), Value::boolean)?;
    let in_flight = given.get(IN_FLIGHT);
    let wanted: Option<u64> = in_flight.map(|v| v.number(1..=1_000_000)).transpose()?;
    let (limit, text, why) = match idempotent {
        true => (
            MAX_IDEMPOTENT_IN_FLIGHT,
            "5",
            "an idempotent producer allows at most 5 requests in flight",
        ),
        false => (
            1,
            "1",
            "without idempotence, points stay in order only with 1 request in flight",
        ),
    };
    let is_too_many = wanted.is_some_and(|wanted| wanted > limit);
    if let Some(value) = in_flight.filter(|_| is_too_many) {
        overridden(value, why);
    }
    if is_too_many || !idempotent {
        fixed.push((IN_FLIGHT, text));
    }
    if !idempotent {
        fixed.push(("enable.idempotence", "false"));
    }
    Ok(fixed)
}

pub fn overridden(value: &Value, instead: &str) {
    value.notice(format!("`{}` is overridden: {instead}", value.text()));
}
