//! `delivery: exactly-once` beside the default, into Apache Kafka.

use std::thread;
use std::time::{Duration, Instant};

use sdp_harness::{Broker, Forwarder, Kafka, points};

use crate::bench::Bench;
use crate::brokers;
use crate::contender::our_config;
use crate::measure::{Cost, median, table};
use crate::sink::TOPIC;
use crate::workload::Tally;

const MODES: [&str; 2] = ["at-least-once", "exactly-once"];
const REQUESTS: usize = 50;

pub fn run(bench: &Bench) {
    let mut kafka = Kafka::private();
    let mut run = |batching: bool, mode: &str| {
        let topic = kafka.create_topic(1);
        let settings = format!("enable-batching: {batching}\ndelivery: {mode}");
        let forwarder =
            Forwarder::run(&our_config(kafka.address(), &topic).publisher(TOPIC, &settings));
        // Neither is to be charged for connecting.
        forwarder.http().post("?ack=broker", "{}\n".repeat(100));
        let (cost, mut arrived) = (
            brokers::deliver(&forwarder, &bench.workload),
            Tally::default(),
        );
        forwarder.wait_drained(TOPIC);
        kafka
            .read(&topic)
            .iter()
            .for_each(|message| arrived.add(message.body()));
        assert_eq!(arrived, bench.workload.tally());
        (cost, delay_ms(&forwarder))
    };
    // The JVM compiles as it goes.
    MODES.iter().for_each(|mode| _ = run(true, mode));
    table(
        "Exactly-once, into Apache Kafka",
        &format!(
            "Batching | Delivery | {} | Share of the rate | Delay, ms",
            Cost::HEADINGS
        ),
    );
    for batching in [true, false] {
        let runs: Vec<_> = (0..bench.runs)
            .map(|_| MODES.map(|mode| run(batching, mode)))
            .collect();
        let cost = |at: usize| Cost::median(&Vec::from_iter(runs.iter().map(|it| it[at].0)));
        for (at, mode) in MODES.iter().enumerate() {
            let (share, delay) = (
                cost(at).rate / cost(0).rate,
                median(runs.iter().map(|it| it[at].1)),
            );
            let batching = if batching { "on" } else { "off" };
            println!(
                "| {batching} | {mode} | {} | {:.0}% | {delay:.1} |",
                cost(at).cells(),
                100.0 * share
            );
        }
    }
}

/// From sending one full batch to an idle forwarder until the broker's ack.
fn delay_ms(forwarder: &Forwarder) -> f64 {
    let batch = points(0..100).join("\n");
    median((0..REQUESTS).map(|_| {
        thread::sleep(Duration::from_millis(20));
        let began = Instant::now();
        assert_eq!(
            forwarder.http().post("?ack=broker", batch.clone()).status,
            200
        );
        began.elapsed().as_secs_f64() * 1e3
    }))
}
