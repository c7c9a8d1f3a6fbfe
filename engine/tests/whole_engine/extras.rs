//! Exactly-once, retention, replays and fallbacks, in a third of the histories. Their choices come
//! from a generator of their own.

use std::collections::BTreeSet;
use std::time::Duration;

use fastrand::Rng;
use sdp_engine::ReplayEnd;

use crate::broker::{Health, Reach};
use crate::plan::{Extras, HOUR, NAMES, ms, one_in, pick};
use crate::world::{Operator, World};

const ALL_TIME: std::ops::Range<u64> = 0..u64::MAX;

pub fn random(rng: &mut Rng) -> Extras {
    Extras {
        is_exactly_once: rng.bool(),
        retain: pick(rng, &[Duration::ZERO, ms(2000), HOUR, HOUR]),
        fallback_after: one_in(rng, 3).then(|| pick(rng, &[ms(1000), ms(3000)])),
    }
}

pub fn strike(world: &mut World, rng: &mut Rng, has_commands: bool) {
    let (at, engine) = (rng.usize(..2), world.engine().clone());
    let (Some(queue), extras) = (world.queue(at), world.plan.borrow().extras[at]) else {
        return;
    };
    match rng.u32(..8) {
        0 | 1 if has_commands && !extras.retain.is_zero() => {
            // Avro that was stored as bytes is read by the schema of the day.
            let other = world
                .queue(rng.usize(..2))
                .filter(|_| !world.plan.borrow().is_avro);
            let to = other.unwrap_or(queue.clone());
            if engine
                .replay((&queue, &to), ALL_TIME, &mut Operator::default())
                .is_ok()
            {
                world.ledger.lock().count("replays");
            }
        }
        2 if has_commands => drop(engine.cancel_replay(&queue)),
        3 if has_commands => world.reload(|plan| {
            plan.extras[at] = Extras {
                retain: extras.retain,
                ..random(rng)
            }
        }),
        4 if extras.fallback_after.is_some() => world.fallbacks[at]
            .change(|it| it.health[0] = pick(rng, &[Health::Refusing, Health::Sound])),
        5 if extras.fallback_after.is_some() => world.fallbacks[at].change(|it| it.max_bytes = 80),
        6 | 7 if extras.fallback_after.is_some() => {
            world.brokers[at].set_reach(pick(rng, &[Reach::Down, Reach::BlackHole]));
            world.run_for(ms(rng.u64(..8000)));
        }
        _ => {}
    }
}

/// With all drained and well: a replay that finds no gap sends exactly what was delivered.
pub fn check_replay(world: &mut World, patience: Duration) {
    // One to a publisher that has left waits for the operator to cancel it.
    if !world.queue(1).is_some_and(|it| it.has_publisher()) {
        for queue in (0..2).filter_map(|at| world.queue(at)) {
            if queue
                .status(true)
                .replay
                .is_some_and(|it| it.to == NAMES[1])
            {
                world.engine().cancel_replay(&queue).unwrap();
            }
        }
    }
    let have_ended = |world: &World| world.engine().status().iter().all(|it| it.replay.is_none());
    assert!(
        world.run_until(patience, have_ended),
        "a replay does not end: {:#?}",
        world.engine().status()
    );
    let queue = world.queue(0).unwrap();
    world.ledger.lock().replayed.clear();
    let Ok(replay) = world
        .engine()
        .replay((&queue, &queue), ALL_TIME, &mut Operator::default())
    else {
        return;
    };
    assert!(world.run_until(patience, |_| replay.end() == Some(ReplayEnd::Finished)));
    let (status, mut ledger) = (replay.status(), world.ledger.lock());
    // A dropped point may have been stored without an ack, and a lake takes what a broker refuses.
    if !status.has_gaps
        && status.refused_points == 0
        && ledger.dropped[0] == 0
        && !ledger.excuses.unclean
    {
        let points = ledger.points.iter().enumerate();
        let delivered: BTreeSet<_> = points
            .filter(|(_, it)| it.first_arrival[0].is_some())
            .map(|it| it.0)
            .collect();
        let dead = BTreeSet::from_iter(world.dead_letters(0));
        assert_eq!(&delivered - &dead, &ledger.replayed - &dead);
        ledger.count("replays that are compared with what was delivered");
    }
}
