//! What we remember of idempotent producers, in memory only. Forgetting one can cause a duplicate,
//! never a loss: a producer that we do not know may start at any sequence.

mod history;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Instant;

use super::wire::Sequence;
pub use history::{History, Outcome, Verdict};

const MAX_PRODUCERS: usize = 1024;

/// Producer id, epoch and topic. Without transactions there is nobody to fence, so a new epoch is
/// simply a new producer.
type Key = (i64, i16, String);
/// Locked from the check of a batch until its submission, as a retry may come on a new connection.
type SharedHistory = Arc<tokio::sync::Mutex<History>>;

pub struct Producers {
    next_id: AtomicI64,
    known: parking_lot::Mutex<HashMap<Key, (Instant, SharedHistory)>>,
}

impl Producers {
    pub fn new() -> anyhow::Result<Self> {
        // Producers keep their ids across our restarts, so counting from 0 would give one id to
        // two of them, and drop one's records as the other's duplicates.
        let mut random = [0; 8];
        openssl::rand::rand_bytes(&mut random)?;
        Ok(Self {
            next_id: AtomicI64::new((u64::from_ne_bytes(random) >> 2) as i64),
            known: parking_lot::Mutex::default(),
        })
    }

    pub fn new_id(&self) -> i64 {
        self.next_id.fetch_add(1, Ordering::Relaxed)
    }

    pub fn history(&self, topic: &str, sequence: Sequence) -> SharedHistory {
        let key = (sequence.producer_id, sequence.epoch, topic.to_owned());
        let mut known = self.known.lock();
        if known.len() >= MAX_PRODUCERS && !known.contains_key(&key) {
            let stalest = known.iter().min_by_key(|(_, (used, _))| *used);
            if let Some(stalest) = stalest.map(|(key, _)| key.clone()) {
                known.remove(&stalest);
            }
        }
        let now = Instant::now();
        let (used, history) = known.entry(key).or_insert_with(|| {
            let history = History::starting_at(sequence.first);
            (now, Arc::new(history.into()))
        });
        *used = now;
        history.clone()
    }
}
