//! All that is known of what is retained stands in names, which a full disk can still hold.

use std::fmt;
use std::ops::Range;

use crate::files::FileName;

/// A released log file: `LOGFILE.RELEASED.FIRST.LAST.RECORDS.kept`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Kept {
    pub name: FileName,
    /// Each is later than that of the file before, whatever the clock did.
    pub released_ms: u64,
    pub arrivals: Span,
    pub records: u64,
    pub bytes: u64,
}

/// From the first arrival to the last, in milliseconds since 1970.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    pub first_ms: u64,
    pub last_ms: u64,
}

/// Records of one log file that were not delivered: `IDENTITY.FROM.TO.out`.
#[derive(Clone, Debug)]
pub(super) struct LeftOut {
    pub identity: u64,
    pub indices: Range<u64>,
}

fn numbers<const N: usize>(text: &str) -> Option<[u64; N]> {
    let numbers: Option<Vec<u64>> = text.split('.').map(|it| it.parse().ok()).collect();
    numbers?.try_into().ok()
}

impl Kept {
    pub fn parse(text: &str, bytes: u64) -> Option<Self> {
        let (name, rest) = text.strip_suffix(".kept")?.split_once(".log.")?;
        let [released_ms, first_ms, last_ms, records] = numbers(rest)?;
        let (name, arrivals) = (
            FileName::parse(&format!("{name}.log"))?,
            Span { first_ms, last_ms },
        );
        Some(Self {
            name,
            released_ms,
            arrivals,
            records,
            bytes,
        })
    }

    /// What follows the log file's own name.
    pub fn suffix(&self) -> String {
        let Span { first_ms, last_ms } = self.arrivals;
        format!(
            ".{}.{first_ms}.{last_ms}.{}.kept",
            self.released_ms, self.records
        )
    }

    pub fn file_name(&self) -> String {
        format!("{}{}", self.name, self.suffix())
    }
}

impl Span {
    /// For the delivered records that are gone: `FIRST.LAST.deleted`, with zeros for none.
    pub(super) fn parse(text: &str) -> Option<Self> {
        numbers(text.strip_suffix(".deleted")?)
            .map(|[first_ms, last_ms]| Self { first_ms, last_ms })
    }

    pub(super) fn file_name(self) -> String {
        format!("{}.{}.deleted", self.first_ms, self.last_ms)
    }

    pub(super) fn and(self, other: Self) -> Self {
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

impl LeftOut {
    pub fn parse(text: &str) -> Option<Self> {
        let (identity, rest) = text.strip_suffix(".out")?.split_once('.')?;
        let [from, to] = numbers(rest)?;
        Some(Self {
            identity: u64::from_str_radix(identity, 16).ok()?,
            indices: from..to,
        })
    }
}

impl fmt::Display for LeftOut {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{:016x}.{}.{}.out",
            self.identity, self.indices.start, self.indices.end
        )
    }
}
