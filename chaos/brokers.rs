use clap::ValueEnum;
use sdp_harness::{Broker, EventHub, Kafka, Proxy, Pulsar};

/// A broker of this run's own, behind a proxy.
pub trait Target: Broker {
    fn network(&mut self) -> &mut Proxy;
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Kind {
    Kafka,
    Pulsar,
    /// The stand-in.
    Eventhub,
}

impl Kind {
    pub fn start(self) -> Box<dyn Target> {
        match self {
            Self::Kafka => Box::new(Kafka::private()),
            Self::Pulsar => Box::new(Pulsar::private()),
            Self::Eventhub => Box::new(EventHub::new()),
        }
    }
}

impl Target for Kafka {
    fn network(&mut self) -> &mut Proxy {
        self.proxy()
    }
}

impl Target for Pulsar {
    fn network(&mut self) -> &mut Proxy {
        self.proxy()
    }
}

impl Target for EventHub {
    fn network(&mut self) -> &mut Proxy {
        self.proxy()
    }
}
