//! What goes wrong. A trouble lasts for a round, and strikes hit the forwarder during it.

use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;
use sdp_harness::{Forwarder, Link, Mode, Signal};

use crate::brokers::FaultyBroker;
use crate::damage;

const SICK_PARTITION: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trouble {
    None,
    BrokerRestart,
    RefusedLogin,
    ClosedPort,
    CutConnections,
    Delay,
    LongLink,
    NarrowLink,
    SickPartition,
    BlackHole,
    LostAnswers,
    FullDisk,
}

impl Trouble {
    pub const ALL: [(Self, &str); 12] = [
        (Self::None, "rounds with a healthy broker"),
        (Self::BrokerRestart, "broker restarts"),
        (Self::RefusedLogin, "refused logins"),
        (Self::ClosedPort, "closed ports"),
        (Self::CutConnections, "rounds of cut connections"),
        (Self::Delay, "delays"),
        (Self::LongLink, "long links"),
        (Self::NarrowLink, "narrow links"),
        (Self::SickPartition, "sick partitions"),
        (Self::BlackHole, "black holes"),
        (Self::LostAnswers, "rounds of lost answers"),
        (Self::FullDisk, "full disks"),
    ];

    pub fn begin(self, broker: &mut dyn FaultyBroker, topics: &[String], rng: &mut Rng) {
        match self {
            Self::None | Self::CutConnections | Self::FullDisk => {}
            Self::BrokerRestart => broker.stop(),
            Self::RefusedLogin => broker.set_refusing_credentials(true),
            Self::ClosedPort => broker.network().set(Mode::Refuse),
            Self::Delay => broker.network().set(Mode::Delay(milliseconds(rng, 100))),
            Self::LongLink => broker.network().set_link(Link::long(rng.u64(20..=200))),
            Self::NarrowLink => {
                let bits_per_second = rng.u64(100_000..=2_000_000);
                broker.network().set_link(Link::narrow(bits_per_second));
            }
            Self::SickPartition => set_sick(broker, topics, true),
            Self::BlackHole => broker.network().set(Mode::BlackHole),
            Self::LostAnswers => broker.network().set(Mode::SwallowAnswers),
        }
    }

    /// For those that do not last by themselves: a drain frees space, and clients reconnect.
    pub fn renew(self, broker: &mut dyn FaultyBroker, forwarder: &Forwarder) {
        match self {
            Self::CutConnections => broker.network().cut(),
            Self::FullDisk => forwarder.disk().fill(),
            _ => {}
        }
    }

    pub fn end(self, broker: &mut dyn FaultyBroker, topics: &[String], forwarder: &Forwarder) {
        match self {
            Self::BrokerRestart => broker.start(),
            Self::RefusedLogin => broker.set_refusing_credentials(false),
            Self::FullDisk => forwarder.disk().free(),
            Self::LongLink | Self::NarrowLink => broker.network().set_link(Link::default()),
            Self::SickPartition => set_sick(broker, topics, false),
            _ => broker.network().set(Mode::Forward),
        }
    }
}

fn set_sick(broker: &mut dyn FaultyBroker, topics: &[String], is_sick: bool) {
    for topic in topics {
        broker.set_sick(topic, SICK_PARTITION, is_sick);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Strike {
    Kill,
    KillDuringStart,
    KillAndDamageCursors,
    KillAndTearTail,
    KillAndFlipByte,
    Freeze,
    Terminate,
}

impl Strike {
    pub const ALL: [(Self, &str); 7] = [
        (Self::Kill, "plain kills"),
        (Self::KillDuringStart, "kills during start-up"),
        (
            Self::KillAndDamageCursors,
            "damaged or deleted cursor stores",
        ),
        (Self::KillAndTearTail, "torn writes"),
        (Self::KillAndFlipByte, "flipped bytes in a log file"),
        (Self::Freeze, "SIGSTOPs"),
        (Self::Terminate, "SIGTERMs"),
    ];

    pub fn kills(self) -> usize {
        match self {
            Self::Freeze | Self::Terminate => 0,
            Self::KillDuringStart => 2,
            _ => 1,
        }
    }

    /// Leaves the forwarder running. Returns the points that it destroyed in `publisher`'s queue.
    pub fn hit(self, forwarder: &mut Forwarder, publisher: &str, rng: &mut Rng) -> Vec<String> {
        let mut destroyed = Vec::new();
        match self {
            Self::Freeze => {
                forwarder.signal(Signal::STOP);
                sleep(milliseconds(rng, 1500));
                forwarder.signal(Signal::CONT);
                return destroyed;
            }
            Self::Terminate => forwarder.stop(),
            _ => forwarder.kill(),
        }
        match self {
            Self::KillDuringStart => {
                forwarder.spawn();
                sleep(milliseconds(rng, 30));
                forwarder.kill();
            }
            Self::KillAndDamageCursors => damage::harm_cursor_store(forwarder, rng.fork()),
            Self::KillAndTearTail => damage::tear_tail(forwarder, publisher, rng.fork()),
            Self::KillAndFlipByte => destroyed = damage::flip(forwarder, publisher, rng.fork()),
            _ => {}
        }
        forwarder.start();
        destroyed
    }
}

pub fn milliseconds(rng: &mut Rng, most: u64) -> Duration {
    Duration::from_millis(rng.u64(..=most))
}
