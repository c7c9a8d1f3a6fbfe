//! More clients than places, and clients that hold memory and stall.

use std::io::Write;
use std::thread;

use rustix::process::{Resource, getrlimit, setrlimit};
use sdp_harness::{Forwarder, points};

use super::raw::build::{self, NO_PRODUCER};
use super::raw::{ACKED, Connection};
use super::{printed, to_stdout};

#[test]
fn two_thousand_idle_clients_keep_no_sender_out_and_cost_an_idle_producer_nothing() {
    let mut files = getrlimit(Resource::Nofile);
    files.current = files.maximum;
    setrlimit(Resource::Nofile, files).unwrap();
    let login = "sasl:\n  username: sdp\n  password: secret";
    let mut forwarder = Forwarder::run(&to_stdout().kafka_listener(login));
    let sent = points(0..3);
    let mut sdp = Connection::logged_in(&forwarder, "secret");
    assert_eq!(sdp.produce(NO_PRODUCER, &sent[..1]), ACKED);
    let idle = |at| {
        let mut connection = Connection::to(&forwarder);
        if at % 2 == 0 {
            connection.write(&build::request(18, 0, &[]));
        }
        connection
    };
    let _crowd: Vec<_> = (0..2000).map(idle).collect();

    let mut newcomer = Connection::logged_in(&forwarder, "secret");
    assert_eq!(newcomer.produce(NO_PRODUCER, &sent[1..2]), ACKED);
    assert_eq!(sdp.produce(NO_PRODUCER, &sent[2..]), ACKED);
    assert_eq!(printed(&mut forwarder), sent);
}

#[test]
fn a_hundred_clients_that_stall_inside_large_requests_keep_no_sender_out() {
    let mut forwarder = Forwarder::run(&to_stdout());
    let sent = points(0..2001);
    let mut sdp = Connection::to(&forwarder);
    assert_eq!(sdp.produce(NO_PRODUCER, &sent[..1]), ACKED);
    let stall = |at: usize| {
        let mut connection = Connection::to(&forwarder);
        let announced: u32 = [16 << 20, 1 << 20][at % 2];
        let start = [&announced.to_be_bytes()[..], &[0; 70_000]].concat();
        connection.0.write_all(&start).unwrap();
        connection
    };
    let _crowd: Vec<_> = (0..100).map(stall).collect();

    assert_eq!(
        Connection::to(&forwarder).produce(NO_PRODUCER, &sent[1..1001]),
        ACKED
    );
    assert_eq!(sdp.produce(NO_PRODUCER, &sent[1001..]), ACKED);
    // Served by making room, and not because the crowd's own time ran out.
    assert!(!forwarder.log().contains("it stalled"));
    forwarder.wait_log("to make room for another");
    assert_eq!(printed(&mut forwarder), sent);
}

#[test]
fn with_256_file_descriptors_surplus_connections_wait_their_turn_and_the_others_work() {
    let mut forwarder = Forwarder::run(&to_stdout().wrapped_in(&["prlimit", "--nofile=256"]));
    let sent = points(0..97);
    let mut producers: Vec<_> = (0..48).map(|_| Connection::to(&forwarder)).collect();
    let mut produce_all = |points: &[String]| {
        for (connection, point) in producers.iter_mut().zip(points.chunks(1)) {
            assert_eq!(connection.produce(NO_PRODUCER, point), ACKED);
        }
    };
    produce_all(&sent[..48]);
    let mut surplus: Vec<_> = (0..300).map(|_| Connection::to(&forwarder)).collect();
    assert_eq!(
        Connection::to(&forwarder).produce(NO_PRODUCER, &sent[48..49]),
        ACKED
    );
    assert_eq!(surplus[0].read(), None);
    produce_all(&sent[49..]);
    assert_eq!(printed(&mut forwarder), sent);
}

#[test]
fn clients_that_only_ask_questions_give_way_to_one_with_points() {
    let mut forwarder = Forwarder::run(&to_stdout().wrapped_in(&["prlimit", "--nofile=128"]));
    let mut crowd: Vec<_> = (0..32).map(|_| Connection::to(&forwarder)).collect();
    let mut honest = Connection::to(&forwarder);
    let sent = points(0..1);
    thread::scope(|scope| {
        let sending = scope.spawn(|| honest.produce(NO_PRODUCER, &sent));
        let question = [&[0, 0, 0, 10][..], &build::request(18, 0, &[])].concat();
        while !sending.is_finished() {
            crowd.retain_mut(|it| it.0.write_all(&question).is_ok() && it.read().is_some());
            thread::sleep(std::time::Duration::from_millis(20));
        }
        assert_eq!(sending.join().unwrap(), ACKED);
    });
    assert_eq!(printed(&mut forwarder), sent);
}
