//! New points beside a backlog.

use super::rig::{Rig, SECOND, publisher};
use crate::connection::Partitions;
use crate::settings::{Backlog, PublisherSettings};

const BYTES: usize = 1000;

/// Queues fifty batches, and lets a minute pass in which nothing is delivered.
fn outage(rig: &mut Rig, name: &str) {
    (0..50).for_each(|at| rig.add(0, &[&format!("{name}{at}")], BYTES));
    rig.now += 60 * SECOND;
}

fn after_an_outage(change: impl FnOnce(&mut PublisherSettings)) -> Rig {
    let mut rig = Rig::new(publisher(1, |it| {
        (it.backlog, it.max_in_flight) = (Backlog::FreshFirst, Some(1));
        change(it);
    }));
    rig.terms.partitions = Partitions::ONE;
    outage(&mut rig, "old");
    rig
}

fn ack(rig: &mut Rig, sends: usize) {
    // This outlasts the backoff after a send that an outage has left unanswered.
    rig.pass(SECOND / 5);
    (0..sends).for_each(|_| rig.answer_next(Ok(())));
}

/// Adds a point, and returns how many others are acked before it.
fn overtakers_of(rig: &mut Rig, name: &str) -> usize {
    let before = rig.acked.len();
    rig.add(0, &[name], BYTES);
    while !rig.acked.iter().any(|it| it == name) {
        ack(rig, 1);
    }
    rig.acked.len() - before - 1
}

fn assert_each_arrives_once(mut rig: Rig, points: usize) {
    rig.ack_all();
    assert_eq!(
        (rig.acked.len(), rig.released_points()),
        (points, points as u64)
    );
    rig.acked.sort();
    rig.acked.dedup();
    assert_eq!(
        (rig.acked.len(), rig.released.fresh_floor()),
        (points, None)
    );
}

#[test]
fn a_new_point_waits_only_for_the_send_in_flight() {
    let mut rig = after_an_outage(|_| ());
    ack(&mut rig, 2);
    assert_eq!(overtakers_of(&mut rig, "new0"), 1);
    assert_eq!(overtakers_of(&mut rig, "new1"), 1);
    assert_each_arrives_once(rig, 52);
}

#[test]
fn in_order_it_waits_for_the_whole_backlog() {
    let mut rig = after_an_outage(|it| it.backlog = Backlog::InOrder);
    ack(&mut rig, 2);
    assert_eq!(overtakers_of(&mut rig, "new"), 48);
}

#[test]
fn a_backlog_that_is_younger_than_ten_seconds_keeps_its_order() {
    let mut rig = after_an_outage(|_| ());
    rig.now -= 51 * SECOND;
    ack(&mut rig, 2);
    assert_eq!(overtakers_of(&mut rig, "new"), 48);
}

#[test]
fn it_goes_on_after_a_restart_and_sends_nothing_again() {
    let mut rig = after_an_outage(|_| ());
    ack(&mut rig, 2);
    overtakers_of(&mut rig, "new0");
    rig.pass(SECOND);
    rig.restart();
    assert_eq!(overtakers_of(&mut rig, "new1"), 0);
    assert_each_arrives_once(rig, 52);
}

#[test]
fn a_second_outage_is_overtaken_too() {
    let mut rig = after_an_outage(|_| ());
    ack(&mut rig, 2);
    overtakers_of(&mut rig, "new0");
    outage(&mut rig, "later");
    ack(&mut rig, 3);
    assert_eq!(overtakers_of(&mut rig, "new1"), 1);
    assert_each_arrives_once(rig, 102);
}

#[test]
fn the_backlog_goes_first_while_the_queue_is_short_of_room() {
    let mut rig = after_an_outage(|_| ());
    ack(&mut rig, 2);
    rig.machine.set_short_of_room(true);
    assert_eq!(overtakers_of(&mut rig, "new"), 48);
}

#[test]
fn single_points_keep_their_order_only_for_a_topic_that_may_be_compacted() {
    for (may_be_compacted, overtakers) in [(true, 48), (false, 1)] {
        let mut rig = after_an_outage(|it| it.batching.enabled = false);
        rig.terms.may_be_compacted = may_be_compacted;
        ack(&mut rig, 2);
        assert_eq!(overtakers_of(&mut rig, "new"), overtakers);
    }
}

#[test]
fn live_acks_do_not_hide_a_backlog_that_cannot_be_read() {
    let mut rig = after_an_outage(|_| ());
    ack(&mut rig, 2);
    rig.is_backlog_readable = false;
    rig.ack_all();
    assert_eq!(overtakers_of(&mut rig, "new"), 0);
    assert_eq!(rig.failing.as_deref(), Some("a bad sector"));
    rig.is_backlog_readable = true;
    rig.pass(SECOND);
    rig.ack_all();
    assert_eq!((rig.acked.len(), rig.failing), (51, None));
}

#[test]
fn slow_acks_alone_make_no_backlog() {
    let mut rig = Rig::new(publisher(1, |it| it.backlog = Backlog::FreshFirst));
    for _ in 0..4 {
        (0..2).for_each(|_| rig.add(0, &["a"], BYTES));
        rig.pass(15 * SECOND);
        rig.answer_next(Ok(()));
        assert!(!rig.machine.is_overtaking());
        rig.ack_all();
    }
}

#[test]
fn a_silent_partition_keeps_no_other_waiting_for_a_split() {
    let mut rig = Rig::new(publisher(1, |it| it.backlog = Backlog::FreshFirst));
    rig.add(1, &["silent"], BYTES);
    outage(&mut rig, "old");
    for second in 0..90 {
        let name = format!("new{second}");
        rig.add(0, &[&name], BYTES);
        rig.answer_all(|it| (it.names() != ["silent"]).then_some(Ok(())));
        rig.pass(SECOND);
        let acked = rig.acked.len();
        assert!(
            second < 3 || acked >= 50 + second - 2,
            "{acked} after {second} s"
        );
    }
}
