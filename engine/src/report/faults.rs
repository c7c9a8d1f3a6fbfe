//! What has gone wrong with a queue, for the log, `admin status` and `/healthz`.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sdp_formats::text::printable;
use serde::{Deserialize, Serialize};
use tracing::{info, warn};

use crate::host::Host;
use crate::queue_name::QueueName;
use crate::throttle::Throttle;

const LOG_PERIOD: Duration = Duration::from_secs(30);
/// A refusal is only noticed when a sender tries, so it stops counting after a quiet spell.
const REFUSAL_LASTS: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    /// Lasts until the broker acks.
    Delivery,
    /// These two last until a write succeeds.
    Disk,
    Full,
    /// The rest are events.
    DeadLetter,
    DeadLetterTopic,
    Drop,
    Split,
    Retention,
    Replay,
    Fallback,
    NewIdentity,
    Damage,
}

const KINDS: usize = Fault::Damage as usize + 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct LastError {
    pub text: String,
    pub time_ms: u64,
}

pub(crate) struct Faults {
    publisher: QueueName,
    host: Arc<dyn Host>,
    throttles: [Throttle; KINDS],
    state: Mutex<FaultState>,
}

#[derive(Default)]
struct FaultState {
    last: Option<LastError>,
    ongoing: [Option<Ongoing>; KINDS],
}

struct Ongoing {
    since: Instant,
    latest: Instant,
    error: LastError,
    logged: bool,
}

impl Faults {
    pub fn new(publisher: QueueName, last: Option<LastError>, host: Arc<dyn Host>) -> Self {
        Self {
            host,
            publisher,
            throttles: std::array::from_fn(|_| Throttle::new(LOG_PERIOD)),
            state: Mutex::new(FaultState {
                last,
                ..FaultState::default()
            }),
        }
    }

    pub fn report(&self, fault: Fault, cause: &str) {
        let error = LastError {
            text: printable(cause),
            time_ms: self.host.unix_ms(),
        };
        let ready = self.throttles[fault as usize].ready();
        match ready {
            Some(0) => warn!(publisher = self.publisher.get(), "{}", error.text),
            Some(repeats) => warn!(publisher = self.publisher.get(), repeats, "{}", error.text),
            None => {}
        }
        let now = self.host.now();
        let mut state = self.state.lock();
        let earlier = state.ongoing[fault as usize].take();
        state.ongoing[fault as usize] = Some(Ongoing {
            since: earlier.as_ref().map_or(now, |earlier| earlier.since),
            latest: now,
            logged: ready.is_some() || earlier.is_some_and(|earlier| earlier.logged),
            error: error.clone(),
        });
        state.last = Some(error);
    }

    pub fn clear(&self, fault: Fault) {
        let ended = self.state.lock().ongoing[fault as usize].take();
        if let Some(ended) = ended.filter(|ended| ended.logged) {
            let seconds = (self.host.now() - ended.since).as_secs();
            let what = match fault {
                Fault::Delivery => "delivery has resumed",
                _ => "the queue accepts points again",
            };
            info!(publisher = self.publisher.get(), "{what} after {seconds} s");
        }
    }

    /// The latest error of a fault that is still going on, and how long it has been.
    pub fn ongoing(&self, fault: Fault) -> Option<(LastError, Duration)> {
        let state = self.state.lock();
        let ongoing = state.ongoing[fault as usize].as_ref()?;
        let lasts = fault == Fault::Delivery || self.host.now() - ongoing.latest < REFUSAL_LASTS;
        lasts.then(|| (ongoing.error.clone(), self.host.now() - ongoing.since))
    }

    pub fn last(&self) -> Option<LastError> {
        self.state.lock().last.clone()
    }
}
