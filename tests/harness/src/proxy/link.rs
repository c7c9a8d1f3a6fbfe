//! The length and the width of the network that a proxy stands for.

use std::sync::Mutex;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

const MAX_READ_BYTES: usize = 256 * 1024;
const PACKET_BYTES: usize = 1460;
/// A timer fires late. The link may make up for this much, or it would be narrower than asked.
const CATCH_UP: Duration = Duration::from_millis(20);

/// The default is loopback as it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Link {
    /// Half of it passes in each direction, and any number of bytes may be under way.
    pub round_trip: Duration,
    /// In each direction, for all connections together.
    pub bytes_per_second: Option<u64>,
}

impl Link {
    pub fn long(round_trip_ms: u64) -> Self {
        Self {
            round_trip: Duration::from_millis(round_trip_ms),
            bytes_per_second: None,
        }
    }

    pub fn narrow(bits_per_second: u64) -> Self {
        Self {
            round_trip: Duration::ZERO,
            bytes_per_second: Some(bits_per_second.div_ceil(8)),
        }
    }

    /// A hundredth of a second's worth, so that connections take turns.
    pub(super) fn read_bytes(self) -> usize {
        self.bytes_per_second.map_or(MAX_READ_BYTES, |rate| {
            (rate as usize / 100).clamp(PACKET_BYTES, MAX_READ_BYTES)
        })
    }
}

/// One direction of a link.
pub(super) struct Wire {
    free_at: Mutex<Instant>,
}

impl Wire {
    pub fn new() -> Self {
        Self {
            free_at: Mutex::new(Instant::now()),
        }
    }

    /// Waits while the bytes are put on the wire, and returns when they reach its other end.
    pub async fn carry(&self, link: Link, bytes: usize) -> Instant {
        if let Some(rate) = link.bytes_per_second {
            let sent_at = {
                let mut free_at = self.free_at.lock().unwrap();
                let start = (*free_at).max(Instant::now() - CATCH_UP);
                *free_at = start + Duration::from_secs_f64(bytes as f64 / rate as f64);
                *free_at
            };
            reach(sent_at).await;
        }
        Instant::now() + link.round_trip / 2
    }
}

/// A timer would take a millisecond even for a time that has passed.
pub(super) async fn reach(time: Instant) {
    if time > Instant::now() {
        sleep_until(time).await;
    }
}
