//! Notices when the 1 MB/s of one partition is what holds delivery back.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

const PERIOD: Duration = Duration::from_secs(5);
/// About 1 MB/s. Backing off from throttling costs some of it, and the service allows bursts.
const PARTITION_BYTES_PER_SECOND: RangeInclusive<f64> = 0.4e6..=2.0e6;

/// One that carried batches. Single points spread over the partitions by their keys.
pub struct Transfer {
    pub partition: u32,
    pub accepted_bytes: usize,
    /// How much longer than a round trip its outcome took.
    pub held_for: Duration,
    pub was_throttled: bool,
}

pub struct Meter {
    since: Instant,
    /// The sums for this period, by partition.
    loads: HashMap<u32, Transfer>,
    /// The partition and its rate, if the last period was limited by one.
    limited: Option<(u32, f64)>,
}

impl Meter {
    pub fn new(now: Instant) -> Self {
        Self {
            since: now,
            loads: HashMap::new(),
            limited: None,
        }
    }

    pub fn record(&mut self, now: Instant, transfer: Transfer) {
        let sum = self.loads.entry(transfer.partition);
        sum.and_modify(|sum| {
            sum.accepted_bytes += transfer.accepted_bytes;
            sum.held_for += transfer.held_for;
            sum.was_throttled |= transfer.was_throttled;
        })
        .or_insert(transfer);
        self.end_period(now);
    }

    pub fn bottleneck(&mut self, now: Instant, partitions: u32) -> Option<String> {
        self.end_period(now);
        let (partition, rate) = self.limited?;
        let lanes = match partitions {
            0 | 1 => "add partitions to the hub and raise `batch-lanes`".into(),
            _ => format!("raise `batch-lanes` to the hub's {partitions} partitions"),
        };
        Some(format!(
            "all batches go to partition {partition}, at {:.1} MB/s, and an Event Hubs partition \
             accepts about 1 MB/s; {lanes}, with a throughput unit for each, or set \
             `batch-compression: gzip`",
            rate / 1e6
        ))
    }

    fn end_period(&mut self, now: Instant) {
        let period = now.saturating_duration_since(self.since);
        if period < PERIOD {
            return;
        }
        let only = self.loads.values().next().filter(|_| self.loads.len() == 1);
        self.limited = only
            .filter(|sum| sum.was_throttled || sum.held_for >= period / 2)
            .map(|sum| {
                (
                    sum.partition,
                    sum.accepted_bytes as f64 / period.as_secs_f64(),
                )
            })
            .filter(|(_, rate)| PARTITION_BYTES_PER_SECOND.contains(rate));
        self.loads.clear();
        self.since = now;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// After a transfer a second to each of the partitions, for one period.
    fn is_limited(
        partitions: u32,
        accepted_bytes: usize,
        held_ms: u64,
        was_throttled: bool,
    ) -> bool {
        let start = Instant::now();
        let mut meter = Meter::new(start);
        for second in 0..5 {
            for partition in 0..partitions {
                let transfer = Transfer {
                    partition,
                    accepted_bytes,
                    held_for: Duration::from_millis(held_ms),
                    was_throttled,
                };
                meter.record(start + Duration::from_secs(second), transfer);
            }
        }
        let is_limited = meter.bottleneck(start + PERIOD, 4).is_some();
        assert_eq!(meter.bottleneck(start + PERIOD * 2, 4), None);
        is_limited
    }

    #[test]
    fn only_one_partition_that_is_held_or_throttled_at_its_rate_is_the_limit() {
        assert!(is_limited(1, 1_000_000, 950, false));
        assert!(is_limited(1, 1_000_000, 5, true));
        assert!(!is_limited(1, 1_000_000, 5, false), "it keeps up");
        assert!(!is_limited(1, 125_000, 950, false), "the link is narrow");
        assert!(!is_limited(2, 1_000_000, 950, false), "it has lanes");
    }
}
