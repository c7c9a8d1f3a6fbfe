//! What a server says of a point, and of a whole request.

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    Stored,
    WasThere,
    /// Anything that is not certainly the point's own fault.
    Again(String),
    Rejected(String),
}

/// Why a whole request came to nothing.
#[derive(Clone, Debug, PartialEq)]
pub enum Setback {
    Unreachable(String),
    /// Another node might take it.
    NodeFailed(String),
    Refused(String),
    /// The node must get no more points until a greeting succeeds.
    Unfit(String),
    TooLarge(String),
    /// One of its points is to blame, and the server does not say which.
    Rejected(String),
}

impl From<Setback> for String {
    fn from(setback: Setback) -> Self {
        match setback {
            Setback::Unreachable(cause)
            | Setback::NodeFailed(cause)
            | Setback::Refused(cause)
            | Setback::Unfit(cause)
            | Setback::TooLarge(cause)
            | Setback::Rejected(cause) => cause,
        }
    }
}
