use std::io::Write;

use super::*;
use crate::{point, points};

/// Serial numbers 0, 16 and 32 share a key.
const SENT: [u64; 4] = [0, 1, 16, 32];

fn message(id: &str, body: impl Into<Vec<u8>>) -> Message {
    let headers = vec![("sdp-batch-id".into(), Some(id.into()))];
    Message {
        value: Some(body.into()),
        headers,
        ..Message::default()
    }
}

fn batch(id: &str, serials: &[u64]) -> Message {
    let points: Vec<_> = serials.iter().copied().map(point).collect();
    message(id, format!("[{}]", points.join(",")))
}

fn check(messages: &[Message]) -> Report {
    Checker::of(&SENT.map(point)).check(messages)
}

fn faultless() -> Report {
    Report {
        acknowledged: 4,
        arrived: 4,
        ..Report::default()
    }
}

#[test]
fn a_faultless_delivery_passes() {
    assert_eq!(
        check(&[batch("s:0:3", &[0, 1, 16]), message("s:3:1", point(32))]),
        faultless()
    );
}

#[test]
fn a_missing_point_is_lost() {
    let report = check(&[batch("s:0:3", &[0, 1, 32])]);
    assert_eq!(
        report,
        Report {
            arrived: 3,
            lost: 1,
            ..faultless()
        }
    );
}

#[test]
fn a_resend_is_a_duplicate_and_no_violation() {
    let report = check(&[batch("s:0:4", &SENT), batch("s:0:2", &[0, 1])]);
    assert_eq!(
        report,
        Report {
            duplicates: 2,
            ..faultless()
        }
    );
    assert_eq!(report.violations(), 0);
}

#[test]
fn a_resend_under_a_new_id_is_a_violation() {
    let report = check(&[batch("s:0:4", &SENT), batch("t:0:1", &[0])]);
    assert_eq!(
        report,
        Report {
            bad_ids: 1,
            ..faultless()
        }
    );
}

#[test]
fn one_id_for_two_points_is_a_violation() {
    let report = check(&[batch("s:0:2", &[0, 1]), batch("s:1:2", &[16, 32])]);
    assert_eq!(
        report,
        Report {
            bad_ids: 1,
            ..faultless()
        }
    );
}

#[test]
fn a_wrong_count_or_a_missing_id_is_a_violation() {
    assert_eq!(check(&[batch("s:0:3", &SENT)]).bad_ids, 1);
    assert_eq!(
        check(&[Message {
            headers: Vec::new(),
            ..batch("", &SENT)
        }])
        .bad_ids,
        1
    );
}

#[test]
fn order_counts_within_a_key_only() {
    assert_eq!(check(&[batch("s:0:4", &[1, 0, 16, 32])]), faultless());
    let report = check(&[batch("s:0:4", &[0, 1, 32, 16])]);
    assert_eq!(
        report,
        Report {
            out_of_order: 1,
            ..faultless()
        }
    );
}

#[test]
fn a_key_on_two_partitions_has_no_order() {
    let stray = Message {
        partition: 1,
        ..batch("s:3:1", &[32])
    };
    assert_eq!(check(&[batch("s:0:3", &[0, 1, 16]), stray]).out_of_order, 1);
}

#[test]
fn a_rewritten_number_is_altered_and_lost() {
    let rewritten = message("s:3:1", point(32).replace("\"format\":1", "\"format\":1.0"));
    let report = check(&[batch("s:0:3", &[0, 1, 16]), rewritten]);
    assert_eq!(
        report,
        Report {
            arrived: 3,
            altered: 1,
            lost: 1,
            ..faultless()
        }
    );
}

#[test]
fn an_unacknowledged_point_may_arrive_or_not() {
    let mut checker = Checker::of(&[point(0)]);
    checker.unacknowledged(&points(1..3));
    checker
        .check(&[batch("s:0:2", &[0, 2])])
        .assert_exactly_once();
}

#[test]
#[should_panic(expected = "nothing was acknowledged")]
fn an_empty_run_proves_nothing() {
    Checker::default().check(&[]).assert_at_least_once();
}

#[test]
fn a_gzipped_envelope_is_opened() {
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    write!(
        gzip,
        r#"{{"Timestamp":"","Events":[{}]}}"#,
        SENT.map(point).join(",")
    )
    .unwrap();
    assert_eq!(
        check(&[message("s:0:4", gzip.finish().unwrap())]),
        faultless()
    );
}

#[test]
fn only_the_destroyed_points_are_excused() {
    let checker = Checker::of(&SENT.map(point));
    let report = checker.check_excusing(&[batch("s:0:2", &[0, 1])], &[point(16)]);
    assert_eq!(report.lost, 1);
}
