//! A queue's name, which `renamed-from` changes while the queue's tasks run.

use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;

/// Its clones share the name.
#[derive(Clone)]
pub(crate) struct QueueName {
    first: Arc<str>,
    renamed: Arc<Mutex<Option<&'static str>>>,
}

impl QueueName {
    pub fn new(name: &str) -> Self {
        Self {
            first: name.into(),
            renamed: Arc::default(),
        }
    }

    pub fn get(&self) -> &str {
        self.renamed.lock().unwrap_or(&self.first)
    }

    /// The new name is never freed, so that [`Self::get`] can lend it. Only an operator's reload
    /// makes one.
    pub fn set(&self, name: &str) {
        *self.renamed.lock() = Some(name.to_owned().leak());
    }
}

impl fmt::Display for QueueName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.get())
    }
}
