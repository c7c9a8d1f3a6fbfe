//! `max-bytes-per-second` and `max-messages-per-second`.

use std::time::{Duration, Instant};

/// The most that goes out at once, and that a late timer may catch up on.
const BURST: Duration = Duration::from_millis(20);

pub(super) struct RateLimit {
    bytes_per_second: Option<u64>,
    messages_per_second: Option<u64>,
    /// When what was sent so far is paid for.
    free_at: Instant,
    /// Whether the last message cost more by its bytes than by its count.
    is_bound_by_bytes: bool,
}

impl RateLimit {
    pub fn new(
        bytes_per_second: Option<u64>,
        messages_per_second: Option<u64>,
        now: Instant,
    ) -> Self {
        Self {
            bytes_per_second,
            messages_per_second,
            free_at: now,
            is_bound_by_bytes: false,
        }
    }

    /// When the next message may go, if not now.
    pub fn held_until(&self, now: Instant) -> Option<Instant> {
        (self.free_at > now).then_some(self.free_at)
    }

    pub fn spend(&mut self, bytes: usize, now: Instant) {
        let cost = |amount: usize, rate: Option<u64>| {
            rate.map(|rate| Duration::from_secs_f64(amount as f64 / rate.max(1) as f64))
        };
        let by_bytes = cost(bytes, self.bytes_per_second);
        let by_count = cost(1, self.messages_per_second);
        if let Some(cost) = by_bytes.max(by_count) {
            self.free_at = self.free_at.max(now.checked_sub(BURST).unwrap_or(now)) + cost;
            self.is_bound_by_bytes = by_bytes > by_count;
        }
    }

    /// Names the limit, if it is what waiting points are waiting for.
    pub fn bottleneck(&self, now: Instant) -> Option<String> {
        let (key, rate) = match self.is_bound_by_bytes {
            true => ("max-bytes-per-second", self.bytes_per_second?),
            false => ("max-messages-per-second", self.messages_per_second?),
        };
        (self.free_at + BURST > now).then(|| {
            format!("the publisher's own rate limit, {key}: {rate}; raise it to deliver faster")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tighter_limit_holds_and_an_idle_hour_buys_no_burst() {
        for (bytes, expected) in [(10, 1000), (1000, 100)] {
            let mut limit = RateLimit::new(Some(100_000), Some(1000), Instant::now());
            let start = Instant::now() + Duration::from_secs(3600);
            let mut sent = 0;
            for now in (0..1000).map(|ms| start + Duration::from_millis(ms)) {
                while limit.held_until(now).is_none() {
                    limit.spend(bytes, now);
                    sent += 1;
                }
            }
            assert_eq!(sent, expected + expected / 50);
        }
    }
}
