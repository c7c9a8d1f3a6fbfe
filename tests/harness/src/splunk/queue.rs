//! The collector's queue, which makes it busy when it is full.

use std::time::Instant;

pub struct Queue {
    max_events: f64,
    events_per_second: f64,
    events: f64,
    drained_at: Instant,
}

impl Queue {
    pub fn new(max_events: usize, events_per_second: usize) -> Self {
        Self {
            max_events: max_events as f64,
            events_per_second: events_per_second as f64,
            events: 0.0,
            drained_at: Instant::now(),
        }
    }

    pub(super) fn room(&mut self) -> usize {
        let passed = std::mem::replace(&mut self.drained_at, Instant::now()).elapsed();
        self.events = (self.events - passed.as_secs_f64() * self.events_per_second).max(0.0);
        (self.max_events - self.events) as usize
    }

    pub(super) fn add(&mut self, events: usize) {
        self.events += events as f64;
    }
}
