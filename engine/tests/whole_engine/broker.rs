//! A model broker: how it behaves just now, as a whole and for each partition.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sdp_formats::hash::KeyHash;
use tokio::sync::Notify;

use crate::host::SimulatedHost;
use crate::ledger::{Channel, Ledger};
use crate::plan::ms;

pub const MAX_PARTITIONS: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    Sound,
    /// It stores at once, and answers this much later.
    Slow(Duration),
    /// It never answers, until it is given up on.
    Silent,
    /// The broker says that it lacks replicas, and the client retries by itself.
    Blamed,
    Refusing,
    /// It stores, and then says "try again".
    LosingAcks,
}

impl Health {
    pub const SICKNESSES: [Self; 4] =
        [Self::Silent, Self::Blamed, Self::Refusing, Self::LosingAcks];

    pub fn is_sick(self) -> bool {
        !matches!(self, Self::Sound | Self::Slow(_))
    }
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
    /// Counts the times that all open connections went bad. One from before refuses all for good.
    pub spoilings: u64,
    /// Counts the moves of its name. The old node goes on working.
    pub moves: u64,
    pub round_trip: Duration,
    pub bytes_per_second: Option<f64>,
    pub link_free_at: Option<Instant>,
    pub max_bytes: usize,
    pub states_max_bytes: bool,
    /// It says which message of a refused request is to blame.
    pub names_culprits: bool,
    pub rejects_poison: bool,
    pub flying_bytes: usize,
    pub max_flying_bytes: usize,
    pub connects: u64,
    pub messages: u64,
    /// Of the last transaction.
    pub mark: Option<Vec<u8>>,
}

pub struct Broker {
    pub is_fallback: bool,
    pub behaviour: Mutex<Behaviour>,
    pub changed: Notify,
    pub ledger: Arc<Mutex<Ledger>>,
    pub host: Arc<SimulatedHost>,
}

impl Broker {
    pub fn new(
        is_fallback: bool,
        ledger: &Arc<Mutex<Ledger>>,
        host: &Arc<SimulatedHost>,
    ) -> Arc<Self> {
        let behaviour = Behaviour {
            partitions: 1,
            hash: KeyHash::Fnv1a,
            health: [Health::Sound; MAX_PARTITIONS],
            reach: Reach::Up,
            outages: 0,
            spoilings: 0,
            moves: 0,
            round_trip: ms(2),
            bytes_per_second: None,
            link_free_at: None,
            max_bytes: usize::MAX,
            states_max_bytes: false,
            names_culprits: false,
            rejects_poison: true,
            flying_bytes: 0,
            max_flying_bytes: usize::MAX,
            connects: 0,
            messages: 0,
            mark: None,
        };
        Arc::new(Self {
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

/// What a connection knows of the broker and of the publisher that it serves.
pub struct Client {
    pub broker: Arc<Broker>,
    pub channel: Channel,
    /// It is a lake, which answers only when it is flushed.
    pub gathers: bool,
    pub send_timeout: Duration,
    pub max_in_flight: Option<usize>,
    /// How many orders the operator had given when the engine asked for the connection.
    pub orders_given: u64,
}
