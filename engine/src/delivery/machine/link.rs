//! The connection's state, the backoff between tries, and how long a silence may last.

use std::time::{Duration, Instant};

use crate::settings::Publisher;

const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const MAX_BACKOFF: Duration = Duration::from_secs(5);
/// Assumed of a link until it shows that it is faster: half a megabit.
const SLOW_BYTES_PER_SECOND: f64 = 64_000.0;
/// Less than this in flight measures the round trip, not the link's width.
const MIN_SAMPLE_BYTES: usize = 32 << 10;
const MAX_DOUBLINGS: u32 = 6;
/// This lets a client report its own timeout first, which says more.
const CONNECT_GRACE: Duration = Duration::from_secs(1);

/// When an attempt to connect that begins now is given up.
pub(super) fn connect_deadline(publisher: &Publisher, now: Instant) -> Instant {
    now + publisher.settings.send_timeout + CONNECT_GRACE
}

#[derive(Default)]
pub(super) struct Backoff {
    failures: u32,
}

impl Backoff {
    pub fn next(&mut self) -> Duration {
        self.failures = (self.failures + 1).min(16);
        MAX_BACKOFF.min(FIRST_BACKOFF * (1 << (self.failures - 1)))
    }

    pub fn reset(&mut self) {
        self.failures = 0;
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Link {
    Down { retry_at: Option<Instant> },
    Connecting { deadline: Instant },
    Up,
}

/// How fast bytes are known to cross. No answer can come before they have, so that time is no
/// sign of a failure.
#[derive(Default)]
pub(super) struct Speed {
    bytes_per_second: f64,
    timeouts: u32,
    latest_latency: Duration,
}

impl Speed {
    /// `bytes` were in flight, over all partitions, when the last of them set out.
    pub fn crossed(&mut self, bytes: usize, latency: Duration) {
        let sample = bytes as f64 / latency.as_secs_f64().max(1e-6);
        if bytes >= MIN_SAMPLE_BYTES || sample > self.bytes_per_second {
            self.bytes_per_second = sample;
        }
        if sample >= SLOW_BYTES_PER_SECOND {
            self.timeouts = 0;
        }
    }

    /// The broker has acked a message, or refused it for its size or content, after this long.
    pub fn answered(&mut self, latency: Duration) {
        self.latest_latency = latency;
    }

    /// Each timeout doubles the time allowed, so that in the end a message crosses any link.
    pub fn timed_out(&mut self) {
        self.bytes_per_second = 0.0;
        self.timeouts = MAX_DOUBLINGS.min(self.timeouts + 1);
    }

    /// That of the broker's last answer, on any partition and any connection.
    pub fn latest_latency(&self) -> Duration {
        self.latest_latency
    }

    /// How much is known to cross in that time.
    pub fn bytes_in(&self, time: Duration) -> usize {
        (self.bytes_per_second * time.as_secs_f64()) as usize
    }

    pub fn crossing_time(&self, bytes: usize) -> Duration {
        let slow = SLOW_BYTES_PER_SECOND / f64::from(1 << self.timeouts);
        Duration::from_secs_f64(1.5 * bytes as f64 / self.bytes_per_second.max(slow))
    }
}
