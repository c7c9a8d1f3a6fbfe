//! The rate of each publisher, until its broker's last ack.

use std::thread;
use std::time::{Duration, Instant};

use sdp_harness::{Broker, Config, EventHub, Forwarder, Kafka, PATIENCE, Pulsar};

use crate::bench::Bench;
use crate::measure::{Cost, table};
use crate::senders;
use crate::sink::TOPIC;
use crate::workload::{Tally, Workload};

/// The stand-in for Event Hubs keeps every message in memory, to be read back.
const POINTS: usize = 300_000;

pub fn deliver(forwarder: &Forwarder, workload: &Workload) -> Cost {
    deliver_some(forwarder, workload, workload.points())
}

/// Ends once so many of the workload's `points` are delivered.
pub fn deliver_some(forwarder: &Forwarder, workload: &Workload, points: usize) -> Cost {
    let delivered = || forwarder.metric(&["delivered_points_total"]);
    let goal = delivered() + points as f64;
    Cost::of(forwarder.pid(), points, || {
        senders::http(forwarder.http().0, workload);
        let began = Instant::now();
        while delivered() < goal {
            assert!(began.elapsed() < PATIENCE, "{}", forwarder.log());
            thread::sleep(Duration::from_millis(10));
        }
        Instant::now()
    })
}

pub fn run(bench: &Bench) {
    table("Publishers", &format!("Broker | {}", Cost::HEADINGS));
    let workload = bench.workload.first(POINTS);
    let measure = |name: &str, broker: &mut dyn Broker| {
        let cost = Cost::median_of(bench.runs, || {
            let topic = broker.create_topic(1);
            let config = Config::new()
                .batching(100, 1000)
                .publish_to(TOPIC, broker, &topic);
            let (cost, mut arrived) = (
                deliver(&Forwarder::run(&config), &workload),
                Tally::default(),
            );
            broker
                .read(&topic)
                .iter()
                .for_each(|message| arrived.add(message.body()));
            assert_eq!(arrived, workload.tally());
            cost
        });
        println!("| {name} | {} |", cost.cells());
    };
    measure("Apache Kafka, with SCRAM", &mut Kafka::private());
    measure("Apache Pulsar, with a token", &mut Pulsar::private());
    measure("The Event Hubs stand-in, with TLS", &mut EventHub::new());
}
