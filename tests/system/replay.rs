//! `retain-ms` and `admin replay`.

use std::fs;
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use sdp_harness::{
    Broker, Checker, Config, Finished, Forwarder, Kafka, Process, Reply, StandIn, bulky_point,
    points, points_in, wait_until,
};
use serde_json::{Value, json};

use crate::topic::{OUT, Topic};

const HOUR: &str = "retain-ms: 3600000";

fn replay(forwarder: &Forwarder, more: &[&str]) -> Finished {
    forwarder.admin(&[&["replay", OUT], more].concat())
}

fn status(forwarder: &Forwarder) -> Value {
    let report: Value =
        serde_json::from_str(&forwarder.admin(&["status", "--json"]).stdout).unwrap();
    report["publishers"][0].clone()
}

#[test]
fn a_topic_that_was_deleted_is_restored_with_the_same_ids_even_after_the_cursors_are_lost() {
    let topic = Topic::on(Kafka::shared(), 3);
    let mut forwarder = Forwarder::run(
        &topic
            .config()
            .batching(100, 20)
            .sdp("batch-lanes: 3")
            .queue(HOUR),
    );
    let sent = points(0..30_000);
    for part in sent.chunks(10_000) {
        forwarder.send(part);
        forwarder.wait_drained(OUT);
        forwarder.restart();
    }
    let before = topic.read();
    forwarder.kill();
    forwarder.lose_cursors();
    topic.kafka.delete_topic(&topic.name);
    topic.kafka.create_named_topic(&topic.name, 3);
    forwarder.start();
    assert_eq!(forwarder.status(OUT).queued_points, 0);
    assert!(
        forwarder
            .admin(&["status"])
            .stdout
            .contains("A replay can go back")
    );

    let replayed = replay(&forwarder, &["--since", "1h"]);
    assert!(
        replayed.code == Some(0) && replayed.stdout.contains("30000 points"),
        "{replayed:?}"
    );
    fs::write(forwarder.folder().join("input"), sent.join("\n")).unwrap();
    assert_eq!(forwarder.admin(&["parity", OUT, "input"]).code, Some(0));
    let report = Checker::of(&sent).check(&[before, topic.read()].concat());
    assert_eq!((report.duplicates, report.bad_ids), (30_000, 0));
}

#[test]
fn a_queue_full_of_retained_points_refuses_no_sender_and_a_replay_says_that_some_are_gone() {
    let forwarder = Forwarder::run(
        &Config::new()
            .publish_to_file(OUT)
            .queue("max-bytes: 16MiB")
            .queue(HOUR),
    );
    for serial in 0..80 {
        forwarder.send(&[bulky_point(serial, 500_000)]);
    }
    forwarder.wait_drained(OUT);
    assert!((10 << 20..17 << 20).contains(&forwarder.disk_usage_bytes()));
    let replayed = replay(&forwarder, &["--since", "1h"]);
    assert!(
        replayed.code == Some(1) && replayed.stderr.contains("were deleted"),
        "{replayed:?}"
    );
    let written = forwarder.written(OUT);
    let count = written.len() - 80;
    assert!(count > 25 && written[80..] == written[80 - count..80]);
    assert!(
        replayed
            .stdout
            .contains(&format!("replayed {count} points"))
    );
}

#[test]
fn a_period_goes_to_another_publisher_in_its_form_without_what_was_purged_or_refused() {
    let mut topic = Topic::new();
    topic.kafka.limit_message_bytes(&topic.name.clone(), 50_000);
    let config = topic
        .config()
        .publisher(OUT, HOUR)
        .publish_to_file("new")
        .publisher("new", "enable-batching: true\nbatch-size: 4");
    let forwarder = Forwarder::run(&config);
    let send = |points: &[String]| {
        assert_eq!(
            forwarder
                .http()
                .post(&format!("?topic={OUT}"), points.join("\n"))
                .status,
            200
        )
    };
    let now = || {
        std::thread::sleep(Duration::from_millis(5));
        humantime::format_rfc3339_millis(SystemTime::now()).to_string()
    };
    send(&points(0..5));
    let since = now();
    send(&[points(5..10), vec![bulky_point(99, 200_000)]].concat());
    forwarder.wait_drained(OUT);
    forwarder.admin(&["pause", OUT]);
    send(&points(10..15));
    forwarder.admin(&["purge", OUT, "--yes"]);
    forwarder.admin(&["resume", OUT]);
    send(&points(15..16));
    let until = now();
    send(&points(16..20));
    forwarder.wait_drained(OUT);

    let replayed = replay(
        &forwarder,
        &["--since", &since, "--until", &until, "--to", "new"],
    );
    assert_eq!(replayed.code, Some(0), "{replayed:?}");
    let arrays = [5..9, 9..10, 15..16].map(|serials| format!("[{}]", points(serials).join(",")));
    assert_eq!(forwarder.written("new"), arrays);
    assert_eq!(
        forwarder.admin(&["replay", "new", "--since", "1h"]).code,
        Some(2)
    );
}

#[test]
fn a_replay_goes_on_beside_live_points_and_after_a_kill_until_it_is_cancelled() {
    let topic = Topic::new();
    let config = topic.config().queue(HOUR);
    let mut forwarder = Forwarder::run(&config);
    forwarder.send(&points(0..20_000));
    forwarder.wait_drained(OUT);
    forwarder.configure(&config.publisher(OUT, "max-messages-per-second: 200"));
    forwarder.restart();
    let mut command = forwarder.command(&["admin", "replay", OUT, "--since", "1h"]);
    command.stderr(Stdio::null());
    let mut command = Process::spawn(command);
    let sent_points = |forwarder: &Forwarder| {
        status(forwarder)["replay"]["sent_points"]
            .as_u64()
            .unwrap_or(0)
    };
    // Its place is saved after each round, and this is well into the second.
    wait_until("some progress", || sent_points(&forwarder) > 1000);
    forwarder.kill();
    assert_eq!(command.wait().code(), Some(1));

    forwarder.start();
    let resumed_at = sent_points(&forwarder);
    forwarder.send(&points(20_000..20_001));
    forwarder.wait_drained(OUT);
    wait_until("more progress", || sent_points(&forwarder) > resumed_at);
    assert!(resumed_at > 0);
    let live = &points(20_000..20_001)[0];
    assert!(
        topic
            .read()
            .iter()
            .flat_map(points_in)
            .any(|it| it == *live)
    );
    assert_eq!(replay(&forwarder, &["--since", "1h"]).code, Some(1));
    assert_eq!(replay(&forwarder, &["--cancel"]).code, Some(0));
    forwarder.restart();
    assert_eq!(status(&forwarder)["replay"], Value::Null);
    assert_eq!(replay(&forwarder, &["--cancel"]).code, Some(1));
}

#[cfg(feature = "parquet")]
#[test]
fn a_replay_restores_a_lakes_lost_files_and_doubles_no_row() {
    let lake = "type: parquet\ntopic: sdp\npath: lake\nflush-size: 1000\nflush-max-wait-ms: 20";
    let forwarder = Forwarder::run(&Config::new().publisher(OUT, lake).queue(HOUR));
    let sent = points(0..3000);
    forwarder.send(&sent);
    forwarder.wait_drained(OUT);
    fs::remove_file(&sdp_harness::files_under(&forwarder.folder().join("lake/sdp"))[1]).unwrap();
    assert_eq!(replay(&forwarder, &["--since", "1h"]).code, Some(0));
    fs::write(forwarder.folder().join("input"), sent.join("\n")).unwrap();
    assert_eq!(forwarder.admin(&["parity", OUT, "input"]).code, Some(0));
}

#[cfg(feature = "parquet")]
#[test]
fn a_replay_with_a_gap_does_not_hide_that_point_from_a_later_one() {
    let is_open = Arc::new(AtomicBool::new(false));
    let takes_all = is_open.clone();
    let search = StandIn::start(move |asked| {
        let text = String::from_utf8(asked.body).unwrap();
        let is_taken = |point: &str| takes_all.load(SeqCst) || point != sdp_harness::point(1);
        let item = |point| json!({"create": {"status": if is_taken(point) { 201 } else { 429 }}});
        Reply::new(
            200,
            json!({"items": Vec::from_iter(text.lines().skip(1).step_by(2).map(item))}),
        )
    });
    let first = format!(
        "type: elasticsearch\ntopic: sdp\nurl: {}\nbatch-size: 1\nadd-timestamp: false",
        search.url()
    );
    let lake = "type: parquet\ntopic: copy\npath: lake\nflush-max-wait-ms: 20";
    let forwarder = Forwarder::run(
        &Config::new()
            .publisher(OUT, &first)
            .publisher("lake", lake)
            .queue(HOUR),
    );
    let sent = points(0..4).join("\n");
    assert_eq!(
        forwarder.http().post("?topic=sdp", sent.clone()).status,
        200
    );
    wait_until("all but one", || forwarder.status(OUT).queued_points == 1);
    let to_the_lake = || replay(&forwarder, &["--since", "1h", "--to", "lake"]).code;
    assert_eq!(to_the_lake(), Some(0));

    is_open.store(true, SeqCst);
    forwarder.wait_drained(OUT);
    assert_eq!(to_the_lake(), Some(0));
    fs::write(forwarder.folder().join("input"), sent).unwrap();
    let compared = forwarder.admin(&["parity", "lake", "input"]);
    assert_eq!(compared.code, Some(0), "{compared:?}");
}

#[test]
fn a_replay_sends_nothing_twice_beside_a_part_that_fails_and_a_pause_holds_it() {
    let (is_sick, taken) = (
        Arc::new(AtomicBool::new(true)),
        Arc::new(Mutex::new(Vec::new())),
    );
    let (refuses_one, noted) = (is_sick.clone(), taken.clone());
    let search = StandIn::start(move |asked| {
        let text = String::from_utf8(asked.body).unwrap();
        let point = text.lines().nth(1).map(String::from);
        if refuses_one.load(SeqCst) && point == Some(sdp_harness::point(1)) {
            return Reply::new(503, "");
        }
        noted.lock().unwrap().extend(point);
        Reply::new(200, json!({"items": [{"create": {"status": 201}}]}))
    });
    let settings = format!(
        "type: elasticsearch\ntopic: copy\nurl: {}\nbatch-size: 1\nadd-timestamp: false",
        search.url()
    );
    let config = Config::new()
        .publish_to_file(OUT)
        .publisher("search", &settings)
        .queue(HOUR);
    let forwarder = Forwarder::run(&config.publisher("search", "max-messages-per-second: 10"));
    let sent = points(0..100);
    assert_eq!(
        forwarder
            .http()
            .post(&format!("?topic={OUT}"), sent.join("\n"))
            .status,
        200
    );
    forwarder.wait_drained(OUT);
    let mut replaying = Process::spawn(
        forwarder.command(&["admin", "replay", OUT, "--since", "1h", "--to", "search"]),
    );
    wait_until("some to be counted", || {
        forwarder.metric(&["replayed_points_total", OUT]) >= 20.0
    });
    forwarder.admin(&["pause", "search"]);
    wait_until("the pause", || {
        forwarder
            .admin(&["status"])
            .stdout
            .contains("search is paused; run")
    });
    assert!(taken.lock().unwrap().len() < 99);

    is_sick.store(false, SeqCst);
    forwarder.admin(&["resume", "search"]);
    assert!(replaying.wait().success());
    assert_eq!(taken.lock().unwrap().len(), 100);
}
