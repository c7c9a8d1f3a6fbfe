//! Delivery to the Splunk stand-in, as its acknowledgements take longer.

use std::thread;
use std::time::Duration;

use sdp_harness::{Config, Forwarder, Splunk};

use crate::bench::Bench;
use crate::brokers;
use crate::measure::{Cost, table};
use crate::sink::TOPIC;
use crate::workload::{Tally, Workload};

pub fn run(bench: &Bench) {
    table(
        "The Splunk stand-in, from the first point to the last ack",
        &format!("It acknowledges | max-memory | {}", Cost::HEADINGS),
    );
    for (when, seconds, memory) in [
        ("At once", 0, "256MiB"),
        ("After 12 s", 12, "256MiB"),
        ("After 12 s", 12, "64MiB"),
    ] {
        let measure = || deliver(&bench.workload, Duration::from_secs(seconds), memory);
        let cost = Cost::median_of(bench.runs, measure);
        println!("| {when} | {memory} | {} |", cost.cells());
    }
}

fn deliver(workload: &Workload, ack_delay: Duration, memory: &str) -> Cost {
    let splunk = Splunk::with_indexers(1);
    splunk.collector().ack_delay = ack_delay;
    let config = Config::new()
        .forwarder(&format!("max-memory: {memory}"))
        .publish_to(TOPIC, &splunk, Splunk::DEFAULT_INDEX);
    let forwarder = Forwarder::run(&config);
    let mut arrived = Tally::default();
    let cost = thread::scope(|scope| {
        let delivering = scope.spawn(|| brokers::deliver(&forwarder, workload));
        // The stand-in would otherwise keep every event in memory.
        loop {
            let is_over = delivering.is_finished();
            let events = std::mem::take(&mut splunk.collector().indexed);
            (events.iter()).for_each(|it| arrived.add(it.event.get().as_bytes()));
            if is_over {
                return delivering.join().unwrap();
            }
            thread::sleep(Duration::from_millis(200));
        }
    });
    assert_eq!(arrived, workload.tally());
    cost
}
