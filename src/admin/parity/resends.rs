//! Telling a resent point from a new one, by its stream and number.

use std::collections::{BTreeMap, HashMap};

/// For each stream, the runs of numbers seen: from the first to just past the last.
#[derive(Default)]
pub(super) struct Seen(HashMap<String, BTreeMap<u64, u64>>);

impl Seen {
    /// For a message with this batch id: whether the point at an index is seen for the first time.
    pub fn of(&mut self, id: Option<&[u8]>) -> impl FnMut(u64) -> bool {
        let parts = || {
            let mut parts = str::from_utf8(id?).ok()?.rsplitn(3, ':').skip(1);
            Some((parts.next()?.parse::<u64>().ok()?, parts.next()?))
        };
        let mut stream =
            parts().map(|(first, name)| (first, self.0.entry(name.into()).or_default()));
        move |index| {
            (stream.as_mut()).is_none_or(|(first, runs)| insert(runs, first.saturating_add(index)))
        }
    }
}

fn insert(runs: &mut BTreeMap<u64, u64>, number: u64) -> bool {
    let start = match runs.range(..=number).next_back() {
        Some((_, &end)) if number < end => return false,
        Some((&start, &end)) if number == end => start,
        _ => number,
    };
    let next = number.saturating_add(1);
    let end = runs.remove(&next).unwrap_or(next);
    runs.insert(start, end);
    true
}

#[cfg(test)]
mod tests {
    use super::Seen;

    #[test]
    fn each_number_of_a_stream_is_new_once_in_any_order() {
        let mut seen = Seen::default();
        let mut new = |id: &str, index| seen.of(Some(id.as_bytes()))(index);
        assert!(new("a:2:1", 0) && new("a:0:2", 0) && new("a:0:2", 1) && new("b:0:1", 0));
        assert!(!new("a:0:3", 0) && !new("a:0:3", 1) && !new("a:0:3", 2));
        assert!(new("not an id", 0) && new("not an id", 0));
        assert_eq!(seen.0["a"].len(), 1);
    }
}
