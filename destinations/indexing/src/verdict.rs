//! What a server says of a point, and of a whole request.

use std::time::Duration;

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    Stored,
    WasThere,
    /// The server has it, and [`Indexer::confirm`](crate::indexer::Indexer::confirm) tells whether it
    /// is stored.
    Taken,
    /// Anything that is not certainly the point's own fault.
    Again(String),
    /// The same, because the server is throttling.
    Busy(String),
    Rejected(String),
    /// It was not stored, and goes again. Its cause was not kept: see [`Verdicts`].
    Unsettled,
}

/// The causes of rejections that are kept for one request. The other points go again, and get theirs
/// once delivery has split the batch.
pub const MAX_CAUSE_BYTES: usize = 256 << 10;

/// The verdicts on one request's points, in their order. A cause can be far larger than its point,
/// so only the first [`Verdict::Again`] and [`Verdict::Busy`] are kept, and rejections up to
/// [`MAX_CAUSE_BYTES`].
#[derive(Default)]
pub struct Verdicts {
    pub each: Vec<Verdict>,
    /// The pause that the server has asked for.
    pub wait: Option<Duration>,
    has_again: bool,
    has_busy: bool,
    cause_bytes: usize,
}

impl Verdicts {
    pub fn push(&mut self, verdict: Verdict) {
        let is_kept = self.has_room_for(&verdict);
        self.each
            .push(if is_kept { verdict } else { Verdict::Unsettled });
    }

    /// Replaces a verdict that is [`Verdict::Unsettled`].
    pub fn set(&mut self, at: usize, verdict: &Verdict) {
        if self.has_room_for(verdict) {
            self.each[at] = verdict.clone();
        }
    }

    /// If so, it counts as kept.
    fn has_room_for(&mut self, verdict: &Verdict) -> bool {
        match verdict {
            Verdict::Busy(_) => !std::mem::replace(&mut self.has_busy, true),
            Verdict::Again(_) => !std::mem::replace(&mut self.has_again, true),
            Verdict::Rejected(cause) => {
                let has_room = self.cause_bytes < MAX_CAUSE_BYTES;
                self.cause_bytes += cause.len();
                has_room
            }
            Verdict::Stored | Verdict::WasThere | Verdict::Taken | Verdict::Unsettled => true,
        }
    }
}

impl FromIterator<Verdict> for Verdicts {
    fn from_iter<I: IntoIterator<Item = Verdict>>(all: I) -> Self {
        let mut verdicts = Self::default();
        all.into_iter().for_each(|verdict| verdicts.push(verdict));
        verdicts
    }
}

/// Why a whole request came to nothing.
#[derive(Clone, Debug, PartialEq)]
pub enum Setback {
    Unreachable(String),
    /// Another node might take it.
    NodeFailed(String),
    /// Another node will probably say the same.
    Refused(String),
    Busy {
        cause: String,
        /// The pause that the node has asked for.
        wait: Option<Duration>,
    },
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
            | Setback::Busy { cause, .. }
            | Setback::Unfit(cause)
            | Setback::TooLarge(cause)
            | Setback::Rejected(cause) => cause,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_point_whose_cause_is_not_kept_goes_again() {
        let again = Verdict::Again("busy".into());
        let rejected = Verdict::Rejected("x".repeat(MAX_CAUSE_BYTES));
        let all = [&again, &rejected, &again, &rejected, &Verdict::Stored];
        let kept: Verdicts = all.into_iter().cloned().collect();
        let (unsettled, stored) = (Verdict::Unsettled, Verdict::Stored);
        assert_eq!(
            kept.each,
            [again, rejected, unsettled.clone(), unsettled, stored]
        );
    }
}
