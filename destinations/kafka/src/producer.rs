//! The producer that a client's threads share, and what it tells them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use rdkafka::error::RDKafkaErrorCode as Code;
use sdp_kafka_client::producer::Observer;
use sdp_kafka_client::wording::RefusedRequest;

use super::health::Health;
use super::partition::Report;
use super::quota::Throttling;

pub(super) type Producer = sdp_kafka_client::producer::Producer<Inbox>;

/// Lives until the producer is destroyed.
pub(super) struct Shared {
    pub health: Mutex<Health>,
    pub servers: String,
    closed: (Mutex<bool>, Condvar),
}

impl Shared {
    pub fn new(servers: &str) -> Self {
        Self {
            health: Mutex::default(),
            servers: servers.into(),
            closed: Default::default(),
        }
    }

    pub fn close(&self) {
        *self.closed.0.lock() = true;
        self.closed.1.notify_all();
    }

    pub fn is_closed(&self) -> bool {
        *self.closed.0.lock()
    }

    pub fn wait_closed(&self, patience: Duration) -> bool {
        let (mut is_closed, change) = (self.closed.0.lock(), &self.closed.1);
        change.wait_while_for(&mut is_closed, |is_closed| !*is_closed, patience);
        *is_closed
    }
}

/// Where the producer's errors and reports go.
pub(super) struct Inbox {
    pub shared: Arc<Shared>,
    /// Each with its partition, and its record's index in the flight.
    pub reports: Mutex<Vec<(u32, usize, Report)>>,
}

impl Observer for Inbox {
    fn refused(&self, request: RefusedRequest) {
        self.shared.health.lock().note_refusal(request);
    }

    fn error(&self, code: Code, reason: &str) {
        self.shared.health.lock().note_error(code, reason);
    }

    fn statistics(&self, json: &[u8]) {
        if let Some(throttling) = Throttling::in_statistics(json, Instant::now()) {
            self.shared.health.lock().note_throttling(throttling);
        }
    }

    fn report(&self, partition: u32, index: usize, outcome: Result<(), Code>) {
        let report = match outcome {
            Ok(()) => Report::Acked,
            // librdkafka hides the request's error when Kafka names several records.
            Err(Code::InvalidRecord) if self.shared.health.lock().is_time_refused(partition) => {
                Report::Mistimed
            }
            Err(code) => Report::Failed(code),
        };
        self.reports.lock().push((partition, index, report));
    }
}
