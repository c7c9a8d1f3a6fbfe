//! What a broker's refusals have taught about how much to send at once.

use std::time::{Duration, Instant};

const MAX_FLYING_BYTES: usize = 8 << 20;
/// After this long without a refusal, the broker may have been given a higher limit.
const MEMORY: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(super) struct Caution {
    flying_bytes: Option<usize>,
    message_bytes: Option<usize>,
    learnt_at: Option<Instant>,
}

impl Caution {
    /// How much may be in flight. One message always may.
    pub fn flying_bytes(&self) -> usize {
        self.flying_bytes.unwrap_or(MAX_FLYING_BYTES)
    }

    /// A batch above this is split without being tried.
    pub fn message_bytes(&self) -> Option<usize> {
        self.message_bytes
    }

    /// Something among `flying_bytes` was refused. Halving them either finds an amount that the
    /// broker takes, or ends with the culprit in flight alone.
    pub fn crowd_refused(&mut self, flying_bytes: usize) {
        self.flying_bytes = Some(self.flying_bytes().min(flying_bytes) / 2);
        self.learnt_at = Some(Instant::now());
    }

    pub fn batch_too_large(&mut self, bytes: usize) {
        self.message_bytes = Some(bytes - bytes / 4);
        self.learnt_at = Some(Instant::now());
    }

    /// One point was to blame, so the others need no caution.
    pub fn culprit_found(&mut self) {
        *self = Self::default();
    }

    pub fn forget_if_old(&mut self) {
        if self.learnt_at.is_some_and(|at| at.elapsed() > MEMORY) {
            *self = Self::default();
        }
    }
}
