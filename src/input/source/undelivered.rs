//! The chunks that are stored but not yet delivered, in bounded memory.

use std::collections::VecDeque;

use sdp_engine::ReadingOffsets;
use sdp_formats::provenance::ReadingId;

/// Past either of these, neighbours are merged, and their offsets are committed together.
const MAX_STEPS: usize = 512;
const MAX_OFFSETS: usize = 8192;

/// Once the queues have delivered all that they held at `ends`, these offsets may be committed.
struct Step<Ends> {
    ends: Ends,
    offsets: ReadingOffsets,
}

/// Oldest first.
pub(super) struct Undelivered<Ends> {
    steps: VecDeque<Step<Ends>>,
    offsets: usize,
}

impl<Ends> Undelivered<Ends> {
    pub fn new() -> Self {
        Self {
            steps: VecDeque::new(),
            offsets: 0,
        }
    }

    pub fn push(&mut self, ends: Ends, offsets: ReadingOffsets) {
        self.offsets += offsets.len();
        self.steps.push_back(Step { ends, offsets });
        while self.steps.len() > 2 && (self.steps.len() > MAX_STEPS || self.offsets > MAX_OFFSETS) {
            self.merge_pairs();
        }
    }

    /// The oldest step stays as it is, or under a steady load it might never be reached.
    fn merge_pairs(&mut self) {
        let mut later = self.steps.split_off(1).into_iter();
        while let Some(mut step) = later.next() {
            if let Some(next) = later.next() {
                step.ends = next.ends;
                step.offsets.extend(next.offsets);
            }
            self.steps.push_back(step);
        }
        self.count();
    }

    fn count(&mut self) {
        self.offsets = self.steps.iter().map(|step| step.offsets.len()).sum();
    }

    pub fn oldest(&self) -> Option<(&Ends, &ReadingOffsets)> {
        self.steps.front().map(|step| (&step.ends, &step.offsets))
    }

    /// Takes the oldest step's offsets, if it is delivered.
    pub fn pop_if(&mut self, is_delivered: impl Fn(&Ends) -> bool) -> Option<ReadingOffsets> {
        self.steps.front().filter(|step| is_delivered(&step.ends))?;
        let offsets = self.steps.pop_front()?.offsets;
        self.offsets -= offsets.len();
        Some(offsets)
    }

    pub fn forget(&mut self, is_forgotten: impl Fn(&ReadingId) -> bool) {
        self.steps.retain_mut(|step| {
            step.offsets.retain(|reading, _| !is_forgotten(reading));
            !step.offsets.is_empty()
        });
        self.count();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_is_bounded_and_no_offset_is_given_before_its_own_chunk_is_delivered() {
        for readings_a_chunk in [1, 300] {
            let mut undelivered = Undelivered::new();
            for chunk in 1..=5000 {
                let reading = |at: u64| (ReadingId((chunk + at) % 700), chunk);
                undelivered.push(chunk, (0..readings_a_chunk).map(reading).collect());
                assert!(undelivered.steps.len() <= MAX_STEPS);
                assert!(undelivered.offsets <= MAX_OFFSETS);
            }
            let mut done = ReadingOffsets::new();
            for delivered in 1..=5000 {
                while let Some(offsets) = undelivered.pop_if(|&end| end <= delivered) {
                    assert!(offsets.values().all(|&chunk| chunk <= delivered));
                    done.extend(offsets);
                }
                assert!(!done.is_empty());
            }
            assert_eq!(done.len(), 700);
            assert!(done.values().all(|&chunk| chunk > 5000 - 700));
        }
    }
}
