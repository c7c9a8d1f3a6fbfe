//! `backlog: fresh-first`: an outage, and then a link of about twice the live rate. New points must
//! be current while the backlog drains, through stops and crashes too.

use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;

use super::setup::new_world;
use crate::broker::Reach;
use crate::disk::Fault;
use crate::plan::{Plan, ms, one_in, pick};
use crate::senders::Habits;
use crate::world::World;

/// A point of 550 bytes on average, twice a second, and a batch's key and brackets.
const LIVE_BYTES_PER_SECOND: f64 = 1150.0;
/// From the link's return until new points are current.
const CATCH_UP_TIME: Duration = Duration::from_secs(15);
const MAX_DELAY: Duration = Duration::from_secs(5);
/// A start may find a backlog too young to pass, which then goes in order.
const MAX_DELAY_AFTER_A_START: Duration = Duration::from_secs(13);

pub fn run(seed: u64, rng: &mut Rng, is_verbose: bool) -> World {
    let mut plan = Plan::plain();
    // What may be in flight then crosses the link in a second or two, as it would at full scale.
    (plan.memory.least_share_bytes, plan.memory.publisher_bytes) = (16 << 10, 16 << 10);
    plan.memory.idle_publisher_bytes = 0;
    plan.extras[0].is_fresh_first = true;
    let publisher = &mut plan.publishers[0];
    publisher.batching.enabled = rng.bool();
    publisher.batching.lanes = pick(rng, &[1, 2, 4]);
    publisher.batching.max_wait = pick(rng, &[ms(0), ms(1000)]);
    publisher.queue.max_bytes = pick(rng, &[200_000, publisher.queue.max_bytes]);
    publisher.max_in_flight = pick(rng, &[None, None, Some(3)]);
    let mut world = new_world(seed, plan, rng, is_verbose);
    world.count("backlogs that new points pass");
    let broker = world.brokers[0].clone();
    broker.change(|it| it.round_trip = it.round_trip.min(ms(40)));
    broker.set_reach(Reach::Down);
    world.start();
    world.add_sender(Habits {
        requests: u32::MAX,
        points_per_request: 1..2,
        keys: 0..10,
        pause_ms: 500..501,
        padding: 1000,
        ..Habits::default()
    });
    world.run_for(ms(rng.u64(30_000..36_000)));
    broker.heal();
    broker.change(|it| it.bytes_per_second = Some(2.0 * LIVE_BYTES_PER_SECOND));
    let returned_at = world.now();

    let mut restarts = Vec::new();
    for _ in 0..3 {
        world.run_for(ms(rng.u64(7000..11_000)));
        if one_in(rng, 4) {
            let (began, mut unsettled) = (world.now(), Duration::ZERO);
            match rng.u32(..5) {
                0 | 1 => world.restart(),
                2 => {
                    world.lose_cursors();
                    // It takes an ack to learn again that there is a backlog.
                    unsettled = MAX_DELAY;
                }
                _ => world.crash(pick(rng, &[Fault::PowerCut, Fault::Kill])),
            }
            world.count("restarts while new points pass a backlog");
            restarts.push(began..world.now() + unsettled);
        }
    }
    world.silence_senders();
    world.run_for(MAX_DELAY_AFTER_A_START);
    check_new_points_are_current(&world, returned_at + CATCH_UP_TIME, &restarts);
    world
}

fn check_new_points_are_current(world: &World, since: Duration, restarts: &[Range<Duration>]) {
    let mut ledger = world.ledger.lock();
    let mut current = 0;
    for (serial, passage) in ledger.passages(0).filter(|(_, it)| it.is_acknowledged) {
        let offered_at = ledger.points[serial].offered_at;
        // A restart makes a backlog of what it finds waiting.
        let meets =
            |it: &Range<Duration>| offered_at <= it.end && it.start <= offered_at + MAX_DELAY;
        if offered_at < since || restarts.iter().any(meets) {
            continue;
        }
        let allowed = match restarts
            .iter()
            .any(|it| it.end < offered_at + MAX_DELAY_AFTER_A_START)
        {
            true => MAX_DELAY_AFTER_A_START,
            false => MAX_DELAY,
        };
        let delay = passage.first_arrival.map(|it| it.at - offered_at);
        assert!(
            delay.is_some_and(|it| it <= allowed),
            "the new point {serial} waits behind the backlog: {delay:?}"
        );
        current += 1;
    }
    ledger.add("new points that are current beside a backlog", current);
}
