//! A period in which records arrived.

use std::ops::Range;

/// From the first arrival to the last, in milliseconds since 1970. The default is empty.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    pub first_ms: u64,
    pub last_ms: u64,
}

impl Span {
    /// All time up to and including `last_ms`.
    pub fn until(last_ms: u64) -> Self {
        Self {
            first_ms: 0,
            last_ms,
        }
    }

    /// The shortest span that includes both.
    pub(crate) fn and(self, other: Self) -> Self {
        match (self.last_ms, other.last_ms) {
            (0, _) => other,
            (_, 0) => self,
            _ => Self {
                first_ms: self.first_ms.min(other.first_ms),
                last_ms: self.last_ms.max(other.last_ms),
            },
        }
    }

    pub fn overlaps(self, range_ms: &Range<u64>) -> bool {
        self.last_ms > 0 && self.first_ms < range_ms.end && range_ms.start <= self.last_ms
    }
}
