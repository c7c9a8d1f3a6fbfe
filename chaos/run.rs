//! One run against one broker.

use std::thread::sleep;
use std::time::{Duration, Instant};

use fastrand::Rng;
use sdp_harness::{Config, Forwarder, Load, Report, SmallDisk, wait_until};

use super::setting::PUBLISHERS;
use crate::brokers::FaultyBroker;
use crate::faults::{Strike, Trouble, milliseconds};
use crate::setting::{Scene, Setting};

#[derive(Clone, Copy, Debug)]
pub enum Length {
    EachTroubleOnce,
    Time(Duration),
    Kills(usize),
}

#[derive(Default)]
pub struct Outcome {
    pub broker: &'static str,
    pub setting: Setting,
    pub elapsed: Duration,
    pub troubles: Vec<Trouble>,
    pub strikes: Vec<Strike>,
    pub deliveries: [Delivery; 2],
}

#[derive(Default)]
pub struct Delivery {
    pub report: Report,
    /// By flipped bytes. The checker does not expect these.
    pub destroyed: Vec<String>,
    /// Dead letters and drops. Nothing here is a reason for either.
    pub given_up: u64,
}

impl Outcome {
    pub fn kills(&self) -> usize {
        self.strikes.iter().map(|strike| strike.kills()).sum()
    }

    pub fn passed(&self) -> bool {
        self.deliveries.iter().all(
            |Delivery {
                 report, given_up, ..
             }| {
                let is_doubled = self.setting == Setting::ExactlyOnce && report.duplicates > 0;
                report.acknowledged > 0 && report.violations() == 0 && *given_up == 0 && !is_doubled
            },
        )
    }

    fn has_reached(&self, length: Length) -> bool {
        match length {
            Length::EachTroubleOnce => self.troubles.len() >= Trouble::ALL.len(),
            Length::Time(duration) => self.elapsed >= duration,
            Length::Kills(kills) => self.kills() >= kills,
        }
    }
}

pub fn run(broker: &mut dyn FaultyBroker, scene: &Scene, seed: u64, length: Length) -> Outcome {
    let topics = PUBLISHERS.map(|_| broker.create_topic(4));
    let mut forwarder = Forwarder::prepare_on(
        &scene.configure(config(broker, &topics)),
        SmallDisk::new(256),
    );
    forwarder.start();
    let load = Load::start(forwarder.http(), 3, 10, Duration::from_millis(30));

    let mut rng = Rng::with_seed(seed);
    let mut troubles = Deck::of(Trouble::ALL.map(|(trouble, _)| trouble).into());
    let mut strikes = Deck::of(Strike::ALL.map(|(strike, _)| strike).into());
    // Exactly-once skips nothing by a log whose bytes have changed, and a replay fails for them.
    if matches!(scene.setting, Setting::ExactlyOnce | Setting::Replay) {
        strikes.cards.retain(|it| *it != Strike::KillAndFlipByte);
    }
    let mut strikes_per_round = 2..=3;
    if let Length::Kills(_) = length {
        // Most kills should meet a forwarder that is busy delivering.
        troubles.cards.extend([Trouble::None; 6]);
        strikes.cards.extend([Strike::Kill; 12]);
        strikes_per_round = 5..=20;
    }

    let started = Instant::now();
    let mut outcome = Outcome {
        broker: broker.kind(),
        setting: scene.setting,
        ..Outcome::default()
    };
    while !outcome.has_reached(length) {
        let trouble = troubles.draw(&mut rng);
        let count = rng.usize(strikes_per_round.clone());
        eprintln!(
            "{:>6.0?}  {trouble:?}, with {count} strikes",
            outcome.elapsed
        );
        scene.stir(&forwarder);
        trouble.begin(broker, &topics, &mut rng);
        for _ in 0..count {
            trouble.renew(broker, &forwarder);
            if scene.setting != Setting::None {
                await_delivery(&forwarder);
            }
            sleep(milliseconds(&mut rng, 600));
            let (strike, victim) = (strikes.draw(&mut rng), rng.usize(..PUBLISHERS.len()));
            let destroyed = strike.hit(&mut forwarder, PUBLISHERS[victim], &mut rng);
            outcome.deliveries[victim].destroyed.extend(destroyed);
            outcome.strikes.push(strike);
        }
        sleep(milliseconds(&mut rng, 600));
        trouble.end(broker, &topics, &forwarder);
        wait_for_recovery(&forwarder, &load);
        outcome.troubles.push(trouble);
        outcome.elapsed = started.elapsed();
    }

    let sent = load.finish();
    wait_until("the replays to end", || {
        !forwarder.admin(&["status"]).stdout.contains("Replaying")
    });
    for (at, delivery) in outcome.deliveries.iter_mut().enumerate() {
        let (name, topic) = (PUBLISHERS[at], &topics[at]);
        forwarder.wait_drained(name);
        let status = forwarder.status(name);
        delivery.given_up = status.dead_points + status.dropped_points;
        delivery.report = scene.check(&sent, at, broker.read(topic), &delivery.destroyed);
    }
    forwarder.stop();
    outcome
}

pub fn config(broker: &dyn FaultyBroker, topics: &[String; 2]) -> Config {
    let [batched, single] = PUBLISHERS;
    Config::new()
        .with("output:\n  default:\n    send-timeout-ms: 5000")
        .forwarder("shutdown-timeout-ms: 1000")
        .publish_to(batched, broker, &topics[0])
        .publisher(batched, "enable-batching: true\nbatch-lanes: 4")
        .publisher(batched, "batch-size: 10\nbatch-max-wait-ms: 100")
        .publish_to(single, broker, &topics[1])
}

/// A transaction's producer and a fallback take a while to start, and a strike should meet them at work.
fn await_delivery(forwarder: &Forwarder) {
    let began = Instant::now();
    while began.elapsed() < Duration::from_secs(2)
        && forwarder.metric(&["delivered_points_total"]) == 0.0
    {
        sleep(Duration::from_millis(30));
    }
}

/// With no restart to help it, it must accept points again and deliver all the older ones.
fn wait_for_recovery(forwarder: &Forwarder, load: &Load) {
    load.wait_for_more(1);
    let ended = Instant::now();
    wait_until("delivery to catch up", || {
        let since_ms = ended.elapsed().as_millis() as u64;
        forwarder
            .statuses()
            .iter()
            .all(|status| status.oldest_age_ms <= Some(since_ms))
    });
}

/// Deals every card once before any comes again, so that a short run meets them all.
struct Deck<T> {
    cards: Vec<T>,
    left: Vec<T>,
}

impl<T: Copy> Deck<T> {
    fn of(cards: Vec<T>) -> Self {
        Self {
            cards,
            left: Vec::new(),
        }
    }

    fn draw(&mut self, rng: &mut Rng) -> T {
        if self.left.is_empty() {
            self.left.clone_from(&self.cards);
        }
        self.left.swap_remove(rng.usize(..self.left.len()))
    }
}
