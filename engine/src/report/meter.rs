//! A recent rate, for `admin status`. It needs no timer, so an idle service stays idle.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

const SECONDS_KEPT: u64 = 300;

pub(crate) struct Meter {
    began: Instant,
    /// The second since `began`, and the count in it.
    counts: Mutex<VecDeque<(u64, u64)>>,
}

impl Meter {
    pub fn new(now: Instant) -> Self {
        Self {
            began: now,
            counts: Mutex::default(),
        }
    }

    pub fn add(&self, count: u64, now: Instant) {
        self.add_at(now - self.began, count);
    }

    /// Per second, over about the last `window`.
    pub fn rate(&self, window: Duration, now: Instant) -> f64 {
        self.rate_at(now - self.began, window)
    }

    fn add_at(&self, now: Duration, count: u64) {
        let second = now.as_secs();
        let mut counts = self.counts.lock();
        match counts.back_mut() {
            Some((last, sum)) if *last >= second => *sum += count,
            _ => counts.push_back((second, count)),
        }
        while counts
            .pop_front_if(|(first, _)| *first + SECONDS_KEPT < second)
            .is_some()
        {}
    }

    fn rate_at(&self, now: Duration, window: Duration) -> f64 {
        let from = now.saturating_sub(window).as_secs();
        let counts = self.counts.lock();
        let recent = counts.iter().filter(|(second, _)| *second >= from);
        let sum: u64 = recent.map(|(_, count)| count).sum();
        sum as f64 / (now.as_secs_f64() - from as f64).max(1.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rate_follows_the_window_and_falls_to_zero() {
        let (meter, seconds) = (Meter::new(Instant::now()), Duration::from_secs);
        for second in 0..1000 {
            meter.add_at(seconds(second), if second < 990 { 7 } else { 100 });
        }
        assert_eq!(meter.rate_at(seconds(1000), seconds(10)), 100.0);
        assert_eq!(meter.rate_at(seconds(1010), seconds(10)), 0.0);
        assert_eq!(meter.counts.lock().len() as u64, SECONDS_KEPT + 1);
    }
}
