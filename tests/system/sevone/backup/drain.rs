//! `run --drain`.

use std::fs;

use sdp_harness::{
    Broker, Config, Forwarder, Kafka, Process, Signal, flip_byte, points, wait_until,
};

use super::scene::{COPY, DRAIN_COPY, expect, on_copy};
use crate::listener::raw::{ACKED, Connection, build::NO_PRODUCER};
use crate::source::reading;
use crate::topic::NEVER;

const DRAIN: [&str; 2] = ["run", "--drain"];

/// Whether the process has a TCP socket that listens.
fn listens(pid: u32) -> bool {
    let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).unwrap().flatten();
    let own = Vec::from_iter(descriptors.filter_map(|it| fs::read_link(it.path()).ok()));
    let tables = ["tcp", "tcp6"].map(|it| fs::read_to_string(format!("/proc/{pid}/net/{it}")));
    (tables.iter().flatten().flat_map(|it| it.lines())).any(|line| {
        let fields = Vec::from_iter(line.split_whitespace());
        fields[3] == "0A" && own.contains(&format!("socket:[{}]", fields[9]).into())
    })
}

#[test]
fn a_drain_opens_no_port_and_no_source_and_says_what_a_signal_or_a_timeout_leaves() {
    let mut kafka = Kafka::shared();
    let topic = kafka.create_topic(1);
    let config = Config::new().batching(1000, NEVER);
    let mut forwarder = Forwarder::run(&config.clone().publish_to_nobody("out"));
    forwarder.send(&points(0..9));
    assert!(listens(forwarder.pid()));
    expect(forwarder.admin(&["backup", COPY]), 0, &[]);
    forwarder.kill();
    kafka.produce(&topic, 1, &points(100..110));
    let config = reading(config, &kafka, &topic);
    forwarder.configure(&config.clone().publish_to_nobody("out"));

    let (mut command, log) = (
        forwarder.command(&DRAIN_COPY),
        forwarder.folder().join("log"),
    );
    command.stderr(fs::File::create(&log).unwrap());
    let mut draining = Process::spawn(command);
    let has_said = |text| fs::read_to_string(&log).unwrap().contains(text);
    wait_until("delivery to fail", || has_said("waiting for out"));
    assert!(!listens(draining.0.id()));
    expect(on_copy(&forwarder, &["status"]), 0, &["retrying"]);
    expect(on_copy(&forwarder, &["reload"]), 2, &["cannot reload"]);
    // It has the service's file, and must not be taken for the service.
    expect(forwarder.admin(&["health"]), 1, &["not running"]);
    draining.signal(Signal::TERM);
    assert_eq!(draining.wait().code(), Some(1));
    assert!(has_said(
        "SIGTERM stopped the drain. 9 points of out are left: Kafka"
    ));
    let briefly = forwarder.execute(&[&DRAIN_COPY[..], &["--timeout-ms", "1"]].concat());
    expect(briefly, 1, &["--timeout-ms has passed. 9 points of out"]);

    forwarder.configure(&config.publish_to_file("out"));
    expect(forwarder.execute(&DRAIN_COPY), 0, &["delivered 9 points"]);
    assert_eq!(
        forwarder.written("out"),
        [format!("[{}]", points(0..9).join(","))]
    );
    expect(forwarder.execute(&DRAIN_COPY), 0, &["delivered 0 points"]);
}

#[test]
fn a_drain_delivers_what_it_can_and_fails_until_nothing_stays_behind() {
    let config = Config::new().batching(10, NEVER).publish_to_file("a b");
    let config = config.publisher("a b", "input-topics: [out]");
    let mut forwarder = Forwarder::run(&config.clone().publish_to_nobody("old"));
    forwarder.send(&points(0..5));
    let broken = Connection::to(&forwarder).produce(NO_PRODUCER, &["{".to_owned()]);
    assert_eq!(broken, ACKED);
    forwarder.admin(&["pause", "a b"]);
    expect(forwarder.admin(&["backup", COPY]), 0, &[]);
    forwarder.kill();
    forwarder.configure(&config);

    let folder = format!("--queue-dir {}`", forwarder.folder().join(COPY).display());
    let paused =
        format!("5 points of a b are left: it is paused; run `admin resume 'a b' {folder}");
    let orphaned = format!("`admin move old TO {folder}");
    let dead = "1 point of a b could not be delivered, and is among its dead letters";
    expect(
        forwarder.execute(&DRAIN_COPY),
        1,
        &[&paused, &orphaned, dead],
    );
    expect(on_copy(&forwarder, &["resume", "a b"]), 0, &[]);
    let delivered = "delivered 5 points";
    expect(forwarder.execute(&DRAIN_COPY), 1, &[delivered, &orphaned]);
    expect(on_copy(&forwarder, &["move", "old", "a b"]), 0, &[]);
    expect(forwarder.execute(&DRAIN_COPY), 1, &[delivered, dead]);
    expect(on_copy(&forwarder, &["dead", "purge", "a b"]), 0, &[]);
    expect(forwarder.execute(&DRAIN_COPY), 0, &[]);
    assert_eq!(forwarder.status("a b").queued_points, 5);
}

#[test]
fn damage_fails_a_drain_even_if_nothing_tells_how_many_points_it_took() {
    let mut forwarder = Forwarder::run(&Config::new().publish_to_file("out"));
    forwarder.admin(&["pause", "out"]);
    forwarder.send(&points(0..5));
    expect(forwarder.execute(&DRAIN), 1, &["locked"]);
    forwarder.stop();
    forwarder.admin(&["resume", "out"]);
    flip_byte(&forwarder.log_files("out")[0], 20);
    expect(forwarder.execute(&DRAIN), 1, &["of out were damaged"]);
}

#[test]
fn a_folder_that_is_missing_or_no_queue_is_an_error_and_is_not_made() {
    let forwarder = Forwarder::prepare(&Config::new().publish_to_file("out"));
    expect(forwarder.execute(&DRAIN), 1, &["does not exist"]);
    expect(forwarder.execute(&DRAIN_COPY), 1, &["does not exist"]);
    expect(
        on_copy(&forwarder, &["pause", "out"]),
        1,
        &["does not exist"],
    );
    assert!(!forwarder.queue_dir().exists());
    fs::create_dir(forwarder.folder().join(COPY)).unwrap();
    expect(
        forwarder.execute(&DRAIN_COPY),
        1,
        &["is not a queue folder"],
    );
    for wrong in [
        &["run", "--queue-dir", COPY][..],
        &["run", "--drain", "--input", "-"],
        &["run", "--timeout-ms", "5"],
    ] {
        expect(forwarder.execute(wrong), 2, &[]);
    }
}
