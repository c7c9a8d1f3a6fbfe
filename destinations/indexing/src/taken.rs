//! The points of one message that the server has taken, and has yet to confirm.

use std::ops::Range;

#[derive(Default)]
pub struct Taken {
    /// Their numbers in their stream.
    pub runs: Vec<Range<u64>>,
    pub undated_points: u64,
}

impl Taken {
    pub fn add(&mut self, number: u64, is_undated: bool) {
        match self.runs.last_mut() {
            Some(run) if run.end == number => run.end += 1,
            _ => self.runs.push(number..number + 1),
        }
        self.undated_points += u64::from(is_undated);
    }
}
