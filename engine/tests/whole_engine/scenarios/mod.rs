//! Histories written by hand, each for one fault that was met in the field.

mod detours;
mod extras;
mod fresh_first;
mod mishaps;

use sdp_engine::QueueState;
use sdp_engine::settings::{MinFree, PublisherSettings, WhenFull};

use crate::broker::{Health, Reach};
use crate::disk::Fault;
use crate::plan::{HOUR, Plan, ms, plain_publisher};
use crate::senders::{Habits, IDEMPOTENT};
use crate::world::World;

fn world(change: impl FnOnce(&mut PublisherSettings)) -> World {
    let mut plan = Plan::plain();
    change(&mut plan.publishers[0]);
    started(plan)
}

fn started(plan: Plan) -> World {
    let mut world = World::new(1, plan, crate::setting("SIMULATION_SEED").is_some());
    world.start();
    world
}

/// So many requests of so many points, 10 ms apart.
fn steady(requests: u32, points: usize) -> Habits {
    Habits {
        requests,
        points_per_request: points..points + 1,
        keys: 0..100,
        pause_ms: 10..11,
        padding: 100,
        patience: ms(1000),
        ..Habits::default()
    }
}

impl World {
    fn send(&mut self, habits: Habits) {
        self.add_sender(habits);
        assert!(self.run_until(HOUR, World::senders_are_done));
        self.run_for(ms(1100));
    }

    fn arrived(&self, queue: usize) -> usize {
        self.ledger
            .lock()
            .points
            .iter()
            .filter(|it| it.passages[queue].first_arrival.is_some())
            .count()
    }

    fn acknowledged(&self) -> usize {
        self.ledger
            .lock()
            .points
            .iter()
            .filter(|it| it.passages.iter().any(|it| it.is_acknowledged))
            .count()
    }

    fn messages(&self) -> u64 {
        self.brokers[0].behaviour.lock().messages
    }

    fn finish(&mut self) {
        self.brokers.iter().for_each(|broker| broker.heal());
        self.drain(ms(120_000));
        self.check();
    }

    fn retry_dead_and_wait(&mut self) -> u64 {
        let retried = self.retry_dead(0);
        self.run_for(ms(10_000));
        retried.take().unwrap().unwrap()
    }

    /// Makes an orphan of the second queue, and starts moving it to the first.
    fn start_move(&mut self) -> impl Fn() -> Option<u64> + use<> {
        self.reload(|plan| plan.publishers.truncate(1));
        let moved = self.move_orphan(1).unwrap();
        self.run_for(ms(30_000));
        move || Some(moved.borrow().as_ref()?.as_ref().unwrap().0)
    }
}

fn two_publishers(change: impl FnOnce(&mut PublisherSettings)) -> World {
    let mut plan = Plan::plain();
    change(&mut plan.publishers[0]);
    plan.publishers.push(plain_publisher(1));
    started(plan)
}

#[test]
fn an_idempotent_producer_that_waits_on_a_full_queue_is_not_crowded_out() {
    let mut world = world(|it| it.queue.max_bytes = 4000);
    world.brokers[0].set_reach(Reach::Down);
    world.add_sender(Habits {
        id: IDEMPOTENT,
        points_per_request: 1..20,
        ..steady(60, 0)
    });
    world.run_for(ms(30_000));
    assert_eq!(world.status(0).state, QueueState::Full);
    world.brokers[0].heal();
    assert!(world.run_until(HOUR, World::senders_are_done));
    world.finish();
    assert_eq!(world.arrived(0), world.acknowledged());
}

#[test]
fn reloads_pauses_and_stops_under_a_rate_limit_resend_nothing() {
    let mut world = world(|it| it.max_messages_per_second = Some(100));
    world.brokers[0].change(|it| (it.partitions, it.round_trip) = (3, ms(100)));
    world.add_sender(steady(1, 3000));
    for round in 0..9 {
        world.run_for(ms(1500));
        match round % 3 {
            0 => world.reload(|_| {}),
            1 => assert!(world.set_paused(0, round % 2 == 1)),
            _ => world.restart(),
        }
    }
    assert!(world.set_paused(0, false));
    world.finish();
    assert_eq!((world.arrived(0), world.messages()), (3000, 3000));
}

#[test]
fn when_a_far_broker_returns_to_a_full_drop_oldest_queue_the_dropping_stops() {
    let mut world = world(|it| {
        (it.batching.enabled, it.queue.max_bytes, it.queue.when_full) =
            (true, 1 << 20, WhenFull::DropOldest);
    });
    world.brokers[0].change(|it| it.round_trip = ms(200));
    world.brokers[0].set_reach(Reach::Down);
    world.add_sender(steady(1500, 100));
    world.run_for(ms(3000));
    assert!(world.status(0).dropped_points > 0);
    world.brokers[0].heal();
    world.run_for(ms(6000));
    let dropped = world.status(0).dropped_points;
    assert!(world.run_until(HOUR, World::senders_are_done));
    world.run_for(ms(100));
    world.finish();
    let status = world.status(0);
    assert_eq!(
        (status.dropped_points, status.delivered_points),
        (dropped, 150_000 - dropped)
    );
}

#[test]
fn quiet_lanes_do_not_pin_the_space_that_a_flood_needs() {
    for when_full in [WhenFull::Block, WhenFull::DropOldest] {
        let mut world = world(|it| {
            (it.batching.enabled, it.batching.lanes, it.batching.max_wait) = (true, 4, HOUR);
            (it.queue.max_bytes, it.queue.when_full) = (200_000, when_full);
        });
        world.send(steady(1, 20));
        world.send(Habits {
            id: 1,
            keys: 0..1,
            ..steady(200, 100)
        });
        world.finish();
        assert_eq!(
            (world.arrived(0), world.status(0).dropped_points),
            (20_020, 0)
        );
    }
}

#[test]
fn an_avro_backlog_is_read_by_the_schema_that_it_was_accepted_under() {
    let mut plan = Plan {
        is_avro: true,
        ..Plan::plain()
    };
    plan.publishers[0].batching.enabled = true;
    let mut world = started(plan);
    world.brokers[0].set_reach(Reach::Down);
    for _ in 0..2 {
        world.send(Habits {
            sends_records: true,
            ..steady(5, 10)
        });
        world.plan.borrow_mut().is_swapped ^= true;
        world.crash(Fault::PowerCut);
    }
    world.finish();
    assert_eq!(world.arrived(0), 100);
}

#[test]
fn dead_letters_at_their_cap_can_be_retried_and_none_is_doubled() {
    let mut world = world(|it| (it.batching.enabled, it.queue.dead_max_bytes) = (true, 1));
    world.send(Habits {
        sends_records: true,
        bad_share: Some(1),
        ..steady(2, 50)
    });
    assert_eq!(
        (world.acknowledged(), world.status(0).dead_points),
        (50, 50)
    );
    assert_eq!(
        (world.retry_dead_and_wait(), world.status(0).dead_points),
        (50, 50)
    );

    world.reload(|plan| plan.publishers[0].batching.enabled = false);
    world
        .ledger
        .lock()
        .points
        .iter_mut()
        .for_each(|point| point.is_poison = false);
    assert_eq!(
        (world.retry_dead_and_wait(), world.status(0).dead_points),
        (50, 0)
    );
    assert_eq!(world.messages(), 50);
}

#[test]
fn dead_letters_leave_min_free_alone() {
    let mut world = world(|it| {
        (it.batching.enabled, it.queue.max_bytes, it.queue.min_free) =
            (true, 50_000, MinFree::Bytes(20_000));
    });
    world.host.disk.leave_room(Some(30_000));
    world.send(Habits {
        sends_records: true,
        bad_share: Some(1),
        ..steady(300, 20)
    });
    assert!(
        world.host.disk.free_bytes() > 18_000,
        "{}",
        world.host.disk.free_bytes()
    );
    assert!(world.status(0).last_error.unwrap().contains("min-free"));
}

#[test]
fn a_rejected_point_on_a_full_disk_holds_up_nothing_and_becomes_a_dead_letter() {
    let mut world = world(|it| it.queue.max_bytes = 200_000);
    world.brokers[0].set_reach(Reach::Down);
    world.send(steady(20, 50));
    world.ledger.lock().points[3].is_poison = true;
    world.host.disk.state().full = true;
    world.brokers[0].heal();
    world.drain(ms(10_000));
    assert_eq!((world.arrived(0), world.status(0).dead_points), (999, 1));

    world.crash(Fault::PowerCut);
    world.host.disk.state().full = false;
    world.run_for(ms(2000));
    assert_eq!(world.dead_letters(0), [3]);
    world.finish();
}

#[test]
fn reloads_while_dead_letters_are_being_made_double_none() {
    each_refused_point_is_one_letter_despite(|world| world.reload(|_| {}));
}

#[test]
fn crashes_before_the_cursor_is_saved_double_no_dead_letter() {
    for fault in [Fault::Kill, Fault::PowerCut] {
        each_refused_point_is_one_letter_despite(|world| {
            let letters = world.status(0).dead_points;
            assert!(world.run_until(ms(10_000), |it| it.status(0).dead_points > letters));
            world.crash(fault);
        });
    }
}

fn each_refused_point_is_one_letter_despite(upset: impl Fn(&mut World)) {
    let mut world = world(|_| {});
    world.brokers[0].change(|it| it.round_trip = ms(20));
    world.add_sender(Habits {
        bad_share: Some(4),
        ..steady(1, 400)
    });
    for _ in 0..40 {
        world.run_for(ms(130));
        upset(&mut world);
    }
    world.finish();
    let poisoned = world
        .ledger
        .lock()
        .points
        .iter()
        .filter(|it| it.is_poison)
        .count();
    assert_eq!(
        (world.dead_letters(0).len(), world.arrived(0)),
        (poisoned, 400 - poisoned)
    );
}

#[test]
fn retries_leave_no_copies_in_a_sound_queue_beside_one_whose_disk_fails() {
    let mut world = two_publishers(|_| {});
    world.host.disk.state().failing_folder = Some("/queues/b".into());
    world.send(steady(13, 1));
    assert_eq!((world.acknowledged(), world.arrived(0)), (0, 1));

    world.host.disk.state().failing_folder = None;
    world.send(steady(2, 1));
    assert_eq!(
        (world.acknowledged(), world.arrived(0), world.arrived(1)),
        (2, 3, 2)
    );
}

#[test]
fn a_move_is_no_ack_and_goes_before_the_newer_points_of_a_queue_that_is_stuck() {
    let mut world = two_publishers(|_| {});
    world.brokers[0].set_reach(Reach::Down);
    assert!(world.set_paused(1, true));
    world.add_sender(Habits {
        queue: Some(1),
        awaits_broker: true,
        ..steady(1, 100)
    });
    world.run_for(ms(100));
    world.add_sender(Habits {
        queue: Some(0),
        ..steady(1, 100)
    });
    world.run_for(ms(100));
    assert_eq!(world.start_move()(), Some(100));
    world.finish();
    let ledger = world.ledger.lock();
    assert!(
        ledger
            .points
            .iter()
            .map(|it| it.passages[0].first_arrival.unwrap().rank)
            .is_sorted()
    );
}

#[test]
fn a_move_into_a_drop_oldest_queue_waits_for_room() {
    let mut world = two_publishers(|it| {
        (it.queue.max_bytes, it.queue.when_full) = (60_000, WhenFull::DropOldest)
    });
    world
        .brokers
        .iter()
        .for_each(|broker| broker.set_reach(Reach::Down));
    world.send(Habits {
        queue: Some(1),
        ..steady(100, 50)
    });
    let moved = world.start_move();
    assert_eq!(moved(), None);
    world.brokers[0].heal();
    world.run_for(ms(60_000));
    assert_eq!(
        (moved(), world.arrived(0), world.status(0).dropped_points),
        (Some(5000), 5000, 0)
    );
}

#[test]
fn reloads_in_a_row_with_a_silent_broker_make_few_clients() {
    let mut world = world(|_| {});
    world.brokers[0].set_reach(Reach::BlackHole);
    for _ in 0..200 {
        world.reload(|_| {});
        world.run_for(ms(10));
    }
    assert!(world.brokers[0].behaviour.lock().connects <= 4);
}

#[test]
fn beside_a_sick_partition_the_others_stay_current_through_a_restart_and_get_no_duplicate() {
    for (is_batching, sickness) in [
        (true, Health::Blamed),
        (false, Health::Blamed),
        (false, Health::Silent),
        (true, Health::Refusing),
    ] {
        let mut plan = Plan::plain();
        plan.memory.least_share_bytes = 500_000;
        plan.memory.publisher_bytes = 0;
        let batching = &mut plan.publishers[0].batching;
        (batching.enabled, batching.lanes) = (is_batching, 3);
        let mut world = started(plan);
        world.brokers[0].change(|it| (it.partitions, it.health[1]) = (3, sickness));
        world.add_sender(Habits {
            pause_ms: 500..501,
            ..steady(200, 100)
        });
        world.run_for(ms(50_000));
        world.restart();
        assert!(world.run_until(HOUR, World::senders_are_done));
        world.run_for(ms(40_000));

        let (status, arrived) = (world.status(0), world.arrived(0));
        assert_eq!(
            status.queued_points as usize,
            world.acknowledged() - arrived
        );
        assert!(
            status
                .last_error
                .is_some_and(|error| error.starts_with("partition 1: "))
                || sickness == Health::Silent
        );
        world.finish();
        let in_sick = |it: &&crate::ledger::Point| {
            it.passages[0]
                .first_arrival
                .is_some_and(|it| it.partition == 1)
        };
        let sick = world.ledger.lock().points.iter().filter(in_sick).count();
        assert!(
            sick > 4000 && sick + arrived == world.acknowledged(),
            "{sickness:?}: {sick} and {arrived}"
        );
    }
}

#[test]
fn a_link_too_narrow_for_the_timeout_still_makes_progress_with_no_resend() {
    for is_batching in [true, false] {
        let mut world = world(|it| {
            (it.batching.enabled, it.batching.size, it.send_timeout) =
                (is_batching, 10_000, ms(2000))
        });
        world.brokers[0].change(|it| (it.partitions, it.bytes_per_second) = (3, Some(125_000.0)));
        world.add_sender(steady(1, 30_000));
        world.run_for(ms(100));
        // 2.4 MB take 19 s at the link's full rate.
        world.drain(ms(23_000));
        assert_eq!(world.messages(), if is_batching { 3 } else { 30_000 });
    }
}

#[test]
fn waiting_takes_few_turns() {
    for reach in [Reach::Up, Reach::Down, Reach::BlackHole] {
        let mut world = world(|_| {});
        world.send(steady(1, 10));
        world.brokers[0].set_reach(reach);
        world.send(steady(1, 10));
        let polls = |world: &World| world.process.as_ref().unwrap().executor.polls;
        let before = polls(&world);
        world.run_for(ms(600_000));
        let most = if reach == Reach::Up { 10 } else { 2 * 600 };
        assert!(
            polls(&world) - before <= most,
            "{reach:?}: {}",
            polls(&world) - before
        );
    }
}
