//! How many bytes a partition may have in flight: enough to fill the link, and little more.
//!
//! The window grows by what is acked while answers come about as fast as they ever did, so it
//! doubles each round trip, and shrinks once they are only queueing.

use std::time::{Duration, Instant};

const LEAST_BYTES: usize = 16 << 10;
/// Shared among the partitions. It crosses 1 Mbit/s in two seconds.
const FIRST_BYTES: usize = 256 << 10;
const JITTER: Duration = Duration::from_millis(3);
/// How long the quickest answer is remembered, as routes change.
const QUICKEST_LASTS: Duration = Duration::from_secs(10);
const SECOND: Duration = Duration::from_secs(1);

/// On a busy host, answers are late for want of CPU. So a fast link always gets `bytes`. A broker
/// that has answered within `answer` needs no more, which would only take memory.
#[derive(Clone, Copy)]
struct Near {
    answer: Duration,
    bytes: usize,
}

const NEAR_FOR_BATCHES: Near = Near {
    answer: Duration::from_millis(3),
    bytes: 768 << 10,
};
/// A single point takes several times its size in memory, and CPU that passes for distance.
const NEAR_FOR_SINGLES: Near = Near {
    answer: Duration::from_millis(8),
    bytes: 576 << 10,
};

/// A figure for the present period and for the one before it.
#[derive(Default)]
struct Recent<T> {
    began: Option<Instant>,
    values: [T; 2],
}

impl<T: Default> Recent<T> {
    fn current(&mut self, now: Instant, period: Duration) -> &mut T {
        if now >= *self.began.get_or_insert(now) + period {
            self.values[1] = std::mem::take(&mut self.values[0]);
            self.began = Some(now);
        }
        &mut self.values[0]
    }
}

pub(super) struct Ack {
    pub bytes: usize,
    /// What the partition had in flight when the ack came, the acked bytes included.
    pub bytes_in_flight: usize,
    pub latency: Duration,
    pub is_of_singles: bool,
}

pub(super) struct Window {
    bytes: usize,
    near: Near,
    quickest: Recent<Option<Duration>>,
    acked_bytes: Recent<usize>,
    /// That of the latest answer.
    pub latency: Duration,
}

impl Window {
    pub fn new(partitions: u32) -> Self {
        Self {
            bytes: LEAST_BYTES.max(FIRST_BYTES / partitions as usize),
            near: NEAR_FOR_BATCHES,
            quickest: Recent::default(),
            acked_bytes: Recent::default(),
            latency: Duration::ZERO,
        }
    }

    /// One message may always be in flight, whatever this says.
    pub fn bytes(&self) -> usize {
        let in_a_second = self.acked_bytes.values[0].max(self.acked_bytes.values[1]);
        self.bytes.max(in_a_second.min(self.near.bytes))
    }

    /// The latency of the quickest recent ack, which had to queue the least.
    fn quickest(&self) -> Option<Duration> {
        self.quickest.values.iter().flatten().min().copied()
    }

    /// A send has been acked or handed over. `longest` bounds the latency that the window may cause
    /// by queueing.
    pub fn crossed(&mut self, ack: Ack, longest: Duration, now: Instant) {
        let Ack { bytes, latency, .. } = ack;
        *self.acked_bytes.current(now, SECOND) += bytes;
        let quickest = self.quickest.current(now, QUICKEST_LASTS);
        *quickest = Some(quickest.map_or(latency, |quickest| quickest.min(latency)));
        let quickest = self.quickest().unwrap_or(latency);
        if latency > (3 * quickest + JITTER).min(longest.max(quickest * 3 / 2)) {
            self.bytes = LEAST_BYTES.max(self.bytes.saturating_sub(bytes / 2));
        } else if ack.bytes_in_flight >= self.bytes / 4 {
            self.bytes += bytes;
        }
        self.near = match ack.is_of_singles {
            true => NEAR_FOR_SINGLES,
            false => NEAR_FOR_BATCHES,
        };
        if quickest < self.near.answer {
            self.bytes = self.bytes.min(self.near.bytes);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    const MESSAGE_BYTES: usize = 40_000;

    /// The share of the link in use, and the longest wait for an answer, over ten seconds.
    fn run(bytes_per_second: f64, round_trip_ms: u64) -> (f64, Duration) {
        let start = Instant::now();
        let crossing = Duration::from_secs_f64(MESSAGE_BYTES as f64 / bytes_per_second);
        let (mut window, mut flights) = (Window::new(1), VecDeque::new());
        let (mut now, mut free_at, mut acked, mut longest) = (start, start, 0, Duration::ZERO);
        while now < start + 10 * SECOND {
            while flights.len() * MESSAGE_BYTES < window.bytes() {
                free_at = free_at.max(now) + crossing;
                flights.push_back((now, free_at + Duration::from_millis(round_trip_ms)));
            }
            let bytes_in_flight = flights.len() * MESSAGE_BYTES;
            let (sent_at, acked_at) = flights.pop_front().unwrap();
            now = acked_at;
            let ack = Ack {
                bytes: MESSAGE_BYTES,
                bytes_in_flight,
                latency: now - sent_at,
                is_of_singles: false,
            };
            window.crossed(ack, 7 * SECOND, now);
            (acked, longest) = (acked + MESSAGE_BYTES, longest.max(now - sent_at));
        }
        (acked as f64 / 10.0 / bytes_per_second, longest)
    }

    #[test]
    fn single_points_get_a_small_window_from_a_broker_that_only_seems_far() {
        let now = Instant::now();
        let grown = |is_of_singles| {
            let mut window = Window::new(1);
            for _ in 0..100 {
                let ack = Ack {
                    bytes: MESSAGE_BYTES,
                    bytes_in_flight: window.bytes(),
                    latency: Duration::from_millis(5),
                    is_of_singles,
                };
                window.crossed(ack, 7 * SECOND, now);
            }
            window.bytes()
        };
        assert_eq!(grown(true), 576 << 10);
        assert_eq!(grown(false), FIRST_BYTES + 100 * MESSAGE_BYTES);
    }

    #[test]
    fn it_fills_a_long_link_and_a_narrow_one_without_a_long_queue() {
        for (bytes_per_second, round_trip_ms) in [(1e8, 200), (1e8, 1), (125e3, 1), (125e3, 200)] {
            let (share, longest) = run(bytes_per_second, round_trip_ms);
            assert!(
                share > 0.8,
                "{share} of {bytes_per_second} at {round_trip_ms} ms"
            );
            assert!(longest < 4 * SECOND, "{longest:?}");
        }
    }
}
