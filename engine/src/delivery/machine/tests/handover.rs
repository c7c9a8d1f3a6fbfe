//! A destination that takes its messages long before it acks them.

use super::rig::{Rig, SECOND, publisher};
use crate::connection::Refusal;

/// Its publisher may hold about 2.4 MB of points.
fn rig_with(batches: usize, bytes: usize) -> Rig {
    let mut rig = Rig::new(publisher(1, |it| it.takes_only_points = true));
    rig.terms.partitions.count = 1;
    for batch in 0..batches {
        rig.add(0, &[&format!("{batch}a"), &format!("{batch}b")], bytes / 2);
    }
    rig.run();
    rig
}

#[test]
fn a_handover_frees_the_window_and_the_memory_and_releases_nothing() {
    let mut rig = rig_with(100, 130_000);
    assert_eq!(rig.unanswered.len(), 3);
    rig.hand_over_all();
    rig.pass(12 * SECOND);
    assert_eq!((rig.sent_points, rig.released_points()), (200, 0));
    rig.ack_all();
    assert_eq!((rig.sent_points, rig.released_points()), (200, 200));
}

#[test]
fn what_is_handed_over_is_bounded_too() {
    let mut rig = rig_with(3000, 20);
    rig.hand_over_all();
    assert!((1000..2500).contains(&rig.unanswered.len()));
}

#[test]
fn only_the_send_whose_ack_fails_is_read_and_sent_again() {
    let mut rig = rig_with(10, 130_000);
    rig.hand_over_all();
    let lost = rig.unanswered.remove(3).unwrap();
    rig.ack_all();
    rig.pass(SECOND);
    assert_eq!(rig.released_points(), 6);
    rig.answer(lost, Err(Refusal::TryAgain("not indexed".into())));
    rig.pass(SECOND);
    assert_eq!(rig.failing.as_deref(), Some("not indexed"));
    assert_eq!(rig.unanswered[0].names(), ["3a", "3b"]);
    rig.ack_all();
    assert_eq!((rig.sent_points, rig.released_points()), (22, 20));
}

#[test]
fn a_restart_keeps_the_acks_that_came_past_a_late_one() {
    let mut rig = rig_with(10, 130_000);
    rig.hand_over_all();
    rig.unanswered.pop_front();
    rig.ack_all();
    rig.pass(SECOND);
    rig.restart();
    rig.ack_all();
    assert_eq!((rig.sent_points, rig.released_points()), (22, 20));
}
