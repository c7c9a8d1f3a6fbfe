use clap::ValueEnum;
use sdp_harness::{Broker, EventHub, Kafka, KafkaCluster, Proxy, Pulsar};
use serde_json::json;

/// A broker of this run's own, behind a proxy.
pub trait FaultyBroker: Broker {
    fn network(&mut self) -> &mut Proxy;

    /// While sick, the partition takes nothing and the topic's others work.
    fn set_sick(&mut self, topic: &str, partition: u32, is_sick: bool);
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Kind {
    Kafka,
    /// Three nodes, of which a fault strikes one at a time.
    Cluster,
    Pulsar,
    /// The stand-in.
    Eventhub,
}

impl Kind {
    pub fn start(self) -> Box<dyn FaultyBroker> {
        match self {
            Self::Kafka => Box::new(Kafka::private()),
            Self::Cluster => Box::new(KafkaCluster::start()),
            Self::Pulsar => Box::new(Pulsar::private()),
            Self::Eventhub => Box::new(EventHub::new()),
        }
    }
}

impl FaultyBroker for Kafka {
    fn network(&mut self) -> &mut Proxy {
        self.proxy()
    }

    fn set_sick(&mut self, topic: &str, partition: u32, is_sick: bool) {
        self.set_lacking_replica(topic, partition, is_sick);
    }
}

impl FaultyBroker for KafkaCluster {
    fn network(&mut self) -> &mut Proxy {
        self.proxy()
    }

    /// With the node that leads it out of reach.
    fn set_sick(&mut self, _: &str, _: u32, is_sick: bool) {
        self.set_silent(is_sick);
    }
}

impl FaultyBroker for Pulsar {
    fn network(&mut self) -> &mut Proxy {
        self.proxy()
    }

    fn set_sick(&mut self, topic: &str, partition: u32, is_sick: bool) {
        self.set_held(topic, partition, is_sick);
    }
}

impl FaultyBroker for EventHub {
    fn network(&mut self) -> &mut Proxy {
        self.proxy()
    }

    fn set_sick(&mut self, topic: &str, partition: u32, is_sick: bool) {
        let outcomes = json!({partition.to_string(): is_sick.then_some("internal-error")});
        self.configure_hub(topic, json!({"partitionOutcomes": outcomes}));
    }
}
