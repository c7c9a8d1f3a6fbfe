//! What a broker's acks and its "too large" have taught about how much to send at once.

use std::time::{Duration, Instant};

/// After this long without a refusal, the broker may have been given a higher limit.
const REMEMBERED_FOR: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(super) struct SizeLimits {
    bytes_in_flight: Option<usize>,
    message_bytes: Option<usize>,
    /// The largest message acked since a batch was last too large.
    proven_bytes: usize,
    refused_at: Option<Instant>,
}

impl SizeLimits {
    /// How much may be in flight. One message always may.
    pub fn bytes_in_flight(&self) -> usize {
        self.bytes_in_flight.unwrap_or(usize::MAX)
    }

    /// A batch above this is split without being tried.
    pub fn message_bytes(&self) -> Option<usize> {
        self.message_bytes
    }

    /// A client may join messages into a request that is too large, though none of them is.
    pub fn request_too_large(&mut self, bytes_in_flight: usize, now: Instant) {
        self.bytes_in_flight = Some(self.bytes_in_flight().min(bytes_in_flight) / 2);
        self.refused_at = Some(now);
    }

    pub fn batch_too_large(&mut self, bytes: usize, now: Instant) {
        (self.message_bytes, self.proven_bytes) = (Some(bytes - bytes / 4), 0);
        self.refused_at = Some(now);
    }

    pub fn acked(&mut self, bytes: usize) {
        self.proven_bytes = self.proven_bytes.max(bytes);
    }

    /// Whether no message this large has been acked.
    pub fn is_unproven(&self, bytes: usize) -> bool {
        bytes > self.proven_bytes
    }

    /// Whether it is unproven, and the broker's limit is known to be near.
    pub fn is_doubtful(&self, bytes: usize) -> bool {
        self.message_bytes.is_some() && self.is_unproven(bytes)
    }

    pub fn forget_refusals(&mut self) {
        (self.bytes_in_flight, self.message_bytes, self.refused_at) = (None, None, None);
    }

    pub fn forget_if_old(&mut self, now: Instant) {
        if self.refused_at.is_some_and(|at| now > at + REMEMBERED_FOR) {
            self.forget_refusals();
        }
    }
}
