//! What the inputs count.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Input {
    Http,
    Kafka,
    File,
    Source,
}

pub const INPUT_LABELS: [&str; 4] = ["http", "kafka", "file", "source"];

#[derive(Clone, Debug)]
pub struct InputCounters {
    pub accepted: [Counter; INPUT_LABELS.len()],
    pub refused: Family<[(&'static str, &'static str); 2], Counter>,
    pub unacknowledged_requests: Counter,
    pub duplicate_points: Counter,
}

impl Default for InputCounters {
    fn default() -> Self {
        let counters = Self {
            accepted: Default::default(),
            refused: Family::default(),
            unacknowledged_requests: Counter::default(),
            duplicate_points: Counter::default(),
        };
        // An alert on a rise misses a series that begins at 1.
        for input in [Input::Http, Input::Kafka] {
            for reason in ["invalid", "full", "disk"] {
                counters.refusals(input, reason);
            }
        }
        counters
    }
}

impl InputCounters {
    pub fn accepted(&self, input: Input, points: u64) {
        self.accepted[input as usize].inc_by(points);
    }

    pub fn refused(&self, input: Input, reason: &'static str) {
        self.refusals(input, reason).inc();
    }

    fn refusals(&self, input: Input, reason: &'static str) -> Counter {
        let labels = [("input", INPUT_LABELS[input as usize]), ("reason", reason)];
        self.refused.get_or_create_owned(&labels)
    }

    /// A Kafka request with `acks=0`.
    pub fn unacknowledged_request(&self) {
        self.unacknowledged_requests.inc();
    }

    /// An idempotent producer's retry of points that were stored already.
    pub fn duplicate_points(&self, points: u64) {
        self.duplicate_points.inc_by(points);
    }
}
