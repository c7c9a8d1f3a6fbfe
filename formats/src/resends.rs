//! Telling a resent point from a new one, by its stream and number.

use std::collections::BTreeMap;

use sdp_storage::Stream;

/// The runs of numbers seen: from a stream and a first number to just past the last.
pub struct Seen {
    runs: BTreeMap<(Stream, u64), u64>,
    max_runs: usize,
}

impl Seen {
    /// With more runs than that it forgets them all, so a point can only seem new again.
    pub fn within(max_runs: usize) -> Self {
        Self {
            runs: BTreeMap::new(),
            max_runs,
        }
    }

    /// Returns whether it is seen for the first time.
    pub fn insert(&mut self, stream: Stream, number: u64) -> bool {
        if self.runs.len() > self.max_runs {
            self.runs.clear();
        }
        let start = match self.runs.range((stream, 0)..=(stream, number)).next_back() {
            Some((_, &end)) if number < end => return false,
            Some((&(_, start), &end)) if number == end => start,
            _ => number,
        };
        let next = number.saturating_add(1);
        let end = self.runs.remove(&(stream, next)).unwrap_or(next);
        self.runs.insert((stream, start), end);
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_number_of_a_stream_is_new_once_in_any_order() {
        let mut seen = Seen::within(10);
        let mut new = |run, number| seen.insert(Stream { run, lane: 0 }, number);
        assert!(new(1, 2) && new(1, 0) && new(1, 4) && new(1, 1) && new(2, 0));
        assert!(!new(1, 0) && !new(1, 1) && !new(1, 2) && new(1, 3));
        assert_eq!(seen.runs.len(), 2);
    }
}
