//! Points without a key, beside a partition that fails.

use std::time::Duration;

use super::rig::{Rig, SECOND, publisher};
use crate::connection::Refusal;

/// Where the rig's first 256 points go.
const SICK: u32 = 1;

fn unbatched() -> Rig {
    Rig::new(publisher(1, |it| it.batching.enabled = false))
}

fn add(rig: &mut Rig, count: usize) {
    rig.add(0, &vec!["point"; count], 10);
}

/// Lets time pass while the sick partition gives `answer`, and the other acks.
fn endure(rig: &mut Rig, seconds: u64, answer: Option<Refusal>) {
    for _ in 0..10 * seconds {
        rig.answer_all(|it| match it.partition() {
            SICK => answer.clone().map(Err),
            _ => Some(Ok(())),
        });
        rig.pass(SECOND / 10);
    }
}

fn refusal() -> Option<Refusal> {
    Some(Refusal::TryAgain("no leader".into()))
}

#[test]
fn they_wait_out_a_short_fault_go_round_a_longer_one_and_come_back() {
    let mut rig = unbatched();
    add(&mut rig, 10);
    endure(&mut rig, 1, refusal());
    assert_eq!(rig.acked.len(), 0);
    endure(&mut rig, 3, refusal());
    assert_eq!((rig.acked.len(), rig.released_points()), (10, 10));
    assert_eq!((&rig.failing, rig.connections), (&None, 1));

    for (seconds, is_back) in [(20, false), (20, true)] {
        rig.pass(seconds * SECOND);
        add(&mut rig, 1);
        rig.ack_all();
        add(&mut rig, 1);
        rig.run();
        assert_eq!(rig.unanswered[0].partition() == SICK, is_back);
        rig.ack_all();
    }
    assert_eq!((rig.acked.len(), rig.released_points()), (14, 14));
}

#[test]
fn they_turn_back_when_the_way_round_fails_too() {
    let mut rig = unbatched();
    add(&mut rig, 10);
    endure(&mut rig, 4, refusal());
    add(&mut rig, 600);
    for _ in 0..600 {
        rig.answer_all(|it| match it.partition() {
            SICK => Some(Ok(())),
            _ => refusal().map(Err),
        });
        rig.pass(SECOND / 10);
    }
    assert_eq!((rig.acked.len(), rig.released_points()), (610, 610));
}

#[test]
fn they_go_round_a_silent_partition_after_the_send_timeout() {
    let mut rig = unbatched();
    add(&mut rig, 600);
    endure(&mut rig, 25, None);
    assert_eq!(rig.acked.len(), 256);
    endure(&mut rig, 10, None);
    assert_eq!((rig.acked.len(), rig.released_points()), (600, 600));
}

#[test]
fn throttling_is_not_gone_round() {
    let mut rig = unbatched();
    add(&mut rig, 300);
    let (cause, wait) = ("busy".into(), Some(Duration::from_secs(4)));
    endure(&mut rig, 20, Some(Refusal::Busy { cause, wait }));
    assert_eq!(rig.acked.len(), 300 - 256);
}

#[test]
fn silence_under_a_quota_is_not_gone_round() {
    let mut rig = unbatched();
    rig.quota = Some("the broker pauses".into());
    add(&mut rig, 600);
    endure(&mut rig, 35, None);
    assert_eq!(rig.acked.len(), 256);
}

#[test]
fn a_restart_in_the_middle_of_a_detour_loses_and_doubles_nothing() {
    let mut rig = unbatched();
    add(&mut rig, 600);
    endure(&mut rig, 4, refusal());
    add(&mut rig, 300);
    rig.run();
    rig.restart();
    rig.ack_all();
    assert_eq!((rig.acked.len(), rig.released_points()), (900, 900));
}
