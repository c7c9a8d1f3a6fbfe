//! What the parts of a history share.

use std::time::Duration;

use fastrand::Rng;
use sdp_formats::hash::KeyHash;

use crate::plan::{Plan, QUEUES, ms, one_in, pick};
use crate::world::World;

/// The longest timeout, stretched for a link that seemed narrow, and a backoff.
pub const RECOVERY: Duration = Duration::from_secs(150);

/// Which kinds of event a history has. A fault that is rare among all kinds is common among a few.
#[derive(Clone, Copy, Debug, Default)]
pub struct Mix {
    pub disk: bool,
    pub broker: bool,
    pub refusals: bool,
    pub commands: bool,
    /// Exactly-once, retention, fallbacks, dead-letter topics, a source and schemas.
    pub extras: bool,
}

/// The engine is not started yet.
pub fn new_world(seed: u64, plan: Plan, rng: &mut Rng, is_verbose: bool) -> World {
    let max_flying_bytes = plan.memory.publisher_bytes / 2;
    let is_taking_turns = plan.takes_turns();
    let world = World::new(seed, plan, is_verbose);
    if is_taking_turns {
        world.count("histories whose publishers take turns");
    }
    let letter_topics = world
        .letter_topics
        .iter()
        .chain([&world.source_letter_topic]);
    for broker in world.brokers.iter().chain(letter_topics.clone()) {
        broker.change(|it| {
            it.partitions = rng.u32(1..=4);
            it.hash = pick(rng, &[KeyHash::Fnv1a, KeyHash::Lookup3]);
            it.round_trip = pick(rng, &[ms(2), ms(2), ms(40), ms(40), ms(300), ms(500)]);
            (it.states_max_bytes, it.names_culprits) = (rng.bool(), rng.bool());
            it.max_flying_bytes = max_flying_bytes;
        });
    }
    letter_topics.for_each(|topic| topic.change(|it| it.rejects_poison = one_in(rng, 3)));
    world
}

/// One that is open, be it an orphan.
pub fn any_queue(world: &World, rng: &mut Rng) -> usize {
    let open: Vec<_> = (0..QUEUES)
        .filter(|&at| world.queue(at).is_some())
        .collect();
    pick(rng, &open)
}
