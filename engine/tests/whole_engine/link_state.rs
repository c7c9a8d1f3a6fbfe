//! What a connection and its sends share.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::broker::{Client, MAX_PARTITIONS};

/// One partition, as this connection has used it.
#[derive(Default)]
pub struct Lane {
    /// All that it is given is refused, until it is resumed.
    pub has_failed: bool,
    /// When each send without an answer was made, by its number.
    pub unanswered: BTreeMap<u64, Duration>,
    /// One of them has met a fault. To be slow is no fault.
    pub is_troubled: bool,
    pub is_blamed: bool,
    /// The sends that the broker has refused for their content or size since it last stored one.
    pub refused: Vec<RefusedSend>,
    /// Closed once the latest send is stored or refused.
    pub last: Option<oneshot::Receiver<()>>,
}

impl Lane {
    pub fn longest_wait(&self, now: Duration) -> Option<Duration> {
        self.unanswered
            .values()
            .next()
            .map(|sent_at| now - *sent_at)
    }
}

/// Sends that were made before the engine heard of a refusal may overtake the refused points.
pub struct RefusedSend {
    pub number: u64,
    pub serials: Vec<usize>,
    /// The number of the last send before the answer. `None` until then.
    pub last_unaware: Option<u64>,
}

#[derive(Default)]
pub struct State {
    pub lanes: [Lane; MAX_PARTITIONS],
    pub is_cut: bool,
    pub sends: u64,
    pub flushed_sends: u64,
    /// When the broker last stored or judged something, or else when the connection was made.
    pub answered_at: Duration,
}

pub struct Shared {
    pub client: Client,
    pub outages: u64,
    pub spoilings: u64,
    pub state: Mutex<State>,
}
