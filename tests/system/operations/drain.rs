//! `admin drain`.

use std::time::Duration;

use sdp_harness::{Config, Forwarder, Load, points};

use super::expect;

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
    expect(forwarder.admin(&["drain", "bda"]), 2, &["there are"]);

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
