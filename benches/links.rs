//! How fast a backlog drains to a broker that is far away.

use std::thread;
use std::time::{Duration, Instant};

use sdp_harness::{Broker, Config, EventHub, Forwarder, Kafka, Link, PATIENCE, Proxy, Pulsar};

use crate::bench::Bench;
use crate::measure::{median, rounded, table};
use crate::senders;
use crate::sink::TOPIC;
use crate::workload::{Tally, Workload};

const ROUND_TRIPS_MS: [u64; 5] = [0, 20, 50, 100, 200];

struct Rows<B> {
    name: &'static str,
    start: fn() -> B,
    proxy: fn(&mut B) -> &mut Proxy,
    /// Batches have as many lanes.
    partitions: &'static [u32],
    /// With batching on, and off.
    points: [usize; 2],
}

pub fn run(bench: &Bench) {
    let headings = ROUND_TRIPS_MS.map(|it| format!("{it} ms")).join(" | ");
    table(
        "Points/s drained, by round trip",
        &format!("Broker | Partitions | Batching | {headings}"),
    );
    let wants = |broker| bench.brokers.iter().any(|it| it == broker);
    if wants("kafka") {
        let kafka = Rows {
            name: "Apache Kafka",
            start: Kafka::private,
            proxy: Kafka::proxy,
            partitions: &[1, 32],
            points: [600_000, 200_000],
        };
        kafka.print(bench);
    }
    if wants("pulsar") {
        let pulsar = Rows {
            name: "Apache Pulsar",
            start: Pulsar::private,
            proxy: Pulsar::proxy,
            partitions: &[1],
            points: [600_000, 100_000],
        };
        pulsar.print(bench);
    }
    if wants("eventhub") {
        let event_hubs = Rows {
            name: "The Event Hubs stand-in",
            start: EventHub::new,
            proxy: EventHub::proxy,
            partitions: &[1, 32],
            points: [200_000, 120_000],
        };
        event_hubs.print(bench);
    }
}

impl<B: Broker> Rows<B> {
    fn print(&self, bench: &Bench) {
        for &partitions in self.partitions {
            let batched = format!("enable-batching: true\nbatch-lanes: {partitions}");
            for (batching, config, points) in [
                ("on", Config::new().sdp(&batched), self.points[0]),
                ("off", Config::new(), self.points[1]),
            ] {
                let cells = self.row(bench, (&config, partitions), &bench.workload.first(points));
                println!("| {} | {partitions} | {batching} | {cells} |", self.name);
            }
        }
    }

    /// A broker keeps all that it gets, so each row has a new one, warmed by one drain.
    fn row(&self, bench: &Bench, setup: (&Config, u32), workload: &Workload) -> String {
        let mut broker = (self.start)();
        let (_, mut last_topic) = drain(&mut broker, setup, workload);
        let cells = ROUND_TRIPS_MS.map(|round_trip_ms| {
            (self.proxy)(&mut broker).set_link(Link::long(round_trip_ms));
            rounded(median((0..bench.runs).map(|_| {
                let rate;
                (rate, last_topic) = drain(&mut broker, setup, workload);
                rate
            })))
        });
        // Reading back takes longer than draining, so the other runs count acks only.
        let mut arrived = Tally::default();
        (broker.read(&last_topic).iter()).for_each(|message| arrived.add(message.body()));
        assert_eq!(arrived, workload.tally());
        cells.join(" | ")
    }
}

/// The rate from the first ack to the last, and the topic.
fn drain(
    broker: &mut impl Broker,
    (config, partitions): (&Config, u32),
    workload: &Workload,
) -> (f64, String) {
    let topic = broker.create_topic(partitions);
    let forwarder = Forwarder::run(&config.clone().publish_to(TOPIC, broker, &topic));
    forwarder.admin(&["pause", TOPIC]);
    senders::http(forwarder.http().0, workload);
    // The last batches are sealed by their wait.
    thread::sleep(Duration::from_secs(1));
    forwarder.admin(&["resume", TOPIC]);

    let resumed = Instant::now();
    let reach = |goal: f64| loop {
        let delivered = forwarder.metric(&["delivered_points_total"]);
        if delivered >= goal {
            break (delivered, Instant::now());
        }
        assert!(resumed.elapsed() < PATIENCE, "{}", forwarder.log());
        thread::sleep(Duration::from_millis(10));
    };
    let ((first, began), (last, ended)) = (reach(1.0), reach(workload.points() as f64));
    ((last - first) / (ended - began).as_secs_f64(), topic)
}
