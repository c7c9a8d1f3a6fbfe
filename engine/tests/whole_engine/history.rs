//! One seeded history: senders, faults and commands at random; then all but one partition heals,
//! and the others must keep up; then that heals too, and everything must drain.

use std::collections::BTreeMap;
use std::hash::Hasher;
use std::time::Duration;

use fastrand::Rng;
use sdp_formats::hash::KeyHash;

use crate::broker::{Health, MAX_PARTITIONS, Reach};
use crate::disk::Fault;
use crate::extras;
use crate::plan::{self, NAMES, Plan, ROOMY_BYTES, ms, one_in, pick};
use crate::senders::{Habits, IDEMPOTENT};
use crate::world::{Operator, World};

/// All of these must come up in a quick run.
pub const KINDS: [&str; 31] = [
    "committed transactions",
    "aborted transactions",
    "commits whose answer is lost",
    "replays",
    "replays that are compared with what was delivered",
    "sends that a fallback acks",
    "probes that are acked",
    "power cuts",
    "kills",
    "failed disk calls",
    "full disks",
    "lost cursor stores",
    "failing cursor stores",
    "stops",
    "reloads",
    "pauses",
    "purges",
    "moves",
    "dead-letter retries",
    "topics that grow",
    "narrow links",
    "slow answers",
    "lost acks",
    "refused sends",
    "sends into a silent partition",
    "sends into a partition that lacks replicas",
    "sends into a cut connection",
    "sends into a black hole",
    "sends over a lowered limit",
    "sends with a rejected point",
    "requests refused for want of room",
];
const SICKNESSES: [Health; 4] = [
    Health::Silent,
    Health::Blamed,
    Health::Refusing,
    Health::LosingAcks,
];
/// The longest timeout, stretched for a link that seemed narrow, and a backoff.
const RECOVERY: Duration = Duration::from_secs(150);
/// Two senders' largest requests.
const REQUESTS_BYTES: u64 = 2500;

pub struct Summary {
    pub counts: BTreeMap<&'static str, u64>,
    pub digest: u64,
}

/// Which kinds of event a history has. Leaving some out lets the checks that they excuse bite.
#[derive(Clone, Copy, Debug)]
struct Mix {
    disk: bool,
    broker: bool,
    refusals: bool,
    commands: bool,
}

pub fn run(seed: u64, is_verbose: bool) -> Summary {
    let rng = &mut Rng::with_seed(!seed);
    let is_calm = one_in(rng, 8);
    let mut has = |share| !is_calm && one_in(rng, share);
    let mix = Mix {
        disk: has(2),
        broker: !has(4) && !is_calm,
        refusals: has(3),
        commands: !has(3) && !is_calm,
    };
    let mut plan = Plan::random(rng);
    if is_calm {
        plan.memory.publisher_bytes = 2 * plan.memory.least_share_bytes;
        plan.publishers
            .iter_mut()
            .for_each(|it| it.max_messages_per_second = None);
    }
    let mut extras_rng = (seed % 3 == 1 && !is_calm).then(|| Rng::with_seed(seed));
    if let Some(rng) = &mut extras_rng {
        plan.extras = [extras::random(rng), extras::random(rng)];
    }
    let mut world = World::new(seed, plan.clone(), is_verbose);
    world.ledger.lock().excuses.disturbed = !is_calm;
    world.ledger.lock().tell(|| format!("{mix:?}"));
    for broker in &world.brokers {
        broker.change(|it| {
            (it.partitions, it.hash) = (
                rng.u32(1..=4),
                pick(rng, &[KeyHash::Fnv1a, KeyHash::Lookup3]),
            );
            it.round_trip = if is_calm {
                ms(2)
            } else {
                pick(rng, &[ms(2), ms(40), ms(300)])
            };
            (it.states_max_bytes, it.names_culprits) = (rng.bool(), rng.bool());
            it.max_flying_bytes = plan.memory.publisher_bytes / 2;
        });
    }
    world.start();
    for id in [0, 1, IDEMPOTENT] {
        if id == 0 || one_in(rng, 3) {
            world.add_sender(habits(id, is_calm, mix, rng));
        }
    }
    let mut max_bytes = [0; 2];
    for _ in 0..rng.u32(2..12) {
        for (most, publisher) in max_bytes.iter_mut().zip(&world.plan.borrow().publishers) {
            *most = publisher.queue.max_bytes.max(*most);
        }
        world.run_for(ms(
            pick(rng, &[0, 1, 20, 150, 150, 700, 700, 4000]) + rng.u64(..3)
        ));
        let queue = rng.usize(..NAMES.len());
        if !mix.disk && one_in(rng, 3) {
            world.check_count(queue);
            let retained = world
                .queue(queue)
                .map_or(0, |it| it.status(true).retained_bytes);
            let (bytes, is_moved) = (
                world.log_bytes(queue) + retained,
                world.ledger.lock().excuses.moved,
            );
            assert!(
                is_moved || bytes <= max_bytes[queue] + REQUESTS_BYTES,
                "queue {queue} has {bytes} bytes"
            );
        }
        match rng.u32(..3) {
            0 if mix.disk => strike_disk(&mut world, rng),
            1 if mix.commands => give_command(&mut world, rng),
            _ if mix.broker => strike_broker(&mut world, mix, rng),
            _ => {}
        }
        if let Some(rng) = &mut extras_rng {
            extras::strike(&mut world, rng, mix.commands);
        }
    }
    if is_calm {
        assert!(world.run_until(RECOVERY, World::senders_are_done));
    }
    recover(&mut world, mix, rng);
    world.check();
    if extras_rng.is_some() {
        extras::check_replay(&mut world, RECOVERY);
    }

    let struck = world.host.disk.state().struck.clone();
    let mut ledger = world.ledger.lock();
    for fault in struck {
        ledger.count(match fault {
            Fault::PowerCut => "power cuts",
            Fault::Kill => "kills",
            Fault::Io | Fault::NoSpace => "failed disk calls",
        });
    }
    let acknowledged = ledger
        .points
        .iter()
        .filter(|it| it.is_acknowledged.contains(&true))
        .count();
    ledger
        .counts
        .insert("acknowledged points", acknowledged as u64);
    Summary {
        counts: std::mem::take(&mut ledger.counts),
        digest: ledger.digest.finish(),
    }
}

fn habits(id: usize, is_calm: bool, mix: Mix, rng: &mut Rng) -> Habits {
    let is_plain = id != IDEMPOTENT;
    Habits {
        id,
        requests: rng.u32(2..if is_calm { 30 } else { 14 }),
        points_per_request: 1..if is_calm { 4 } else { pick(rng, &[3, 12]) },
        keys: 0..pick(rng, &[1, 5, 40]),
        pause_ms: if is_calm {
            100..300
        } else {
            0..pick(rng, &[2, 100, 700])
        },
        padding: pick(rng, &[0, 60]),
        patience: if is_calm {
            ms(5000)
        } else {
            pick(rng, &[ms(0), ms(1000)])
        },
        sends_records: is_plain && rng.bool(),
        bad_share: mix.refusals.then_some(15),
        awaits_broker: is_plain && !is_calm && one_in(rng, 4),
        queue: pick(rng, &[None, Some(0), Some(1)]),
        ..Habits::default()
    }
}

fn strike_disk(world: &mut World, rng: &mut Rng) {
    let (host, ledger) = (world.host.clone(), world.ledger.clone());
    ledger.lock().excuses.unclean = true;
    match rng.u32(..10) {
        0 => world.crash(pick(rng, &[Fault::PowerCut, Fault::Kill])),
        1 => {
            ledger.lock().count("lost cursor stores");
            *host.cursors.lock() = Default::default();
            world.crash(Fault::Kill);
        }
        2 => {
            ledger.lock().count("failing cursor stores");
            host.cursors.lock().is_failing = true;
        }
        3 | 4 => {
            ledger.lock().count("full disks");
            host.disk.leave_room(Some(pick(rng, &[0, 0, 400, 1500])));
        }
        _ => {
            let fault = pick(
                rng,
                &[
                    Fault::PowerCut,
                    Fault::PowerCut,
                    Fault::Kill,
                    Fault::Io,
                    Fault::NoSpace,
                ],
            );
            host.disk.strike_after(rng.u64(1..40), fault);
        }
    }
}

fn strike_broker(world: &mut World, mix: Mix, rng: &mut Rng) {
    let broker = &world.brokers[rng.usize(..world.plan.borrow().publishers.len())];
    let partition = rng.u32(..broker.behaviour.lock().partitions) as usize;
    match rng.u32(..12) {
        0 | 1 => broker.heal(),
        2 => broker.set_reach(pick(rng, &[Reach::Down, Reach::BlackHole])),
        3 => broker.change(|it| it.health[partition] = Health::Slow(ms(rng.u64(..5000)))),
        4 => {
            world.ledger.lock().count("topics that grow");
            broker.change(|it| it.partitions = (it.partitions + 1).min(MAX_PARTITIONS as u32));
        }
        5 => {
            world.ledger.lock().count("narrow links");
            broker.change(|it| it.bytes_per_second = Some(pick(rng, &[200.0, 3000.0])));
        }
        6 | 7 if mix.refusals => broker.change(|it| it.max_bytes = pick(rng, &[80, 150, 400])),
        _ => broker.change(|it| it.health[partition] = pick(rng, &SICKNESSES)),
    }
    world.ledger.lock().tell(|| {
        let it = broker.behaviour.lock();
        format!(
            "broker {}: {:?}, {:?}",
            broker.queue,
            it.reach,
            &it.health[..it.partitions as usize]
        )
    });
}

fn give_command(world: &mut World, rng: &mut Rng) {
    let (engine, ledger) = (world.engine().clone(), world.ledger.clone());
    let queue = world
        .queue(rng.usize(..NAMES.len()))
        .or(world.queue(0))
        .unwrap();
    let has_orphan = world.plan.borrow().publishers.len() == 1 && world.queue(1).is_some();
    match rng.u32(..12) {
        0..6 if has_orphan => {
            ledger.lock().count("moves");
            ledger.lock().excuses.moved = true;
            let [to, from] = [0, 1].map(|at| world.queue(at).unwrap());
            world.command(async move {
                drop(
                    engine
                        .move_points((&from, &to), &mut Operator::default())
                        .await,
                )
            });
        }
        0 | 1 => {
            ledger.lock().count("stops");
            world.restart();
        }
        2 | 3 => {
            ledger.lock().count("pauses");
            let _ = queue.set_paused(!queue.is_paused());
        }
        4 => {
            ledger.lock().count("purges");
            ledger.lock().excuses.abandoning = true;
            world.command(async move { drop(queue.purge().await) });
            world.run_for(Duration::ZERO);
            ledger.lock().excuses.abandoning = false;
        }
        5 => {
            ledger.lock().count("dead-letter retries");
            ledger.lock().excuses.retried = true;
            world.command(async move {
                drop(engine.retry_dead(&queue, &mut Operator::default()).await)
            });
        }
        _ => {
            ledger.lock().count("reloads");
            world.reload(|plan| match (rng.u32(..5), plan.publishers.len()) {
                (0, 1) => plan.publishers.push(plan.new_publisher(1, rng)),
                (0 | 1, 2) => plan.publishers.truncate(1),
                (2, count) => {
                    let at = rng.usize(..count);
                    plan.publishers[at] = plan.new_publisher(at, rng);
                }
                _ => plan.is_swapped ^= plan.may_swap,
            });
        }
    }
}

/// Lifts every fault and limit, first but for one partition.
fn recover(world: &mut World, mix: Mix, rng: &mut Rng) {
    world.run_for(Duration::ZERO);
    world.ledger.lock().tell(|| "the faults stop".into());
    world.host.disk.state().plan.clear();
    world.host.disk.leave_room(None);
    world.host.cursors.lock().is_failing = false;
    world
        .senders
        .iter()
        .for_each(|habits| habits.borrow_mut().requests = 0);
    world
        .brokers
        .iter()
        .chain(&world.fallbacks)
        .for_each(|broker| broker.heal());
    let first = world.brokers[0].clone();
    let sick = rng.u32(..first.behaviour.lock().partitions);
    let stays_sick = mix.broker && rng.bool();
    if stays_sick {
        first.change(|it| it.health[sick as usize] = pick(rng, &SICKNESSES));
    }
    let has_second = !world
        .host
        .disk
        .folders("/queues".as_ref())
        .iter()
        .all(|it| it == NAMES[0])
        || world.queue(1).is_some();
    world.reload(|plan| {
        if plan.publishers.len() == 1 && has_second {
            plan.publishers.push(plan::plain_publisher(1));
        }
        for publisher in &mut plan.publishers {
            (publisher.queue.max_bytes, publisher.queue.dead_max_bytes) =
                (ROOMY_BYTES, ROOMY_BYTES);
        }
    });
    for queue in world
        .engine()
        .queues()
        .iter()
        .filter(|queue| queue.is_paused())
    {
        queue.set_paused(false).unwrap();
    }
    let has_ended = |world: &World| world.commands.get() == 0 && world.senders_are_done();
    assert!(
        world.run_until(RECOVERY, has_ended),
        "a command or a sender hangs"
    );
    // A request that was waiting for room gets it by now.
    world.run_for(ms(1500));

    let mut healed_at = Duration::MAX;
    if stays_sick {
        world.engine().seal();
        world.run_for(RECOVERY);
        healed_at = world.host.clock.elapsed();
        world
            .ledger
            .lock()
            .tell(|| format!("partition {sick} heals"));
        first.heal();
    }
    world.drain(RECOVERY);
    // For what is set aside to become dead letters.
    world.run_for(ms(1100));
    let (plan, ledger) = (world.plan.borrow(), world.ledger.lock());
    // A point that the fallback refuses waits for the first destination, and others behind it.
    let is_all_or_nothing = plan.publishers[0].gathering.is_some()
        || plan.extras[0].is_exactly_once
        || plan.extras[0].fallback_after.is_some();
    for (serial, point) in ledger.points.iter().enumerate() {
        for (queue, arrival) in point.first_arrival.iter().enumerate() {
            let is_late = arrival.is_some_and(|it| {
                it.at > healed_at && (queue == 1 || it.partition != sick && !is_all_or_nothing)
            });
            assert!(
                !is_late,
                "point {serial} of queue {queue} waited for the sick partition {sick}"
            );
        }
    }
}
