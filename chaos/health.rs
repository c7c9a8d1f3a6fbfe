//! Each trouble and strike by itself, as the operator sees it. `admin health` must fail while
//! points are held or lost and pass once that is mended, and an alert must follow.

use std::time::Duration;

use fastrand::Rng;
use sdp_harness::{Faults, Forwarder, Link, Load, Scrape, Signal, SmallDisk, wait_for, wait_until};

use crate::brokers::FaultyBroker;
use crate::faults::{Strike, Trouble};
use crate::run::config;
use crate::setting::PUBLISHERS;

/// The narrowest that a run draws, which carries less than the senders send.
const NARROWEST_LINK: u64 = 100_000;

struct Watch<'a> {
    broker: &'a mut dyn FaultyBroker,
    topics: [String; 2],
    forwarder: Forwarder,
    faults: Faults,
    load: Load,
    healthy: Scrape,
    rng: Rng,
}

/// Panics at the first wrong answer.
pub fn check(broker: &mut dyn FaultyBroker, seed: u64) {
    let topics = PUBLISHERS.map(|_| broker.create_topic(4));
    let (forwarder, faults) =
        Faults::run_on_small_disk(&config(broker, &topics), SmallDisk::new(256));
    let mut watch = Watch {
        load: Load::start(forwarder.http(), 3, 10, Duration::from_millis(30)),
        healthy: wait_for("health", || {
            Some(forwarder.scrape()).filter(|it| it.causes().is_empty())
        }),
        rng: Rng::with_seed(seed),
        broker,
        topics,
        forwarder,
        faults,
    };
    Trouble::ALL
        .into_iter()
        .for_each(|(trouble, _)| watch.trouble(trouble));
    Strike::ALL
        .into_iter()
        .for_each(|(strike, _)| watch.strike(strike));
}

impl Watch<'_> {
    fn trouble(&mut self, trouble: Trouble) {
        trouble.begin(self.broker, &self.topics, &mut self.rng);
        let causes: &[&str] = match trouble {
            Trouble::None | Trouble::Delay | Trouble::LongLink => &[],
            Trouble::NarrowLink => {
                self.broker.network().set_link(Link::narrow(NARROWEST_LINK));
                &["falling_behind", "retrying"]
            }
            Trouble::BrokerRestart
            | Trouble::RefusedLogin
            | Trouble::ClosedPort
            | Trouble::CutConnections
            | Trouble::SickPartition
            | Trouble::BlackHole
            | Trouble::LostAnswers => &["retrying", "falling_behind"],
            Trouble::FullDisk => &["no_room", "disk_error", "full"],
        };
        if causes.is_empty() {
            // Points flow, and health must not cry wolf.
            self.load.wait_for_more(500);
            self.expect_recovery();
        } else {
            self.expect_failure(trouble, causes, |watch| {
                trouble.renew(watch.broker, &watch.forwarder)
            });
        }
        trouble.end(self.broker, &self.topics, &self.forwarder);
        self.expect_recovery();
    }

    fn strike(&mut self, strike: Strike) {
        match strike {
            Strike::Kill | Strike::Terminate => {
                match strike {
                    Strike::Kill => self.forwarder.kill(),
                    _ => self.forwarder.stop(),
                }
                self.expect_down(strike);
                self.forwarder.start();
            }
            Strike::Freeze => {
                self.forwarder.signal(Signal::STOP);
                self.expect_down(strike);
                self.forwarder.signal(Signal::CONT);
            }
            // Beyond their kill, these lose no acknowledged point.
            Strike::KillDuringStart | Strike::KillAndDamageCursors | Strike::KillAndTearTail => {
                strike.hit(&mut self.forwarder, PUBLISHERS[0], &mut self.rng);
            }
            Strike::KillAndFlipByte => {
                Trouble::ClosedPort.begin(self.broker, &self.topics, &mut self.rng);
                wait_until("a flipped byte to cost points", || {
                    self.load.wait_for_more(200);
                    !strike
                        .hit(&mut self.forwarder, PUBLISHERS[0], &mut self.rng)
                        .is_empty()
                });
                Trouble::ClosedPort.end(self.broker, &self.topics, &self.forwarder);
                self.expect_failure(strike, &["damage"], |_| {});
                self.faults.skip_minutes(12);
                self.forwarder.restart();
                assert!(self.forwarder.scrape().causes().contains("damage"));
            }
        }
        self.expect_recovery();
    }

    fn expect_down(&self, strike: Strike) {
        assert!(!self.forwarder.is_healthy(), "{strike:?}");
        self.healthy.assert_alert_follows(&Scrape::failed());
        eprintln!("health: {strike:?} fails it, and alerts");
    }

    /// `renew` keeps up a fault that does not last by itself.
    fn expect_failure(
        &mut self,
        fault: impl std::fmt::Debug,
        causes: &[&str],
        renew: impl Fn(&mut Self),
    ) {
        let scrape = wait_for(&format!("health to fail for {fault:?}"), || {
            renew(self);
            let scrape = self.forwarder.scrape();
            let has_cause = causes.iter().any(|it| scrape.causes().contains(it));
            (has_cause && !self.forwarder.is_healthy()).then_some(scrape)
        });
        self.healthy.assert_alert_follows(&scrape);
        eprintln!(
            "health: {fault:?} fails it with {:?}, and alerts",
            scrape.causes()
        );
    }

    /// Only damage, which a kill can leave too, may take 15 minutes to pass.
    fn expect_recovery(&mut self) {
        self.load.wait_for_more(1);
        wait_until("health to pass", || {
            if self.forwarder.scrape().causes() == ["damage"].into() {
                self.faults.skip_minutes(15);
            }
            let is_current = |it: &sdp_harness::Status| it.oldest_age_ms <= Some(2000);
            self.forwarder.statuses().iter().all(is_current) && self.forwarder.is_healthy()
        });
    }
}
