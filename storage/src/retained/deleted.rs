//! When those delivered records arrived that are gone.
//!
//! Files that were delivered ahead of a backlog go before it does, so one span would take in a
//! backlog that is all there. Joining spans can only claim too much, and never hides a loss.

use std::ops::Range;

use crate::span::Span;

/// Each is a file.
const MAX_SPANS: usize = 16;

/// Spans in ascending order, none of which is empty or touches another.
#[derive(Default)]
pub(super) struct Deleted(Vec<Span>);

impl Deleted {
    pub fn add(&mut self, span: Span) {
        self.0.extend((span.last_ms > 0).then_some(span));
        self.0.sort_by_key(|it| it.first_ms);
        self.join_across(Range::is_empty);
    }

    /// Joins the neighbours whose interval, in milliseconds, passes the test.
    pub fn join_across(&mut self, is_joined: impl Fn(&Range<u64>) -> bool) {
        self.0.dedup_by(|next, last| {
            let joins = is_joined(&interval_ms(*last, *next));
            if joins {
                *last = last.and(*next);
            }
            joins
        });
    }

    /// Keeps their number within the bound, by giving up the intervals of the least `worth`.
    pub fn limit<W: Ord>(&mut self, worth: impl Fn(&Range<u64>) -> W) {
        while self.0.len() > MAX_SPANS {
            let intervals = self.0.windows(2).map(|it| interval_ms(it[0], it[1]));
            let least = intervals.min_by_key(&worth);
            self.join_across(|it| Some(it) == least.as_ref());
        }
    }

    pub fn overlaps(&self, range_ms: &Range<u64>) -> bool {
        self.0.iter().any(|it| it.overlaps(range_ms))
    }

    /// The markers that stand for it on disk. There is always one, which says that retention is on.
    pub fn markers(&self) -> Vec<Span> {
        match self.0.is_empty() {
            true => vec![Span::default()],
            false => self.0.clone(),
        }
    }
}

fn interval_ms(earlier: Span, later: Span) -> Range<u64> {
    earlier.last_ms.saturating_add(1)..later.first_ms
}
