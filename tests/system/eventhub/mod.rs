//! What is particular to the Event Hubs publisher, against the stand-in in `tests/eventhub`.

mod compaction;
mod faults;
mod kafka_endpoint;
mod login;
mod official_client;
mod partitions;
mod throttling;

use sdp_harness::{Broker, Checker, Config, EventHub, Forwarder, Report};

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

    /// Compares the hub with what was sent, once the forwarder thinks that it is done.
    #[track_caller]
    fn report(&self, forwarder: &Forwarder, sent: &[String]) -> Report {
        forwarder.wait_drained("out");
        Checker::of(sent).check(&self.events())
    }
}
