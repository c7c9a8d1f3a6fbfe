//! What a run of many histories prints: what happened in them, and what the checks covered.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use crate::ledger::Counts;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Check {
    Loss,
    Order,
    Duplicates,
}

impl Check {
    pub const ALL: [Self; 3] = [Self::Loss, Self::Order, Self::Duplicates];

    /// The share of acknowledged points that it must cover.
    pub fn least_share(self) -> f64 {
        match self {
            Self::Loss => 1.0,
            Self::Order | Self::Duplicates => 0.9,
        }
    }
}

/// For each check, how many acknowledged points it covered, and how many each excuse kept from it.
#[derive(Default)]
pub struct Coverage(BTreeMap<(Check, Option<&'static str>), u64>);

impl Coverage {
    pub fn count(&mut self, check: Check, excuse: Option<&'static str>) {
        *self.0.entry((check, excuse)).or_default() += 1;
    }
}

#[derive(Default)]
pub struct Report {
    pub histories: u64,
    /// Counted apart from the checks. A point that went to several queues counts once for each.
    pub acknowledged_points: u64,
    pub counts: Counts,
    pub coverage: Coverage,
}

impl Report {
    pub fn add(&mut self, other: Self) {
        self.histories += other.histories;
        self.acknowledged_points += other.acknowledged_points;
        for (what, count) in other.counts {
            *self.counts.entry(what).or_default() += count;
        }
        for (what, count) in other.coverage.0 {
            *self.coverage.0.entry(what).or_default() += count;
        }
    }

    pub fn share_covered(&self, check: Check) -> f64 {
        self.share(self.coverage.0.get(&(check, None)).copied().unwrap_or(0))
    }

    fn share(&self, points: u64) -> f64 {
        points as f64 / self.acknowledged_points as f64
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (histories, points) = (self.histories, self.acknowledged_points);
        writeln!(
            f,
            "{histories} histories, with {points} acknowledged points"
        )?;
        for (what, count) in &self.counts {
            writeln!(f, "{count:>12}  {what}")?;
        }
        for (&(check, excuse), &points) in &self.coverage.0 {
            let percent = 100.0 * self.share(points);
            match excuse {
                None => writeln!(f, "{check:?}: the check covered {percent:.2}% of them")?,
                Some(why) => writeln!(f, "{percent:>11.2}%  excused: {why}")?,
            }
        }
        Ok(())
    }
}
