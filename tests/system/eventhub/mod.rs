//! What is particular to the Event Hubs publisher, against the stand-in in `tests/eventhub`.

mod compaction;
mod faults;
mod kafka_endpoint;
mod login;
mod official_client;
mod partitions;
mod renewal;
mod throttling;
mod websockets;

use sdp_harness::{Broker, Checker, Config, EventHub, Forwarder, Report, points, wait_until};

/// A hub of four partitions, and a configuration whose publisher `out` sends to it.
struct Site {
    namespace: EventHub,
    hub: String,
}

impl Site {
    fn new() -> Self {
        let mut namespace = EventHub::new();
        let hub = namespace.create_topic(4);
        Self { namespace, hub }
    }

    fn config(&self) -> Config {
        Config::new().publish_to("out", &self.namespace, &self.hub)
    }

    fn configure(&self, settings: serde_json::Value) {
        self.namespace.configure_hub(&self.hub, settings);
    }

    fn count(&self, name: &str) -> u64 {
        self.namespace.hub_count(&self.hub, name)
    }

    fn events(&self) -> Vec<sdp_harness::Message> {
        self.namespace.read(&self.hub)
    }

    #[track_caller]
    fn assert_delivers(&self, config: &Config) {
        let forwarder = Forwarder::run(config);
        let sent = points(0..50);
        forwarder.send(&sent);
        self.report(&forwarder, &sent).assert_exactly_once();
    }

    /// Compares the hub with what was sent, once the forwarder thinks that it is done.
    #[track_caller]
    fn report(&self, forwarder: &Forwarder, sent: &[String]) -> Report {
        forwarder.wait_drained("out");
        Checker::of(sent).check(&self.events())
    }
}

/// What `check --connect` prints when it fails.
#[track_caller]
fn refusal(config: &Config) -> String {
    let finished = Forwarder::prepare(config).execute(&["check", "--connect"]);
    assert_eq!(finished.code, Some(1), "{finished:?}");
    finished.stdout + &finished.stderr
}

#[track_caller]
fn assert_says(output: &str, expected: &str) {
    assert!(output.contains(expected), "no {expected:?} in: {output}");
}

/// Waits until status gives `cause`.
#[track_caller]
fn wait_cause(forwarder: &Forwarder, cause: &str) {
    wait_until(&format!("status to say {cause:?}"), || {
        (forwarder.status("out").last_error).is_some_and(|error| error.contains(cause))
    });
}
