//! The faults of a history: of the host, of the brokers, and of the schema registry.

use fastrand::Rng;

use super::setup::{Mix, any_queue};
use crate::broker::{Broker, Health, MAX_PARTITIONS, Reach};
use crate::disk::Fault;
use crate::plan::{QUEUES, ms, pick};
use crate::world::World;

pub fn strike_disk(world: &mut World, rng: &mut Rng) {
    match rng.u32(..20) {
        0..3 => world.crash(pick(rng, &[Fault::PowerCut, Fault::Kill])),
        3 => {
            world.count("lost cursor stores");
            world.lose_cursors();
        }
        4 => {
            world.count("failing cursor stores");
            let mut cursors = world.host.cursors.lock();
            cursors.save_if_due(world.now());
            cursors.is_failing = true;
        }
        5..8 => {
            world.count("full disks");
            world.ledger.lock().mishaps.disk_faults += 1;
            world
                .host
                .disk
                .leave_room(Some(pick(rng, &[0, 0, 400, 1500])));
            note_failing_disk(world);
        }
        8 | 9 => damage(world, rng),
        10..14 => {
            let fault = pick(rng, &[Fault::Io, Fault::NoSpace]);
            world.host.disk.strike_after(rng.u64(1..40), fault);
            note_failing_disk(world);
        }
        _ => {
            let fault = pick(rng, &[Fault::PowerCut, Fault::PowerCut, Fault::Kill]);
            world.host.disk.strike_after(rng.u64(1..40), fault);
        }
    }
}

fn note_failing_disk(world: &mut World) {
    world.census.unretained_before = [usize::MAX; QUEUES];
    world.ledger.lock().has_disk_failed = true;
}

fn damage(world: &mut World, rng: &mut Rng) {
    let at = any_queue(world, rng);
    let mut files = world.census.log_files(at);
    files.retain(|(_, bytes)| *bytes > 0);
    if let Some((path, bytes)) = rng.choice(files) {
        world.count("changed bytes");
        world.ledger.lock().mishaps.changed_bytes += 1;
        world.census.damage(at, &path, rng.usize(..bytes as usize));
    }
}

pub fn strike_broker(world: &World, mix: Mix, rng: &mut Rng) {
    let at = rng.usize(..world.plan.borrow().publishers.len());
    let broker = &world.brokers[at];
    match rng.u32(..12) {
        0 => {
            world.count("topics that grow");
            world.ledger.lock().reroutings[at] += 1;
            broker.change(|it| it.partitions = (it.partitions + 1).min(MAX_PARTITIONS as u32));
        }
        1 => {
            world.count("narrow links");
            broker.change(|it| it.bytes_per_second = Some(pick(rng, &[200.0, 3000.0])));
        }
        2 | 3 if mix.refusals => broker.change(|it| it.max_bytes = pick(rng, &[80, 150, 400])),
        _ => upset(broker, rng),
    }
    tell(broker, &format!("broker {at}"));
}

/// What can befall any topic.
fn upset(broker: &Broker, rng: &mut Rng) {
    let partition = rng.u32(..broker.behaviour.lock().partitions) as usize;
    match rng.u32(..11) {
        9 => broker.change(|it| it.moves += 1),
        10 => {
            broker.ledger.lock().count("connections that go bad");
            broker.change(|it| it.spoilings += 1);
        }
        0 | 1 => broker.heal(),
        2 => broker.set_reach(pick(rng, &[Reach::Down, Reach::BlackHole])),
        3 => broker.change(|it| it.health[partition] = Health::Slow(ms(rng.u64(..5000)))),
        _ => broker.change(|it| it.health[partition] = pick(rng, &Health::SICKNESSES)),
    }
}

pub fn tell(broker: &Broker, name: &str) {
    broker.ledger.lock().tell(|| {
        let it = broker.behaviour.lock();
        let health = &it.health[..it.partitions as usize];
        format!(
            "{name}: {:?}, {health:?}, round trip {:?}",
            it.reach, it.round_trip
        )
    });
}

/// It matters from the next start or reload, which has no rules yet.
pub fn take_registry_down(world: &World) {
    let plan = world.plan.borrow();
    if plan.has_schema || plan.source.is_some_and(|it| it.has_schema) {
        world.count("outages of the schema registry");
        world.registry.set_down(true);
    }
}

pub fn strike_extras(world: &mut World, rng: &mut Rng) {
    let at = rng.usize(..world.plan.borrow().publishers.len());
    let (extras, source) = (world.plan.borrow().extras[at], world.plan.borrow().source);
    let (has_fallback, fallback) = (extras.fallback_after.is_some(), &world.fallbacks[at]);
    match rng.u32(..9) {
        0 if has_fallback => {
            fallback.change(|it| it.health[0] = pick(rng, &[Health::Refusing, Health::Sound]));
        }
        1 if has_fallback => fallback.change(|it| it.max_bytes = 80),
        2..5 if has_fallback => {
            world.brokers[at].set_reach(pick(rng, &[Reach::Down, Reach::BlackHole]));
            tell(&world.brokers[at], &format!("broker {at}"));
            world.run_for(ms(rng.u64(..8000)));
        }
        5 if extras.has_letter_topic => {
            world.count("faults of a dead-letter topic");
            upset(&world.letter_topics[at], rng);
            tell(&world.letter_topics[at], &format!("dead-letter topic {at}"));
        }
        6 if source.is_some_and(|it| it.has_letter_topic) => {
            world.count("faults of a dead-letter topic");
            upset(&world.source_letter_topic, rng);
            tell(&world.source_letter_topic, "the source's dead-letter topic");
        }
        7 => take_registry_down(world),
        8 => world.registry.set_down(false),
        _ => {}
    }
}
