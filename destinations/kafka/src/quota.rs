//! Noticing that a broker's quota holds delivery back.
//!
//! A broker over its quota acks at once, says how long the client is throttled, and reads nothing
//! more from it for that long (KIP-219). librdkafka passes that time on only in its statistics.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde::Deserialize;

/// How often librdkafka is to give its statistics.
pub(super) const STATISTICS_PERIOD: Duration = Duration::from_secs(2);
/// Less throttling than this in a period costs too little to be the bottleneck.
const NOTICEABLE: Duration = Duration::from_millis(100);

#[derive(Deserialize)]
struct Statistics {
    brokers: BTreeMap<String, Broker>,
}

#[derive(Deserialize)]
struct Broker {
    nodename: String,
    throttle: Window,
}

/// The throttle times in one period's answers, in milliseconds.
#[derive(Deserialize)]
struct Window {
    max: u32,
    sum: u64,
}

/// The latest throttling that was noticeable.
pub(super) struct Throttling {
    broker: String,
    /// The longest that the broker asked for.
    pub pause: Duration,
    told_at: Instant,
}

impl Throttling {
    pub fn in_statistics(json: &[u8], now: Instant) -> Option<Self> {
        let brokers = serde_json::from_slice::<Statistics>(json).ok()?.brokers;
        let worst = brokers.into_values().max_by_key(|it| it.throttle.sum)?;
        (Duration::from_millis(worst.throttle.sum) >= NOTICEABLE).then(|| Self {
            broker: worst.nodename,
            pause: Duration::from_millis(worst.throttle.max.into()),
            told_at: now,
        })
    }

    /// Whether the pause goes on, or the news of the next one could still be on its way.
    pub fn lasts(&self, now: Instant) -> bool {
        now < self.told_at + self.pause + 2 * STATISTICS_PERIOD
    }

    pub fn describe(&self) -> String {
        format!(
            "a Kafka quota is slowing delivery: {} throttles this client for up to {} ms at a \
             time; raise `producer_byte_rate` or `request_percentage` for its user or client.id, \
             or turn on batching and compression to send less",
            self.broker,
            self.pause.as_millis()
        )
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn noticeable_throttling_names_the_worst_broker_until_its_pause_is_well_over() {
        let now = Instant::now();
        let throttling = |ms: u32| {
            let broker = |name, ms| json!({"nodename": name, "throttle": {"max": ms, "sum": ms}});
            let brokers = json!({"brokers": {"a": broker("a:1", 0), "b": broker("b:2", ms)}});
            Throttling::in_statistics(brokers.to_string().as_bytes(), now)
        };
        assert!(throttling(5).is_none());
        let long = throttling(60_000).unwrap();
        assert!(long.describe().contains("b:2 throttles"));
        assert!(long.lasts(now + Duration::from_secs(60)));
        assert!(!long.lasts(now + Duration::from_secs(70)));
    }
}
