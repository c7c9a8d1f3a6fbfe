//! Which of each stream's numbers one flush was sent.
//!
//! A file's name gives a range of numbers, and says that the lake holds them. While new points go
//! ahead of a backlog, a flush has both, with a gap between them that comes later. Each stretch
//! therefore gets files of its own, so that no name claims the gap.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use sdp_formats::message::BatchId;
use sdp_storage::Stream;

/// A replay may have any number of gaps, and must not make a file for each.
const MAX_STRETCHES: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stretch {
    first: u64,
    last: u64,
    /// Some of its numbers may not have been sent, as it was joined across a gap.
    pub has_gaps: bool,
}

/// All numbers, with no promise that they were sent.
impl Default for Stretch {
    fn default() -> Self {
        Self {
            first: 0,
            last: u64::MAX,
            has_gaps: true,
        }
    }
}

impl Stretch {
    pub fn numbers(self) -> RangeInclusive<u64> {
        self.first..=self.last
    }

    /// How many numbers lie between it and one that starts no earlier.
    fn gap_to(self, next: Self) -> u64 {
        next.first.saturating_sub(self.last).saturating_sub(1)
    }
}

/// Each stream's stretches are in ascending order, with a gap after each.
#[derive(Default)]
pub struct Stretches(BTreeMap<Stream, Vec<Stretch>>);

impl Stretches {
    pub fn add(&mut self, id: BatchId) {
        let stretches = self.0.entry(id.stream).or_default();
        let at = stretches.partition_point(|it| it.first <= id.first);
        let new = Stretch {
            first: id.first,
            last: id.first + (id.count as u64).saturating_sub(1),
            has_gaps: false,
        };
        stretches.insert(at, new);
        while let Some((gap, at)) = narrowest_gap(stretches)
            && (gap == 0 || stretches.len() > MAX_STRETCHES)
        {
            let next = stretches.remove(at + 1);
            let joined = &mut stretches[at];
            joined.last = joined.last.max(next.last);
            joined.has_gaps |= next.has_gaps || gap > 0;
        }
    }

    pub fn of(&self, stream: Stream) -> &[Stretch] {
        self.0.get(&stream).map_or(&[], Vec::as_slice)
    }
}

/// Returns its width, and the index of the stretch before it.
fn narrowest_gap(stretches: &[Stretch]) -> Option<(u64, usize)> {
    let gaps = stretches.windows(2).map(|pair| pair[0].gap_to(pair[1]));
    gaps.zip(0..).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stretches_of(sent: &[RangeInclusive<u64>]) -> Vec<(RangeInclusive<u64>, bool)> {
        let (stream, mut stretches) = (Stream { run: 1, lane: 0 }, Stretches::default());
        for numbers in sent {
            stretches.add(BatchId {
                stream,
                first: *numbers.start(),
                count: numbers.clone().count(),
            });
        }
        let all = stretches.of(stream).iter();
        all.map(|it| (it.numbers(), it.has_gaps)).collect()
    }

    #[test]
    fn old_and_new_batches_in_turn_make_two_stretches_until_they_meet() {
        let mut sent = vec![500..=509, 0..=99, 510..=519, 100..=199, 100..=149];
        assert_eq!(stretches_of(&sent), [(0..=199, false), (500..=519, false)]);
        sent.push(200..=499);
        assert_eq!(stretches_of(&sent), [(0..=519, false)]);
    }

    #[test]
    fn beyond_the_limit_the_nearest_are_joined_and_say_so() {
        let sent = [0..=0, 100..=100, 102..=102, 200..=200, 300..=300];
        let expected = [
            (0..=0, false),
            (100..=102, true),
            (200..=200, false),
            (300..=300, false),
        ];
        assert_eq!(stretches_of(&sent), expected);
    }
}
