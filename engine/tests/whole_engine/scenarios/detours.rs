//! Points without a key go round a sick partition, whatever else happens meanwhile.

use super::{steady, world};
use crate::broker::Health;
use crate::disk::Fault;
use crate::plan::ms;
use crate::senders::Habits;
use crate::world::World;

const EVENTS: [fn(&mut World); 5] = [
    World::restart,
    |world| world.crash(Fault::PowerCut),
    |world| world.reload(|plan| plan.publishers[0].max_in_flight = Some(5)),
    |world| world.brokers[0].change(|it| it.health[2] = it.health[1]),
    |world| {
        world.ledger.lock().reroutings[0] += 1;
        world.brokers[0].change(|it| it.partitions += 1);
    },
];

#[test]
fn points_without_a_key_pass_a_sick_partition_and_the_others_keep_their_order() {
    let half_keyless = || Habits {
        omits_keys: true,
        padding: 0,
        ..steady(4, 256)
    };
    for sickness in Health::SICKNESSES {
        for (number, event) in EVENTS.into_iter().enumerate() {
            for pause_ms in [0, 2500, 45_000] {
                let mut world = world(|_| {});
                world.brokers[0].change(|it| (it.partitions, it.health[1]) = (4, sickness));
                world.send(half_keyless());
                world.run_for(ms(pause_ms));
                event(&mut world);
                world.send(half_keyless());
                world.run_for(ms(150_000));

                let ledger = world.ledger.lock();
                let keyless = ledger.points.iter().filter(|it| it.key.is_none());
                let waiting = keyless.filter(|it| it.passages[0].first_arrival.is_none());
                let case = format!("{sickness:?}, event {number} after {pause_ms} ms");
                assert_eq!(waiting.count(), 0, "{case}");
                drop(ledger);
                world.finish();
            }
        }
    }
}
