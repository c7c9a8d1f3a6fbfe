//! Memory that all connections share. Each holder's own waits are bounded, so a wait here is too.

use tokio::sync::{Semaphore, SemaphorePermit};

use sdp_formats::point::MAX_REQUEST_BYTES;

/// Room for the largest request, and for ordinary ones to pass beside it.
const BYTES: usize = MAX_REQUEST_BYTES + MAX_REQUEST_BYTES / 2;

pub struct Budget(Semaphore);

#[derive(Default)]
pub struct Reservation<'a>(Option<SemaphorePermit<'a>>);

impl Budget {
    pub fn new() -> Self {
        Self(Semaphore::new(BYTES))
    }

    pub async fn reserve(&self, bytes: usize) -> Reservation<'_> {
        Reservation(self.0.acquire_many(bytes.min(BYTES) as u32).await.ok())
    }
}

impl Reservation<'_> {
    pub fn shrink_to(&mut self, bytes: usize) {
        if let Some(permit) = &mut self.0 {
            drop(permit.split(permit.num_permits().saturating_sub(bytes)));
        }
    }
}
