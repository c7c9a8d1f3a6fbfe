//! What is counted while the process lives. `render` gives each figure its Prometheus name.

mod meter;
mod render;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use sdp_storage::Seals;

use self::meter::Meter;
pub(crate) use self::render::render;
use crate::publisher::Message;

/// Event Hubs' Basic and Standard tiers bill a message once for each of these.
const BILLED_EVENT_BYTES: usize = 64 << 10;

pub(crate) struct QueueMetrics {
    pub stored_points: Counter,
    pub delivered_points: Counter,
    pub delivered_messages: Counter,
    pub delivered_bytes: Counter,
    pub billable_events: Counter,
    pub dropped_points: Counter,
    pub damaged_blocks: Counter,
    pub damaged_points: Counter,
    pub dead_letters: Counter,
    pub disk_errors: Counter,
    pub full_refusals: Counter,
    pub retries: Counter,
    pub splits: Counter,
    pub sync_seconds: Histogram,
    pub delay_seconds: Histogram,
    pub points_in: Meter,
    pub points_out: Meter,
    message_points: Histogram,
    message_bytes: Histogram,
    seals: [(&'static str, Counter); 4],
}

impl Default for QueueMetrics {
    fn default() -> Self {
        Self {
            stored_points: Counter::default(),
            delivered_points: Counter::default(),
            delivered_messages: Counter::default(),
            delivered_bytes: Counter::default(),
            billable_events: Counter::default(),
            dropped_points: Counter::default(),
            damaged_blocks: Counter::default(),
            damaged_points: Counter::default(),
            dead_letters: Counter::default(),
            disk_errors: Counter::default(),
            full_refusals: Counter::default(),
            retries: Counter::default(),
            splits: Counter::default(),
            sync_seconds: Histogram::new([
                0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.5, 2.5,
            ]),
            delay_seconds: Histogram::new([
                0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 1.25, 2.5, 10.0, 60.0, 600.0, 3600.0,
            ]),
            points_in: Meter::default(),
            points_out: Meter::default(),
            message_points: Histogram::new([1.0, 10.0, 50.0, 100.0, 250.0, 500.0, 1000.0, 5000.0]),
            message_bytes: Histogram::new([
                1024.0,
                4096.0,
                16384.0,
                65536.0,
                262_144.0,
                1_048_576.0,
            ]),
            seals: ["count", "bytes", "age", "forced"].map(|cause| (cause, Counter::default())),
        }
    }
}

impl QueueMetrics {
    pub fn count_seals(&self, seals: Seals) {
        let counts = [seals.count, seals.bytes, seals.age, seals.forced];
        for ((_, counter), count) in self.seals.iter().zip(counts) {
            counter.inc_by(count);
        }
    }

    pub fn count_accepted(&self, points: u64) {
        self.stored_points.inc_by(points);
        self.points_in.add(points);
    }

    /// A lake's file counts as one message. Its size is 0 if the lake had all its points already.
    #[cfg(feature = "parquet")]
    pub fn count_file(&self, points: u64, bytes: u64) {
        self.delivered_points.inc_by(points);
        self.delivered_messages.inc_by(u64::from(bytes > 0));
        self.delivered_bytes.inc_by(bytes);
        self.points_out.add(points);
    }

    pub fn count_acked<'a>(&self, acked: impl Iterator<Item = &'a Message>) {
        let (mut points, mut messages, mut bytes, mut events) = (0, 0, 0, 0);
        for message in acked {
            let size = message.size();
            self.message_points.observe(message.id.count as f64);
            self.message_bytes.observe(size as f64);
            points += message.id.count as u64;
            messages += 1;
            bytes += size as u64;
            events += size.div_ceil(BILLED_EVENT_BYTES).max(1) as u64;
        }
        self.delivered_points.inc_by(points);
        self.delivered_messages.inc_by(messages);
        self.delivered_bytes.inc_by(bytes);
        self.billable_events.inc_by(events);
        self.points_out.add(points);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Input {
    Http,
    Kafka,
    File,
    Source,
}

const INPUT_LABELS: [&str; 4] = ["http", "kafka", "file", "source"];

#[derive(Clone, Debug)]
pub struct InputCounters {
    accepted: [Counter; INPUT_LABELS.len()],
    refused: Family<[(&'static str, &'static str); 2], Counter>,
    unacknowledged_requests: Counter,
    duplicate_points: Counter,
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
