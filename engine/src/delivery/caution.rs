//! What a broker's "too large" has taught about how much to send at once.

use std::time::{Duration, Instant};

/// After this long without a refusal, the broker may have been given a higher limit.
const MEMORY: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(super) struct Caution {
    flying_bytes: Option<usize>,
    message_bytes: Option<usize>,
    /// The largest message acked since then.
    proven_bytes: usize,
    learnt_at: Option<Instant>,
}

impl Caution {
    /// How much may be in flight. One message always may.
    pub fn flying_bytes(&self) -> usize {
        self.flying_bytes.unwrap_or(usize::MAX)
    }

    /// A batch above this is split without being tried.
    pub fn message_bytes(&self) -> Option<usize> {
        self.message_bytes
    }

    /// A client may join messages into a request that is too large, though none of them is.
    pub fn crowd_too_large(&mut self, flying_bytes: usize, now: Instant) {
        self.flying_bytes = Some(self.flying_bytes().min(flying_bytes) / 2);
        self.learnt_at = Some(now);
    }

    pub fn batch_too_large(&mut self, bytes: usize, now: Instant) {
        (self.message_bytes, self.proven_bytes) = (Some(bytes - bytes / 4), 0);
        self.learnt_at = Some(now);
    }

    pub fn acked(&mut self, bytes: usize) {
        self.proven_bytes = self.proven_bytes.max(bytes);
    }

    /// Whether it may well be refused, so that nothing should follow it and overtake it.
    pub fn doubts(&self, bytes: usize) -> bool {
        self.message_bytes.is_some() && bytes > self.proven_bytes
    }

    /// One point was to blame, so the others need no caution.
    pub fn culprit_found(&mut self) {
        *self = Self::default();
    }

    pub fn forget_if_old(&mut self, now: Instant) {
        if self.learnt_at.is_some_and(|at| now > at + MEMORY) {
            *self = Self::default();
        }
    }
}
