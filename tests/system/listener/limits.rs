//! Malformed, oversized and excessive requests.

use std::io::Write;

use sdp_harness::{Forwarder, points};

use super::raw::build::{self, NO_PRODUCER};
use super::raw::{
    ACKED, CORRUPT_MESSAGE, Connection, INVALID_RECORD, MESSAGE_TOO_LARGE, UNKNOWN_TOPIC,
};
use super::{OUT, printed, to_stdout};

const MIB: usize = 1 << 20;

#[test]
fn a_request_that_cannot_be_read_closes_its_connection_and_no_other() {
    let mut forwarder = Forwarder::run(&to_stdout());
    let mut bystander = Connection::to(&forwarder);
    let huge_count = i32::MAX.to_be_bytes();
    let fetch = build::request(1, 4, &[]);
    for request in [
        vec![],
        vec![0xff; 50],
        build::request(3, 1, &huge_count),
        fetch,
    ] {
        let mut connection = Connection::to(&forwarder);
        connection.write(&request);
        assert_eq!(connection.read(), None);
    }
    let just_over = (16 * MIB as u32 + 1).to_be_bytes();
    for start in [
        &just_over[..],
        &huge_count,
        &[0xff; 4],
        b"GET / HTTP/1.1\r\n",
    ] {
        let mut connection = Connection::to(&forwarder);
        connection.0.write_all(start).unwrap();
        assert_eq!(connection.read(), None);
    }
    forwarder.wait_log("over the limit of 16777216");

    let sent = points(0..1);
    assert_eq!(bystander.produce(NO_PRODUCER, &sent), ACKED);
    assert_eq!(printed(&mut forwarder), sent);
}

#[test]
fn a_bad_batch_gets_its_error_stores_nothing_and_leaves_the_connection_open() {
    let mut forwarder = Forwarder::run(&to_stdout());
    let mut connection = Connection::to(&forwarder);
    let miscounted = build::batch_of(0, NO_PRODUCER, 3, &build::records(&points(0..2)));
    connection.write(&build::produce(1, OUT, &[&miscounted]));
    assert_eq!(connection.code(), INVALID_RECORD);
    let sent = points(2..3);
    assert_eq!(connection.produce(NO_PRODUCER, &sent), ACKED);
    assert_eq!(printed(&mut forwarder), sent);
}

#[test]
fn no_batch_is_acked_behind_a_new_producers_first_one_that_must_be_retried() {
    let mut forwarder = Forwarder::run(&to_stdout());
    let sound = build::batch(0, (7, 0), &points(0..2));
    let mut damaged = sound.clone();
    damaged[100] ^= 1;
    for (topic, batch, code) in [
        (OUT, damaged, CORRUPT_MESSAGE),
        ("later", sound, UNKNOWN_TOPIC),
    ] {
        let mut connection = Connection::to(&forwarder);
        connection.write(&build::produce(-1, topic, &[&batch]));
        connection.submit((7, 2), &points(2..3));
        assert_eq!((connection.code(), connection.read()), (code, None));
    }
    assert_eq!(printed(&mut forwarder), [""; 0]);
}

#[test]
fn a_batch_that_expands_to_nearly_the_limit_is_stored() {
    let mut forwarder = Forwarder::run(&to_stdout());
    let mut connection = Connection::to(&forwarder);
    let sent = vec![format!("{{\"a\":\"{}\"}}", "x".repeat(830_000)); 20];
    connection.write(&build::produce(
        1,
        OUT,
        &[&build::batch(4, NO_PRODUCER, &sent)],
    ));
    assert_eq!(connection.code(), ACKED);
    assert!(printed(&mut forwarder) == sent);
}

#[test]
fn many_large_requests_and_batches_that_expand_hugely_are_refused_in_bounded_memory() {
    let mut forwarder = Forwarder::run(&to_stdout());
    let zeros = build::records(&[vec![0; 200 * MIB]]);
    let bomb = build::batch_of(4, NO_PRODUCER, 1, &build::compress(4, &zeros));
    let large = build::batch_of(0, NO_PRODUCER, 1, &zeros[..15 * MIB]);
    let cases = [(bomb, MESSAGE_TOO_LARGE), (large, INVALID_RECORD)];
    let cases = cases.map(|(batch, code)| (build::produce(1, OUT, &[&batch]), code));
    std::thread::scope(|scope| {
        for (request, code) in cases.iter().cycle().take(40) {
            let mut connection = Connection::to(&forwarder);
            scope.spawn(move || {
                connection.write(request);
                assert_eq!(connection.code(), *code);
            });
        }
    });
    let peak = forwarder.peak_memory_bytes() as usize;
    assert!(peak < 150 * MIB, "{} MiB", peak / MIB);
    assert_eq!(printed(&mut forwarder), [""; 0]);
}

#[test]
fn clients_that_announce_large_requests_and_stall_hold_up_nobody_and_are_cut_off() {
    let forwarder = Forwarder::run(&to_stdout());
    let mut stalled = [(); 10].map(|()| Connection::to(&forwarder));
    for connection in &mut stalled[1..] {
        connection
            .0
            .write_all(&(16 * MIB as u32).to_be_bytes())
            .unwrap();
    }
    assert_eq!(
        Connection::to(&forwarder).produce(NO_PRODUCER, &points(0..1000)),
        ACKED
    );
    assert!(!stalled.iter_mut().any(Connection::has_answer));
    assert!(
        stalled
            .iter_mut()
            .all(|connection| connection.read().is_none())
    );
    forwarder.wait_log("stalled");
}

#[test]
fn a_client_newer_than_the_listener_is_told_which_versions_to_use() {
    let forwarder = Forwarder::run(&to_stdout());
    let mut connection = Connection::to(&forwarder);
    connection.write(&build::request(18, 99, b"unknown"));
    let refusal = connection.read().unwrap();
    connection.write(&build::request(18, 0, &[]));
    let versions = connection.read().unwrap();
    // After the correlation id: UNSUPPORTED_VERSION or no error, then the same list.
    assert_eq!((refusal[5], versions[5]), (35, 0));
    assert_eq!(refusal[6..], versions[6..]);
}
