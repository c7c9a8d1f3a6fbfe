//! Why a source gives up its membership of the group before it is told to.

pub(super) enum End {
    /// Nothing is wrong, but its client must not be used any more. It joins again at once.
    Rejoin,
    /// It shows the cause, and tries again in a while.
    Failed(String),
}

impl From<String> for End {
    fn from(cause: String) -> Self {
        Self::Failed(cause)
    }
}
