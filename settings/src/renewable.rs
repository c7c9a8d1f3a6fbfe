//! A setting that can be replaced while it is in use.

use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;

/// Its clones share one value, so new credentials reach all who hold it.
#[derive(Clone)]
pub struct Renewable<T>(Arc<Mutex<T>>);

impl<T: Clone> Renewable<T> {
    pub fn new(value: T) -> Self {
        Self(Arc::new(Mutex::new(value)))
    }

    pub fn latest(&self) -> T {
        self.0.lock().clone()
    }

    pub fn renew(&self, value: T) {
        *self.0.lock() = value;
    }
}

impl<T: Clone + PartialEq> PartialEq for Renewable<T> {
    fn eq(&self, other: &Self) -> bool {
        // The two may share a lock, so neither is held while the other is taken.
        self.latest() == other.latest()
    }
}

impl<T: Clone + fmt::Debug> fmt::Debug for Renewable<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.latest().fmt(f)
    }
}
