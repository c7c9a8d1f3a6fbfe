//! `admin drain`.

use std::time::Duration;

use sdp_harness::{Broker, Config, Forwarder, Load, SmallDisk, bulky_point, points};

use super::{expect, expect_health};
use crate::listener::raw::{ACKED, Connection, build::NO_PRODUCER};
use crate::topic::{OUT, Topic};

#[test]
fn drain_seals_an_open_batch_and_returns_once_it_is_delivered_though_input_goes_on() {
    let config = Config::new().batching(100_000, 3_600_000);
    let forwarder = Forwarder::run(&config.publish_to_file("out"));
    forwarder.send(&points(0..7));
    expect(forwarder.admin(&["drain"]), 0, &["the 7 points"]);
    assert_eq!(forwarder.written("out").len(), 1);
    assert_eq!(forwarder.status("out").delivered_points, 7);

    let load = Load::start(forwarder.http(), 1, 5, Duration::from_millis(5));
    load.wait_for_more(100);
    let queued = forwarder.status("out").queued_points;
    expect(forwarder.admin(&["drain", "out"]), 0, &[]);
    assert!(forwarder.status("out").delivered_points >= 7 + queued);
    load.finish();
}

#[test]
fn drain_fails_with_the_cause_on_a_timeout_an_orphan_or_a_stopped_service() {
    let config = Config::new().publish_to_file("good");
    let mut forwarder = Forwarder::run(&config.clone().publish_to_nobody("bad"));
    forwarder.send(&points(0..9));
    forwarder.wait_error("bad");
    expect(forwarder.admin(&["drain", "good"]), 0, &[]);
    let briefly = ["drain", "--timeout-ms", "200"];
    let left = "9 points of bad are left";
    expect(forwarder.admin(&briefly), 1, &[left, "bootstrap.servers"]);
    forwarder.admin(&["pause", "bad"]);
    expect(forwarder.admin(&briefly), 1, &[left, "admin resume bad"]);
    expect(forwarder.admin(&["drain", "bda"]), 2, &["use one of"]);

    forwarder.configure(&config);
    expect(forwarder.admin(&["reload"]), 0, &[]);
    expect(forwarder.admin(&["drain"]), 1, &[left, "admin move bad"]);
    forwarder.stop();
    expect(forwarder.admin(&["drain"]), 1, &["not running"]);
    expect(forwarder.admin(&["drain", "good"]), 0, &[]);
}

#[test]
fn drain_does_not_call_a_purged_backlog_delivered() {
    let forwarder = Forwarder::run(&Config::new().publish_to_file("out"));
    forwarder.admin(&["pause", "out"]);
    forwarder.send(&points(0..9));
    let said = forwarder.folder().join("drain");
    let mut command = forwarder.command(&["admin", "drain"]);
    command.stderr(std::fs::File::create(&said).unwrap());
    let mut draining = sdp_harness::Process::spawn(command);
    let has_said = |text| std::fs::read_to_string(&said).unwrap().contains(text);
    sdp_harness::wait_until("the drain to wait", || has_said("it is paused"));
    forwarder.admin(&["purge", "out", "--yes"]);
    assert_eq!(draining.wait().code(), Some(1));
    assert!(has_said("9 points of out were dropped"));
}

#[test]
fn drain_fails_while_dead_letters_from_before_are_held() {
    let config = Config::new().batching(10, 20).publish_to_file("out");
    let mut forwarder = Forwarder::run(&config);
    let broken = ["{".to_owned(), "[1,".to_owned()];
    assert_eq!(
        Connection::to(&forwarder).produce(NO_PRODUCER, &broken),
        ACKED
    );
    forwarder.send(&points(0..5));
    let held = [
        "2 points of out could not be delivered, and are among its dead letters",
        "admin dead list out",
    ];
    expect(forwarder.admin(&["drain"]), 1, &held);
    forwarder.stop();
    expect(forwarder.admin(&["drain"]), 1, &held);
    expect(forwarder.admin(&["dead", "purge", "out"]), 0, &[]);
    expect(forwarder.admin(&["drain"]), 0, &[]);
}

#[test]
fn a_refused_point_that_a_full_disk_sets_aside_is_listed_and_fails_drain_and_health() {
    let mut topic = Topic::new();
    topic.kafka.limit_message_bytes(&topic.name, 2000);
    let mut forwarder = Forwarder::prepare_on(&topic.config(), SmallDisk::new(16));
    forwarder.start();
    forwarder.admin(&["pause", OUT]);
    let large = bulky_point(0, 50_000);
    forwarder.send(std::slice::from_ref(&large));
    forwarder.disk().fill();
    expect(forwarder.admin(&["resume", OUT]), 0, &[]);

    expect(
        forwarder.admin(&["drain"]),
        1,
        &["1 point of out could not be delivered, and is among its dead letters"],
    );
    assert!(forwarder.log().contains("set aside"));
    let size = format!("{} bytes", large.len());
    expect(forwarder.admin(&["dead", "list", OUT]), 0, &[&size]);
    assert!(
        forwarder
            .admin(&["dead", "show", OUT])
            .stdout
            .contains(&large)
    );
    expect_health(&forwarder, 1, &["made dead letters"]);

    forwarder.disk().free();
    let is_a_letter = || !forwarder.log_files(&format!("{OUT}/dead")).is_empty();
    sdp_harness::wait_until("the letter to be written", is_a_letter);
    forwarder.restart();
    assert_eq!(
        forwarder
            .admin(&["dead", "list", OUT])
            .stdout
            .lines()
            .count(),
        1
    );
}
