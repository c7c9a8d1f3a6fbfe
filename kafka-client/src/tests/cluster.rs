//! A mock cluster of one broker, and clients for it.

use std::slice;
use std::thread;
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::Mutex;
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, DefaultProducerContext, Producer as _};
use rdkafka::types::RDKafkaApiKey;
use rdkafka::{ClientConfig, bindings as c};
use sdp_settings::Secret;

use crate::KafkaSettings;
use crate::login::Native;
use crate::producer::{Events, Headers, Observer, Producer, Record, Topic};
use crate::wording::RefusedRequest;

/// It has two partitions.
pub const TOPIC: &str = "points";
pub const BROKER: i32 = 1;
pub const PATIENCE: Duration = Duration::from_secs(30);

/// The cluster lives in this client.
pub struct Cluster(BaseProducer);

impl Cluster {
    pub fn start() -> Self {
        let host = ClientConfig::new()
            .set("test.mock.num.brokers", "1")
            .create();
        let cluster = Self(host.unwrap());
        cluster.mock().create_topic(TOPIC, 2, 1).unwrap();
        cluster
    }

    pub fn mock(&self) -> MockCluster<'_, DefaultProducerContext> {
        self.0.client().mock_cluster().unwrap()
    }

    pub fn settings(&self, given: &[(&str, &str)]) -> KafkaSettings {
        let servers = self.mock().bootstrap_servers();
        let usual = [("bootstrap.servers", &*servers), ("linger.ms", "0")];
        let all = usual.iter().chain(given);
        let properties = all.map(|(name, text)| (name.to_string(), Secret::new(*text)));
        KafkaSettings {
            properties: properties.collect(),
            ..KafkaSettings::default()
        }
    }

    pub fn producer(&self, given: &[(&str, &str)]) -> Producer<Heard> {
        let settings = self.settings(given);
        Producer::create(&settings, settings.client_config(), Heard::default()).unwrap()
    }

    pub fn start_counting(&self) {
        // SAFETY: the client is alive, and has a cluster.
        unsafe { c::rd_kafka_mock_start_request_tracking(self.native()) }
    }

    /// How many the broker has read, whether or not it has answered them.
    pub fn produce_requests(&self) -> usize {
        let mut count = 0;
        // SAFETY: the array is a copy with `count` items, which is destroyed once.
        unsafe {
            let all = c::rd_kafka_mock_get_requests(self.native(), &mut count);
            if count == 0 {
                return 0;
            }
            let keys = slice::from_raw_parts(all, count).iter();
            let keys = keys.map(|request| c::rd_kafka_mock_request_api_key(*request));
            let found = keys
                .filter(|key| *key == RDKafkaApiKey::Produce as i16)
                .count();
            c::rd_kafka_mock_request_destroy_array(all, count);
            found
        }
    }

    fn native(&self) -> *mut c::rd_kafka_mock_cluster_t {
        // SAFETY: the client is alive.
        unsafe { c::rd_kafka_handle_mock_cluster(self.0.native()) }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    Refused(RefusedRequest),
    Report {
        partition: u32,
        index: usize,
        outcome: Result<(), Code>,
    },
}

#[derive(Default)]
pub struct Heard {
    events: Mutex<Vec<Event>>,
    pub errors: Mutex<Vec<(Code, String)>>,
}

impl Observer for Heard {
    fn refused(&self, request: RefusedRequest) {
        self.events.lock().push(Event::Refused(request));
    }

    fn error(&self, code: Code, reason: &str) {
        self.errors.lock().push((code, reason.into()));
    }

    fn report(&self, partition: u32, index: usize, outcome: Result<(), Code>) {
        self.events.lock().push(Event::Report {
            partition,
            index,
            outcome,
        });
    }
}

pub fn record(partition: u32, index: usize) -> Record<'static> {
    Record {
        partition,
        key: None,
        body: Some(Bytes::from_static(b"{}")),
        headers: Headers::with_capacity(0),
        timestamp_ms: 1,
        index,
    }
}

pub fn send(producer: &Producer<Heard>, record: Record<'_>) {
    Topic::open(producer, TOPIC).unwrap().send(record).unwrap();
}

/// Takes all that the producer tells, up to its next `count` reports. It parks while it waits, so
/// it fails unless librdkafka unparks it.
pub fn until_reports(producer: &Producer<Heard>, count: usize) -> Vec<Event> {
    let (events, deadline) = (Events::of(producer), Instant::now() + PATIENCE);
    let heard = &producer.observer().events;
    let is_report = |event: &&Event| matches!(event, Event::Report { .. });
    loop {
        events.serve();
        if heard.lock().iter().filter(is_report).count() >= count {
            return std::mem::take(&mut heard.lock());
        }
        thread::park_timeout(deadline.saturating_duration_since(Instant::now()));
        assert!(Instant::now() < deadline, "only {:?}", heard.lock());
    }
}

pub fn wait_for<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(Instant::now() < deadline, "waited in vain for {what}");
        thread::sleep(Duration::from_millis(10));
    }
}
