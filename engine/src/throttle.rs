//! Keeping the log from flooding. It reads the real clock, as nothing but the log depends on it.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// Lets a repeating message through once a period.
#[derive(Debug)]
pub struct Throttle {
    period: Duration,
    /// When it was last let through, and how many were held back since.
    last: Mutex<Option<(Instant, u64)>>,
}

impl Throttle {
    pub const fn new(period: Duration) -> Self {
        Self {
            period,
            last: Mutex::new(None),
        }
    }

    /// `Some(held back since the last time)` when the message should be logged.
    pub fn ready(&self) -> Option<u64> {
        match &mut *self.last.lock() {
            Some((at, held_back)) if at.elapsed() < self.period => {
                *held_back += 1;
                None
            }
            last => Some(
                last.replace((Instant::now(), 0))
                    .map_or(0, |(_, held_back)| held_back),
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_throttle_passes_the_first_message_of_a_period() {
        let throttle = Throttle::new(Duration::from_secs(3600));
        assert_eq!([throttle.ready(), throttle.ready()], [Some(0), None]);
    }
}
