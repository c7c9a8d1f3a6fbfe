//! What one check has found.

use std::fmt::Display;

/// What could not be made sure of, or else why it would fail.
pub(super) type Outcome = Result<Vec<String>, String>;

pub(super) struct Finding {
    /// What the last line calls it.
    pub name: String,
    pub subject: String,
    pub outcome: Outcome,
}

impl Finding {
    pub fn new(subject: impl Display, outcome: Outcome) -> Self {
        Self {
            name: subject.to_string(),
            subject: subject.to_string(),
            outcome,
        }
    }
}
