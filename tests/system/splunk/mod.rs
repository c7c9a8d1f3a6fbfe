//! Against a stand-in that follows Splunk's documented answers.

mod acks;
mod answers;
mod busy;
mod network;
mod restarts;
mod token;

use sdp_harness::{Broker, Checker, Config, Forwarder, Splunk, wait_until};

const OUT: &str = "out";
const PROJECT: &str = env!("CARGO_MANIFEST_DIR");

/// A publisher to a new index, and that index's name.
fn configure(splunk: &mut Splunk, batch_size: usize, settings: &str) -> (Config, String) {
    let index = splunk.create_topic(1);
    let config = Config::new()
        .batching(batch_size, 50)
        .publish_to(OUT, splunk, &index);
    (config.publisher(OUT, settings), index)
}

fn run(splunk: &mut Splunk, settings: &str) -> (Forwarder, String) {
    let (config, index) = configure(splunk, 100, settings);
    (Forwarder::run(&config), index)
}

fn wait_taken(splunk: &Splunk, events: usize) {
    wait_until("Splunk to take the events", || {
        splunk.collector().taken_events >= events
    });
}

fn assert_each_once(splunk: &Splunk, index: &str, sent: &[String]) {
    let report = Checker::of(sent).check(&splunk.read(index));
    // Splunk keeps no order, and the stand-in cannot tell which of two runs came first.
    let faults = report.violations() - report.out_of_order + report.duplicates;
    assert_eq!((report.arrived, faults), (sent.len(), 0), "{report:?}");
}
