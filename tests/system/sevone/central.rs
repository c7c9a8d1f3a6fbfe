//! One forwarder that serves a whole cluster.

mod metrics_port;

use std::collections::HashSet;
use std::io::Write;
use std::net::TcpStream;
use std::thread;
use std::time::Duration;

use sdp_harness::{
    Certificates, Checker, Config, Forwarder, SaramaCluster, point, points, wait_until,
};
use serde_json::Value;

use crate::listener::raw::build::{self, NO_PRODUCER};
use crate::listener::raw::{ACKED, Connection};
use crate::operations::{expect, tls_of};
use crate::topic::{OUT, Topic};

const REFUSALS: [&str; 2] = ["refused_requests_total", "too_many_connections"];

fn to_file() -> Config {
    Config::new().publish_to_file(OUT)
}

/// The Kafka listener in `admin status --json`.
fn listener_of(forwarder: &Forwarder) -> Value {
    let status: Value =
        serde_json::from_str(&forwarder.admin(&["status", "--json"]).stdout).unwrap();
    status["inputs"][0].clone()
}

/// A connection that has had a point stored.
#[track_caller]
fn producer(forwarder: &Forwarder, serial: u64) -> Connection {
    let mut connection = Connection::to(forwarder);
    assert_eq!(connection.produce(NO_PRODUCER, &[point(serial)]), ACKED);
    connection
}

#[test]
fn four_hundred_producers_without_retries_on_200_peers_lose_no_point() {
    let topic = Topic::new();
    let forwarder = Forwarder::run(&Config::new().publish_to(OUT, &topic.kafka, &topic.name));
    let sent = points(0..60_000);
    let options = "-producers 400 -peers 200 -rate 20000 -retries 0";
    let cluster = SaramaCluster::send(forwarder.kafka_address(), &topic.name, &sent, options);
    assert_eq!((cluster.acked, cluster.lost), (60_000, 0));

    let listener = listener_of(&forwarder);
    assert_eq!(listener["connections"], 800);
    assert_eq!(listener["refused_requests"], 0);
    let peers = listener["senders"].as_array().unwrap();
    assert_eq!(peers.len(), 200);
    assert!(
        peers
            .iter()
            .all(|it| it["connections"] == 4 && it["accepted_points"] == 300)
    );
    // The producers share keys, so no order holds among their points.
    let report = topic.check(&forwarder, &Checker::of(&sent));
    assert_eq!((report.arrived, report.lost), (60_000, 0));
    assert_eq!((report.duplicates, report.altered), (0, 0));
    assert!(forwarder.is_healthy());
    let (rate, peak) = (
        cluster.points_per_second,
        forwarder.peak_memory_bytes() >> 20,
    );
    println!("{rate:.0} points/s from 400 producers; peak memory: {peak} MiB");
    assert!(peak < 256);
}

#[test]
fn three_hundred_producers_keep_both_their_tls_connections_between_polls_beside_an_http_crowd() {
    let folder = tempfile::tempdir().unwrap();
    let files = Certificates::create(folder.path());
    let login = "sasl:\n  username: sdp\n  password: secret";
    let config = to_file()
        .kafka_listener(&tls_of(&files))
        .kafka_listener(login);
    // A shell's usual limit, which the service raises by itself.
    let forwarder = Forwarder::run(&config.wrapped_in(&["prlimit", "--nofile=1024:4096"]));
    let _crowd = [(); 256].map(|()| TcpStream::connect(forwarder.http().0).unwrap());
    // Each is idle between its two points for longer than it takes to count as idle.
    let options = format!(
        "-producers 300 -rate 130 -retries 0 -version 2.8.0 -login sdp:secret -ca {}",
        files.ca.display()
    );
    let sent = points(0..600);
    let cluster = SaramaCluster::send(forwarder.kafka_address(), OUT, &sent, &options);
    assert_eq!((cluster.acked, cluster.lost), (600, 0));
    assert_eq!(forwarder.http().get("/healthz").status, 200);
    let listener = listener_of(&forwarder);
    assert_eq!(listener["connections"], 600);
    assert_eq!(listener["refused_requests"], 0);
    forwarder.wait_drained(OUT);
    let written: HashSet<_> = forwarder.written(OUT).into_iter().collect();
    assert_eq!(written, HashSet::from_iter(sent));
    println!("peak memory: {} MiB", forwarder.peak_memory_bytes() >> 20);
}

#[test]
fn at_the_limit_an_idle_client_gives_way_and_then_newcomers_are_refused_until_it_is_raised() {
    let config = to_file().kafka_listener("max-connections: 3");
    let mut forwarder = Forwarder::run(&config);
    let mut producers = vec![producer(&forwarder, 0), producer(&forwarder, 1)];
    let mut idle = Connection::to(&forwarder);
    assert_eq!(forwarder.metric(&REFUSALS), 0.0);
    producers.push(producer(&forwarder, 2));
    assert_eq!(idle.read(), None);

    for mut surplus in [(); 5].map(|()| Connection::to(&forwarder)) {
        assert_eq!(surplus.try_produce(&[point(99)]), None);
    }
    assert_eq!(forwarder.metric(&REFUSALS), 6.0);
    let cause = ["127.0.0.1", "forwarder.kafka.max-connections is 3"];
    expect(forwarder.admin(&["health"]), 1, &cause);
    expect(forwarder.admin(&["status"]), 0, &cause);

    forwarder.configure(&config.clone().kafka_listener("max-connections: 4"));
    expect(forwarder.admin(&["reload"]), 0, &[]);
    producers.push(producer(&forwarder, 3));
    forwarder.configure(&config.clone().kafka_listener("max-connections: 1"));
    expect(forwarder.admin(&["reload"]), 0, &[]);
    for (connection, serial) in producers.iter_mut().zip(4..) {
        assert_eq!(connection.produce(NO_PRODUCER, &[point(serial)]), ACKED);
    }
    forwarder.wait_drained(OUT);
    assert_eq!(forwarder.written(OUT), points(0..8));

    forwarder.configure(&config.kafka_listener("max-connections: 2000"));
    let waits = ["max-connections waits for a restart"];
    expect(forwarder.admin(&["reload"]), 1, &waits);
    forwarder.restart();
    assert!(forwarder.is_healthy());
}

#[test]
fn check_and_a_refusal_name_the_memory_or_the_open_files_that_allow_fewer() {
    let few_files = ["prlimit", "--nofile=128"];
    for (config, places, cause, advice) in [
        (
            to_file().forwarder("max-memory: 64MiB"),
            40,
            "max-memory has room for only 40 of the 500",
            "set it to",
        ),
        (
            to_file().wrapped_in(&few_files),
            32,
            "128 open files allows only 32 of the 500",
            "raise it to 2000 (`LimitNOFILE`",
        ),
    ] {
        let mut forwarder = Forwarder::prepare(&config.kafka_listener("max-connections: 500"));
        expect(
            forwarder.execute(&["check"]),
            0,
            &["warning", cause, advice],
        );
        forwarder.start();
        forwarder.wait_log(cause);
        let mut producers = Vec::from_iter((0..places).map(|it| producer(&forwarder, it)));
        assert_eq!(Connection::to(&forwarder).read(), None);
        expect(forwarder.admin(&["health"]), 1, &[cause]);
        // HTTP has memory of its own, and a place that is left is free again.
        forwarder.send(&[point(places)]);
        producers.pop();
        wait_until("the place to be free", || {
            listener_of(&forwarder)["connections"] == places - 1
        });
        producer(&forwarder, places + 1);
    }
}

#[test]
fn a_producer_that_pauses_inside_a_large_request_is_waited_for_and_not_closed() {
    let forwarder = Forwarder::run(&to_file().forwarder("max-memory: 64MiB"));
    let (mut slow, mut next) = (producer(&forwarder, 0), producer(&forwarder, 1));
    // With so little memory, only one request of this size can be read at a time.
    let batch = build::batch(0, NO_PRODUCER, &points(2..2002));
    let request = build::produce(-1, OUT, &[&batch]);
    let frame = [&(request.len() as u32).to_be_bytes()[..], &request].concat();
    slow.0.write_all(&frame[..50_000]).unwrap();
    thread::scope(|scope| {
        let waiting = scope.spawn(|| {
            thread::sleep(Duration::from_millis(300));
            next.produce(NO_PRODUCER, &points(2002..4002))
        });
        // A stranger would be closed after two seconds.
        thread::sleep(Duration::from_secs(3));
        slow.0.write_all(&frame[50_000..]).unwrap();
        assert_eq!([slow.code(), waiting.join().unwrap()], [ACKED; 2]);
    });
    assert_eq!(listener_of(&forwarder)["accepted_points"], 4002);
}

#[test]
fn a_limit_that_is_no_number_is_refused_by_check_and_stops_no_start() {
    let mut forwarder = Forwarder::prepare(&to_file().kafka_listener("max-connections: 0"));
    let cause = ["max-connections", "from 1 to 65536"];
    expect(forwarder.execute(&["check"]), 2, &cause);
    forwarder.start();
    producer(&forwarder, 0);
    expect(forwarder.admin(&["health"]), 1, &cause);
}
