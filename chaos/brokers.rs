use clap::ValueEnum;
use sdp_harness::{Broker, Kafka, Proxy};

/// A broker of this run's own, behind a proxy.
pub trait Target: Broker {
    fn network(&mut self) -> &mut Proxy;
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Kind {
    Kafka,
}

impl Kind {
    pub fn start(self) -> Box<dyn Target> {
        match self {
            Self::Kafka => Box::new(Kafka::private()),
        }
    }
}

impl Target for Kafka {
    fn network(&mut self) -> &mut Proxy {
        self.proxy()
    }
}
