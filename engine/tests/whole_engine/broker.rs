//! A model broker: how it behaves just now, as a whole and for each partition.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sdp_engine::connection::{Connecting, Connection, Connector, Topic};
use sdp_formats::hash::KeyHash;
use tokio::sync::Notify;

use crate::connection::Link;
use crate::host::SimulatedHost;
use crate::ledger::Ledger;
use crate::plan::ms;
use crate::transactions::Transactions;

pub const MAX_PARTITIONS: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    Sound,
    Slow(Duration),
    /// It never answers, until it is given up on.
    Silent,
    /// The broker says that it lacks replicas, and the client retries by itself.
    Blamed,
    Refusing,
    /// It stores, and then says "try again".
    LosingAcks,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    Up,
    Down,
    /// Connections carry nothing, and never recover.
    BlackHole,
}

pub struct Behaviour {
    pub partitions: u32,
    pub hash: KeyHash,
    pub health: [Health; MAX_PARTITIONS],
    pub reach: Reach,
    /// Counts outages. A connection from before one is dead.
    pub outages: u64,
    pub round_trip: Duration,
    pub bytes_per_second: Option<f64>,
    pub link_free_at: Option<Instant>,
    pub max_bytes: usize,
    pub states_max_bytes: bool,
    /// It says which message of a refused request is to blame.
    pub names_culprits: bool,
    pub flying_bytes: usize,
    pub max_flying_bytes: usize,
    pub connects: u64,
    pub messages: u64,
    /// Of the last transaction.
    pub mark: Option<Vec<u8>>,
}

pub struct Broker {
    pub queue: usize,
    pub is_fallback: bool,
    pub behaviour: Mutex<Behaviour>,
    pub changed: Notify,
    pub ledger: Arc<Mutex<Ledger>>,
    pub host: Arc<SimulatedHost>,
}

impl Broker {
    pub fn new(
        (queue, is_fallback): (usize, bool),
        ledger: &Arc<Mutex<Ledger>>,
        host: &Arc<SimulatedHost>,
    ) -> Arc<Self> {
        let behaviour = Behaviour {
            partitions: 1,
            hash: KeyHash::Fnv1a,
            health: [Health::Sound; MAX_PARTITIONS],
            reach: Reach::Up,
            outages: 0,
            round_trip: ms(2),
            bytes_per_second: None,
            link_free_at: None,
            max_bytes: usize::MAX,
            states_max_bytes: false,
            names_culprits: false,
            flying_bytes: 0,
            max_flying_bytes: usize::MAX,
            connects: 0,
            messages: 0,
            mark: None,
        };
        Arc::new(Self {
            queue,
            is_fallback,
            behaviour: Mutex::new(behaviour),
            changed: Notify::new(),
            ledger: ledger.clone(),
            host: host.clone(),
        })
    }

    pub fn change(&self, change: impl FnOnce(&mut Behaviour)) {
        change(&mut self.behaviour.lock());
        self.changed.notify_waiters();
    }

    pub fn set_reach(&self, reach: Reach) {
        self.change(|it| {
            (it.reach, it.outages) = (reach, it.outages + u64::from(reach != Reach::Up))
        });
    }

    pub fn heal(&self) {
        self.change(|it| {
            (it.reach, it.health) = (Reach::Up, [Health::Sound; MAX_PARTITIONS]);
            (it.bytes_per_second, it.link_free_at, it.max_bytes) = (None, None, usize::MAX);
        });
    }
}

pub struct Dialler {
    pub broker: Arc<Broker>,
    pub gathers: bool,
    pub is_exactly_once: bool,
}

impl Connector for Dialler {
    fn connect(&self, topic: Topic, _: usize) -> Connecting {
        let is_transactional = self.is_exactly_once && topic == Topic::Own;
        let (broker, gathers) = (self.broker.clone(), self.gathers);
        broker.behaviour.lock().connects += 1;
        Box::pin(async move {
            let round_trip = broker.behaviour.lock().round_trip;
            broker.host.clock.sleep(2 * round_trip).await;
            let reach = broker.behaviour.lock().reach;
            match reach {
                Reach::Up if is_transactional => {
                    Ok(Connection::committing(Transactions::new(broker)))
                }
                Reach::Up if gathers => Ok(Connection::flushing(Link::new(broker, gathers, topic))),
                Reach::Up => Ok(Connection::streaming(Link::new(broker, gathers, topic))),
                Reach::Down => Err("connection refused".into()),
                Reach::BlackHole => std::future::pending().await,
            }
        })
    }
}
