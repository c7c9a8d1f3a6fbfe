//! When a connection that is still up is replaced, and when it is kept.

use super::rig::{Rig, SECOND, publisher};
use crate::connection::Refusal;

fn try_again() -> Option<Result<(), Refusal>> {
    Some(Err(Refusal::TryAgain("internal error".into())))
}

/// It has delivered one point on its first connection.
fn used_rig() -> Rig {
    let mut rig = Rig::new(publisher(1, |_| ()));
    rig.add(0, &["first"], 10);
    rig.ack_all();
    rig
}

/// Gives every send the same answer for that long.
fn keep_answering(rig: &mut Rig, seconds: u32, answer: Option<Result<(), Refusal>>) {
    for _ in 0..seconds {
        rig.answer_all(|_| answer.clone());
        rig.pass(SECOND);
    }
}

#[test]
fn a_connection_on_which_nothing_succeeds_is_replaced_and_status_keeps_its_cause() {
    let mut rig = used_rig();
    rig.add(0, &["a"], 10);
    keep_answering(&mut rig, 14, try_again());
    assert_eq!(rig.connections, 1);
    keep_answering(&mut rig, 3, try_again());
    assert_eq!(rig.connections, 2);
    assert_eq!(rig.failing.as_deref(), Some("internal error"));
    keep_answering(&mut rig, 6, Some(Ok(())));
    assert_eq!(rig.acked, ["first", "a"]);
}

#[test]
fn a_connection_is_kept_while_another_partition_is_acked() {
    let mut rig = used_rig();
    rig.add(0, &["sick"], 10);
    for _ in 0..100 {
        rig.add(1, &["sound"], 10);
        rig.answer_all(|it| match it.names()[0] == "sick" {
            true => try_again(),
            false => Some(Ok(())),
        });
        rig.pass(SECOND);
    }
    assert_eq!((rig.connections, rig.acked.len()), (1, 101));
}

#[test]
fn throttling_keeps_the_connection_and_waits_as_long_as_it_is_told_to() {
    let mut rig = used_rig();
    rig.add(0, &["a"], 10);
    let busy = Refusal::Busy {
        cause: "slow down".into(),
        wait: Some(20 * SECOND),
    };
    keep_answering(&mut rig, 90, Some(Err(busy)));
    assert_eq!((rig.connections, rig.sent_points), (1, 1 + 5));
    assert_eq!(rig.failing.as_deref(), Some("slow down"));
}

#[test]
fn an_old_connection_is_replaced_once_its_answers_are_in() {
    let mut rig = used_rig();
    rig.pass(599 * SECOND + SECOND / 2);
    rig.add(0, &["a"], 10);
    rig.pass(SECOND * 3 / 4);
    rig.add(0, &["b"], 10);
    rig.run();
    assert_eq!((rig.connections, rig.unanswered.len()), (1, 1));
    rig.ack_all();
    assert_eq!((rig.connections, rig.sent_points), (2, 3));
    assert_eq!(rig.acked, ["first", "a", "b"]);
}

#[test]
fn a_slow_answer_after_a_failure_is_not_abandoned_for_the_successor() {
    let mut rig = used_rig();
    rig.add(0, &["a"], 10);
    rig.answer_all(|_| try_again());
    rig.pass(25 * SECOND);
    assert_eq!((rig.connections, rig.sent_points), (1, 3));
    rig.ack_all();
    assert_eq!((rig.released_points(), rig.sent_points), (2, 3));
}

#[test]
fn a_deadline_of_the_destination_drops_the_connection_as_a_send_timeout_does() {
    let mut rig = used_rig();
    rig.add(0, &["a"], 10);
    rig.pass(30 * SECOND);
    assert_eq!(rig.connections, 1);
    rig.answer_next(Err(Refusal::TryAgain("no answer to a link".into())));
    rig.pass(SECOND);
    assert_eq!(rig.connections, 2);
    assert_eq!(rig.failing.as_deref(), Some("no answer to a link"));
    rig.ack_all();
    assert_eq!(rig.acked, ["first", "a"]);
}

#[test]
fn a_deadline_on_one_partition_waits_for_what_another_has_in_flight() {
    for (is_other_acked, connections) in [(true, 1), (false, 2)] {
        let mut rig = used_rig();
        rig.add(0, &["a"], 10);
        rig.pass(10 * SECOND);
        rig.add(1, &["b"], 10);
        rig.pass(20 * SECOND);
        rig.answer_next(try_again().unwrap());
        assert_eq!((rig.connections, rig.unanswered.len()), (1, 1));
        rig.pass(10 * SECOND);
        rig.answer_next(try_again().filter(|_| !is_other_acked).unwrap_or(Ok(())));
        rig.pass(SECOND);
        assert_eq!(rig.connections, connections);
    }
}

#[test]
fn a_connection_that_was_never_used_does_not_age() {
    let mut rig = used_rig();
    rig.pass(7200 * SECOND);
    assert_eq!(rig.connections, 2);
}

#[test]
fn a_working_connection_is_kept_until_another_can_be_made() {
    let mut rig = used_rig();
    rig.can_connect_again = false;
    rig.machine.name_moved();
    rig.pass(700 * SECOND);
    rig.add(0, &["a"], 10);
    rig.ack_all();
    assert_eq!((rig.connections, rig.acked.len()), (1, 2));
    assert_eq!(rig.failing, None);

    rig.can_connect_again = true;
    rig.pass(15 * SECOND);
    assert_eq!(rig.connections, 2);
}

#[test]
fn a_producer_of_transactions_ends_before_its_successor_begins() {
    let mut rig = Rig::new(publisher(1, |it| it.is_exactly_once = true));
    // The rig refuses every attempt that is made beside a connection.
    rig.can_connect_again = false;
    rig.run();
    rig.machine.name_moved();
    rig.run();
    assert_eq!((rig.connections, rig.failing), (2, None));
}
