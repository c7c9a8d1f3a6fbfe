//! `max-bytes-per-second` and `max-messages-per-second`.

use std::time::{Duration, Instant};

/// The most that goes out at once, and that a late timer may catch up on.
const BURST: Duration = Duration::from_millis(20);

pub(crate) struct RateLimit {
    bytes_per_second: Option<u64>,
    messages_per_second: Option<u64>,
    /// When what was sent so far is paid for.
    free_at: Instant,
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
        if let Some(cost) =
            cost(bytes, self.bytes_per_second).max(cost(1, self.messages_per_second))
        {
            self.free_at = self.free_at.max(now.checked_sub(BURST).unwrap_or(now)) + cost;
        }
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
