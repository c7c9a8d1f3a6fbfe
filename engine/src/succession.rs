//! Keeping an idempotent producer's batches in order when the disk fails one of them.
//!
//! A batch is handed to the queues before the sync of the one before it has ended. Should that sync
//! fail, the producer sends both again, and the later one must not be in the queue already.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

/// A batch's tie to the one that its producer sent before it.
#[derive(Clone, Debug, Default)]
pub struct Succession {
    has_failed: Arc<AtomicBool>,
    has_previous_failed: Arc<AtomicBool>,
}

impl Succession {
    /// For the batch after this one.
    pub(crate) fn next(&self) -> Self {
        Self {
            has_failed: Arc::default(),
            has_previous_failed: self.has_failed.clone(),
        }
    }

    /// A queue has not stored this batch.
    pub(crate) fn fail(&self) {
        self.has_failed.store(true, SeqCst);
    }

    pub(crate) fn has_previous_failed(&self) -> bool {
        self.has_previous_failed.load(SeqCst)
    }
}
