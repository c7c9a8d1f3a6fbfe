//! What the machine makes of each kind of answer, and of silence.

use std::time::Duration;

use super::rig::{Rig, SECOND, Sent, publisher};
use crate::connection::{Partitions, Refusal};
use crate::delivery::machine::Hold;
use crate::settings::Gathering;

fn try_again() -> Result<(), Refusal> {
    Err(Refusal::TryAgain("no leader".into()))
}

fn has(sent: &Sent, name: &str) -> bool {
    sent.names().iter().any(|it| it == name)
}

#[test]
fn a_point_is_released_only_after_its_ack() {
    let mut rig = Rig::new(publisher(1, |_| ()));
    rig.add(0, &["a", "b"], 10);
    rig.pass(20 * SECOND);
    assert_eq!((rig.sent_points, rig.released_points()), (2, 0));
    rig.ack_all();
    assert_eq!((rig.sent_points, rig.released_points()), (2, 2));
}

#[test]
fn a_failing_partition_is_named_and_neither_holds_up_nor_doubles_another() {
    let mut rig = Rig::new(publisher(1, |_| ()));
    rig.add(0, &["sick"], 10);
    for name in ["a", "b", "c"] {
        rig.add(1, &[name], 10);
        rig.answer_all(|it| Some(if has(it, "sick") { try_again() } else { Ok(()) }));
        rig.pass(SECOND);
    }
    assert_eq!(rig.acked, ["a", "b", "c"]);
    let sick = rig.unanswered[0].partition();
    assert_eq!(rig.failing, Some(format!("partition {sick}: no leader")));
    assert_eq!(rig.released_points(), 0);

    rig.ack_all();
    assert_eq!(rig.acked, ["a", "b", "c", "sick"]);
    assert_eq!((rig.released_points(), rig.failing), (4, None));
}

#[test]
fn where_order_does_not_count_a_message_that_keeps_failing_is_passed() {
    let mut rig = Rig::new(publisher(1, |it| {
        (it.takes_only_points, it.max_in_flight) = (true, Some(1))
    }));
    for name in ["sick", "a", "b", "c"] {
        rig.add(0, &[name], 10);
    }
    for _ in 0..2 {
        rig.answer_all(|it| Some(if has(it, "sick") { try_again() } else { Ok(()) }));
        rig.pass(5 * SECOND);
    }
    assert_eq!(rig.acked, ["a", "b", "c"]);
    assert_eq!(
        (rig.released_points(), rig.failing.as_deref()),
        (0, Some("no leader"))
    );
    rig.ack_all();
    assert_eq!(rig.acked, ["a", "b", "c", "sick"]);
}

#[test]
fn an_outage_reads_as_whole_though_one_partition_notices_it_first() {
    let mut rig = Rig::new(publisher(1, |_| ()));
    rig.add(1, &["before"], 10);
    rig.ack_all();
    rig.pass(SECOND);
    rig.add(0, &["during"], 10);
    rig.answer_all(|_| Some(try_again()));
    assert_eq!(rig.failing.as_deref(), Some("no leader"));
}

#[test]
fn only_the_point_that_is_refused_alone_is_given_up() {
    let mut rig = Rig::new(publisher(1, |_| ()));
    rig.add(0, &["a", "b", "bad", "c", "d"], 10);
    rig.add(0, &["e"], 10);
    let rejected = || Err(Refusal::Rejected("invalid".into()));
    rig.answer_all(|it| Some(if has(it, "bad") { rejected() } else { Ok(()) }));
    assert_eq!(rig.refused, ["bad"]);
    assert_eq!(rig.acked, ["a", "b", "c", "d", "e"]);
    assert_eq!(rig.released_points(), 6);
}

#[test]
fn points_that_the_destination_names_are_given_up_and_nothing_goes_again() {
    let mut rig = Rig::new(publisher(1, |it| it.takes_only_points = true));
    rig.add(0, &["bad", "a", "bad", "bad", "b"], 10);
    rig.add(0, &["bad"], 10);
    rig.add(0, &["c"], 10);
    rig.answer_all(|it| {
        let bad = it
            .names()
            .into_iter()
            .enumerate()
            .filter(|it| it.1 == "bad");
        Some(Err(Refusal::RejectedPoints(bad.collect())))
    });
    assert_eq!(rig.refused, ["bad"; 4]);
    assert_eq!((rig.sent_points, rig.released_points()), (7, 7));
}

#[test]
fn a_feed_can_send_something_else_in_place_of_a_refused_point() {
    let mut rig = Rig::new(publisher(1, |it| it.batching.enabled = false));
    (rig.replacement, rig.terms.partitions) = (Some("\"notice\""), Partitions::ONE);
    rig.add(0, &["bad"], 10);
    let too_large = || Err(Refusal::TooLarge("too large".into()));
    rig.answer_all(|it| Some(if has(it, "bad") { too_large() } else { Ok(()) }));
    assert_eq!(rig.acked, ["notice"]);
    assert_eq!(rig.released_points(), 1);
}

#[test]
fn nothing_overtakes_a_batch_that_is_larger_than_any_yet_acked() {
    let mut rig = Rig::new(publisher(1, |_| ()));
    rig.add(0, &["a"], 100);
    rig.ack_all();
    rig.add(0, &["b", "c"], 1000);
    rig.add(0, &["d"], 100);
    rig.add(0, &["e"], 100);
    let too_large = || Err(Refusal::TooLarge("too large".into()));
    rig.answer_all(|it| {
        Some(if it.names().len() > 1 {
            too_large()
        } else {
            Ok(())
        })
    });
    assert_eq!(rig.acked, ["a", "b", "c", "d", "e"]);

    // Batches of a size that has been acked do share the window.
    (0..3).for_each(|_| rig.add(0, &["f"], 100));
    rig.run();
    assert_eq!(rig.unanswered.len(), 3);
}

/// Kafka's client does that, so a small send can wait for all that follow it to cross the link.
#[test]
fn sends_that_are_joined_into_one_request_get_the_time_that_all_of_them_take() {
    let mut rig = Rig::new(publisher(1, |it| it.send_timeout = SECOND));
    rig.terms.partitions = Partitions::ONE;
    // This shows a link of 80,000 bytes a second.
    rig.add(0, &["proof"], 60_000);
    rig.pass(SECOND * 3 / 4);
    rig.ack_all();

    rig.add(0, &["small"], 10);
    (0..4).for_each(|_| rig.add(0, &["large"], 60_000));
    rig.pass(3 * SECOND);
    assert_eq!((rig.connections, rig.sent_points), (1, 6));
    assert_eq!((rig.unanswered.len(), &rig.failing), (5, &None));

    rig.pass(4 * SECOND);
    assert!(rig.failing.unwrap().contains("send-timeout-ms"));
}

#[test]
fn a_pause_waits_for_the_answers_that_are_on_their_way() {
    let mut rig = Rig::new(publisher(1, |_| ()));
    rig.add(0, &["a"], 10);
    rig.run();
    rig.machine.hold(Hold::Paused, true);
    rig.add(0, &["b"], 10);
    rig.pass(SECOND);
    assert!(!rig.machine.is_at_rest());
    rig.ack_all();
    assert!(rig.machine.is_at_rest());
    assert_eq!((rig.sent_points, rig.released_points()), (1, 1));
}

#[test]
fn a_pause_waits_no_longer_than_the_timeout_for_a_silent_partition() {
    let mut rig = Rig::new(publisher(1, |it| it.send_timeout = 30 * SECOND));
    rig.add(0, &["slow"], 10);
    rig.pass(25 * SECOND);
    rig.ack_all();
    rig.add(0, &["silent"], 10);
    rig.run();
    rig.machine.hold(Hold::Paused, true);
    rig.pass(29 * SECOND);
    assert!(!rig.machine.is_at_rest());
    rig.pass(2 * SECOND);
    assert!(rig.machine.is_at_rest());
}

#[test]
fn the_rate_limit_is_named_while_points_wait_for_it() {
    let mut rig = Rig::new(publisher(1, |it| it.max_messages_per_second = Some(1)));
    (0..5).for_each(|_| rig.add(0, &["a"], 10));
    for _ in 0..5 {
        rig.ack_all();
        rig.pass(SECOND / 2);
    }
    let named = rig.bottleneck.clone().unwrap();
    assert!(named.contains("max-messages-per-second: 1"), "{named}");
    for _ in 0..10 {
        rig.ack_all();
        rig.pass(SECOND / 2);
    }
    assert_eq!((rig.acked.len(), rig.bottleneck), (5, None));
}

#[test]
fn a_lake_that_has_failed_is_flushed_at_once_and_with_little() {
    let gathering = Gathering {
        points: u64::MAX,
        max_wait: Duration::from_secs(300),
    };
    let mut rig = Rig::new(publisher(1, |it| it.gathering = Some(gathering)));
    rig.terms.partitions = Partitions::ONE;
    (0..100).for_each(|_| rig.add(0, &["a"], 60_000));
    rig.pass(SECOND);
    assert_eq!((rig.unanswered.len(), rig.flushes), (100, 0));

    rig.machine
        .connection_failed("the disk is full".into(), rig.now);
    rig.pass(SECOND);
    assert_eq!((rig.unanswered.len(), rig.flushes), (35, 1));
    (0..35).for_each(|_| rig.answer_next(Ok(())));
    assert_eq!(
        (rig.unanswered.len(), rig.flushes, rig.failing),
        (65, 1, None)
    );
}
