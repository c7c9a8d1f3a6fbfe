//! `backlog: fresh-first` with the real memory limit and window, on a link of 1.5 times the live rate.

use std::time::Duration;

use super::{started, steady};
use crate::broker::Reach;
use crate::plan::{HOUR, Plan, ms};
use crate::senders::Habits;
use crate::world::World;

const OUTAGE: Duration = Duration::from_secs(120);
/// Fifty points a second, of 1,020 bytes on average.
const LIVE_BYTES_PER_SECOND: f64 = 51_000.0;

/// Returns how long the backlog took to drain, and the longest delay of the points that came
/// between 15 s after the link's return and then.
fn drain_after_outage(is_fresh_first: bool, is_batching: bool) -> (Duration, Duration) {
    let mut plan = Plan::plain();
    plan.extras[0].is_fresh_first = is_fresh_first;
    let batching = &mut plan.publishers[0].batching;
    (batching.enabled, batching.lanes) = (is_batching, 3);
    let mut world = started(plan);
    world.brokers[0].change(|it| (it.partitions, it.round_trip) = (3, ms(40)));
    world.brokers[0].set_reach(Reach::Down);
    world.add_sender(Habits {
        pause_ms: 200..201,
        padding: 2000,
        ..steady(u32::MAX, 10)
    });
    world.run_for(OUTAGE);
    world.brokers[0].heal();
    world.brokers[0].change(|it| it.bytes_per_second = Some(1.5 * LIVE_BYTES_PER_SECOND));
    let returned_at = world.now();
    while world.queue(0).unwrap().queued_points() > 200 {
        assert!(world.now() < HOUR, "the backlog does not drain");
        world.run_for(ms(1000));
    }
    let drain_time = world.now() - returned_at;
    world.silence_senders();
    assert!(world.run_until(HOUR, World::senders_are_done));
    world.run_for(ms(1000));
    world.finish();

    let ledger = world.ledger.lock();
    let new_points = ledger.points.iter();
    let delays = new_points
        .filter(|it| it.offered_at >= returned_at + ms(15_000))
        .map(|it| it.passages[0].first_arrival.unwrap().at - it.offered_at);
    (drain_time, delays.max().unwrap())
}

#[test]
fn new_points_are_current_while_a_backlog_drains_about_as_fast_as_in_order() {
    for is_batching in [true, false] {
        let (in_order_time, in_order_delay) = drain_after_outage(false, is_batching);
        let (time, delay) = drain_after_outage(true, is_batching);
        assert!(in_order_delay > OUTAGE / 2, "{in_order_delay:?}");
        assert!(delay < ms(5000), "{delay:?}");
        assert!(
            time < in_order_time * 6 / 5,
            "{time:?} for {in_order_time:?}"
        );
    }
}
