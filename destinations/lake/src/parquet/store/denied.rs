//! The error that tells missing rights from a store that fails.

/// The store works, but does not let us do this.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Denied(pub(super) String);
