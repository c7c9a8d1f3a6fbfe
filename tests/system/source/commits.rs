//! `commit: delivered`.

use std::collections::BTreeSet;
use std::fs;

use sdp_harness::{Broker, Config, Forwarder, Kafka, bulky_point, flip_byte, points, wait_until};

use super::damage::{change_number, numbered, produce_batch, produce_batches};
use super::group::Group;
use super::{points_read, source, status, wait_read, wait_written};
use crate::topic::NEVER;

fn delivering(config: Config, kafka: &Kafka, topic: &str, more: &str) -> Config {
    let source = source(kafka, topic, &format!("commit: delivered, {more}"));
    config.forwarder(&format!("sources: [{source}]"))
}

fn lose_the_disk(forwarder: &mut Forwarder) {
    forwarder.kill();
    fs::remove_dir_all(forwarder.queue_dir()).unwrap();
}

#[cfg(feature = "parquet")]
#[test]
fn a_lake_gets_every_point_though_the_disk_is_lost_between_flushes() {
    use sdp_harness::{python_with, run_ok};

    let mut kafka = Kafka::shared();
    let topic = kafka.create_topic(2);
    let group = Group::of(&kafka, &topic, 2);
    let lake = Config::new().publisher("lake", "type: parquet\ntopic: sdp\npath: lake");
    let mut forwarder = Forwarder::run(&super::reading(lake, &kafka, &topic));
    kafka.produce(&topic, 2, &points(0..100));
    wait_read(&forwarder, 100);
    forwarder.restart();
    assert_eq!(group.committed(), 100, "a stop flushes, and then commits");

    kafka.produce(&topic, 2, &points(100..1100));
    wait_read(&forwarder, 1000);
    group.assert_stops_at(100);
    assert_eq!(status(&forwarder)["uncommitted_offsets"], 1000);
    assert_eq!(forwarder.metric(&["source_uncommitted_offsets"]), 1000.0);
    lose_the_disk(&mut forwarder);
    forwarder.start();
    wait_read(&forwarder, 1000);
    forwarder.stop();
    assert_eq!(group.committed(), 1100);

    const COUNT: &str = "import duckdb; duckdb.sql('SET enable_progress_bar = false'); \
        print(*duckdb.sql(\"SELECT count(*), count(DISTINCT \
        indicatorId) FROM read_parquet('lake/sdp/**/*.parquet')\").fetchall()[0])";
    let python = python_with("lake", include_str!("../../lake/requirements.txt"));
    let mut count = std::process::Command::new(python);
    let counted = run_ok(count.args(["-c", COUNT]).current_dir(forwarder.folder()));
    assert_eq!(counted.trim(), "1100 1100");
}

#[test]
fn the_commit_stops_at_the_first_point_that_waits_for_its_batch_or_its_dead_letter_topic() {
    let mut kafka = Kafka::shared();
    let topic = kafka.create_topic(1);
    let mut sent = points(0..26);
    sent[13] = "no point".into();
    produce_batch(&kafka, &topic, &sent);
    let config = Config::new().batching(10, NEVER).publish_to_file("out");
    let config = delivering(config, &kafka, &topic, "dead-letter-topic: '{topic}.dlq'");
    let (mut forwarder, group) = (Forwarder::run(&config), Group::of(&kafka, &topic, 1));
    group.assert_stops_at(13);
    kafka.create_named_topic(&format!("{topic}.dlq"), 1);
    group.assert_stops_at(21);
    forwarder.stop();
    assert_eq!(group.committed(), 26);
    assert_eq!(kafka.read(&format!("{topic}.dlq")).len(), 1);
}

#[test]
fn a_pause_holds_the_commit_and_a_reload_or_a_purge_loses_and_doubles_nothing() {
    let mut kafka = Kafka::shared();
    let topic = kafka.create_topic(1);
    let files = || Config::new().publish_to_file("out").publish_to_file("held");
    let mut forwarder = Forwarder::run(&delivering(files(), &kafka, &topic, ""));
    let group = Group::of(&kafka, &topic, 1);
    kafka.produce(&topic, 1, &points(0..10));
    wait_until("the commit", || group.committed() == 10);
    forwarder.admin(&["pause", "held"]);
    kafka.produce(&topic, 1, &points(10..20));
    wait_written(&forwarder, 20);

    forwarder.configure(&delivering(files(), &kafka, &topic, "name: renamed"));
    assert_eq!(forwarder.admin(&["reload"]).code, Some(0));
    kafka.produce(&topic, 1, &points(20..30));
    wait_written(&forwarder, 30);
    assert_eq!(forwarder.status("held").queued_points, 20);

    let purged = forwarder.admin(&["purge", "held", "--yes"]);
    assert_eq!(purged.code, Some(0), "{purged:?}");
    forwarder.wait_log("so they are read again");
    group.assert_stops_at(10);
    forwarder.admin(&["resume", "held"]);
    wait_until("the commit", || group.committed() == 30);
    for name in ["out", "held"] {
        assert_eq!(forwarder.written(name), points(0..30), "{name}");
    }
}

#[test]
fn points_that_drop_oldest_gave_up_for_a_listeners_are_read_again() {
    let mut kafka = Kafka::shared();
    let topic = kafka.create_topic(1);
    let config = Config::new().queue("max-bytes: 16MiB\nwhen-full: drop-oldest");
    let config = delivering(config.publish_to_file("out"), &kafka, &topic, "");
    let forwarder = Forwarder::run(&config);
    forwarder.admin(&["pause", "out"]);
    let sent = Vec::from_iter((0..10).map(|it| format!("{{\"n\":{it}}}")));
    kafka.produce(&topic, 1, &sent);
    wait_read(&forwarder, 10);
    let bulk = Vec::from_iter((0..30).map(|serial| bulky_point(serial, 50_000)));
    while forwarder.status("out").dropped_points == 0 {
        forwarder.send(&bulk);
    }
    forwarder.admin(&["resume", "out"]);
    let group = Group::of(&kafka, &topic, 1);
    wait_until("the commit", || group.committed() == 10);
    let mut written = forwarder.written("out");
    written.retain(|it| it.starts_with("{\"n\""));
    assert_eq!(written, sent);
}

#[test]
fn points_that_are_damaged_in_the_queue_are_read_again() {
    let mut kafka = Kafka::shared();
    let topic = kafka.create_topic(1);
    let config = delivering(Config::new().publish_to_file("out"), &kafka, &topic, "");
    let forwarder = Forwarder::run(&config);
    forwarder.admin(&["pause", "out"]);
    produce_batches(&kafka, &topic, 1);
    wait_read(&forwarder, 10);
    flip_byte(&forwarder.log_files("out")[0], 60);
    forwarder.admin(&["resume", "out"]);
    let expected = BTreeSet::from_iter(numbered(1000..1010));
    wait_until("every point", || {
        BTreeSet::from_iter(forwarder.written("out")) == expected
    });
}

#[test]
fn a_batch_that_is_damaged_on_the_broker_is_passed_once_though_nothing_can_be_committed() {
    let mut kafka = Kafka::shared();
    let topic = kafka.create_topic(1);
    produce_batches(&kafka, &topic, 3);
    change_number(&kafka, &topic, 1010);
    let config = Config::new().publish_to_nobody("out");
    let forwarder = Forwarder::run(&delivering(config, &kafka, &topic, ""));
    wait_read(&forwarder, 20);
    assert_eq!(status(&forwarder)["damaged_offsets"], 10);
    assert_eq!(forwarder.status("out").queued_points, 20);
    assert_eq!(Group::of(&kafka, &topic, 1).committed(), 0);
}

#[test]
fn the_member_that_takes_over_reads_all_that_the_other_had_stored_and_not_delivered() {
    let mut kafka = Kafka::shared();
    let topic = kafka.create_topic(4);
    let config = || delivering(Config::new().publish_to_file("out"), &kafka, &topic, "");
    let mut first = Forwarder::run(&config());
    first.admin(&["pause", "out"]);
    kafka.produce(&topic, 4, &points(0..400));
    wait_read(&first, 400);

    let second = Forwarder::run(&config());
    assert_eq!(wait_written(&second, 200).len(), 200);
    let group = Group::of(&kafka, &topic, 4);
    group.assert_stops_at(200);
    assert_eq!(points_read(&first), 400.0, "it has kept two partitions");
    assert_eq!(status(&first)["uncommitted_offsets"], 200);
    lose_the_disk(&mut first);
    let written = wait_written(&second, 400);
    assert_eq!(written.len(), 400);
    assert!(BTreeSet::from_iter(written) == BTreeSet::from_iter(points(0..400)));
}

#[test]
fn a_restart_reads_nothing_again_that_a_listeners_points_have_followed() {
    let mut kafka = Kafka::shared();
    let topic = kafka.create_topic(1);
    let config = Config::new()
        .queue("max-bytes: 16MiB")
        .publish_to_file("out");
    let mut forwarder = Forwarder::run(&delivering(config, &kafka, &topic, ""));
    forwarder.admin(&["pause", "out"]);
    kafka.produce(&topic, 1, &numbered(0..10));
    wait_read(&forwarder, 10);
    let bulk = Vec::from_iter((0..10).map(|serial| bulky_point(serial, 50_000)));
    while forwarder.log_files("out").len() < 7 {
        forwarder.send(&bulk);
    }
    forwarder.restart();
    kafka.produce(&topic, 1, &numbered(10..11));
    forwarder.admin(&["resume", "out"]);
    let group = Group::of(&kafka, &topic, 1);
    wait_until("the commit", || group.committed() == 11);
    let mut written = forwarder.written("out");
    written.retain(|it| it.starts_with("{\"n\""));
    assert_eq!(written, numbered(0..11));
}

#[test]
fn a_letter_that_is_retried_before_it_is_copied_holds_the_commit_until_it_is_delivered() {
    let mut kafka = Kafka::shared();
    let topic = kafka.create_topic(1);
    let config = |it| delivering(it, &kafka, &topic, "dead-letter-topic: '{topic}.dlq'");
    let mut forwarder = Forwarder::run(&config(super::batched_lines()));
    forwarder.admin(&["pause", "out"]);
    kafka.produce(&topic, 1, &["no point"]);
    wait_until("the letter", || forwarder.status("out").dead_points == 1);
    forwarder.configure(&config(Config::new().publish_to_file("out")));
    assert_eq!(forwarder.admin(&["reload"]).code, Some(0));
    // The reload has the source join anew, and this shows when it has.
    kafka.produce(&topic, 1, &points(0..1));
    let wait_joined = |forwarder: &Forwarder| {
        wait_until("the source", || {
            status(forwarder)["uncommitted_offsets"] == 2
        });
    };
    wait_joined(&forwarder);
    assert_eq!(forwarder.admin(&["dead", "retry", "out"]).code, Some(0));
    assert_eq!(forwarder.status("out").dead_points, 0);
    let group = Group::of(&kafka, &topic, 1);
    group.assert_stops_at(0);
    forwarder.restart();
    wait_joined(&forwarder);
    group.assert_stops_at(0);
    assert_eq!(forwarder.status("out").queued_points, 2);
    forwarder.admin(&["resume", "out"]);
    wait_until("the commit", || group.committed() == 2);
}

#[test]
fn a_stop_commits_what_it_delivers_though_another_member_leaves_first() {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
    use std::time::Duration;

    use crate::elasticsearch::{publisher, stored};

    let mut kafka = Kafka::shared();
    let [busy, idle] = [(); 2].map(|()| kafka.create_topic(1));
    let answer_seconds = Arc::new(AtomicU64::new(0));
    let seconds = answer_seconds.clone();
    let server = sdp_harness::StandIn::start(move |asked| {
        std::thread::sleep(Duration::from_secs(seconds.load(SeqCst)));
        stored(&asked)
    });
    let address = kafka.address();
    let consumer =
        format!("bootstrap.servers: '{address}', group.id: {busy}, heartbeat.interval.ms: 200");
    let sources = [&busy, &idle]
        .map(|it| format!("{{topic: {it}, commit: delivered, consumer: {{{consumer}}}}}"));
    let config = publisher(&server.url(), "sdp")
        .publisher("out", "manage-template: false")
        .forwarder("shutdown-timeout-ms: 30000")
        .forwarder(&format!("sources: [{}]", sources.join(", ")));
    let (mut forwarder, group) = (Forwarder::run(&config), Group::of(&kafka, &busy, 1));
    kafka.produce(&idle, 1, &points(0..1));
    kafka.produce(&busy, 1, &points(1..2));
    wait_read(&forwarder, 2);
    forwarder.wait_drained("out");

    answer_seconds.store(3, SeqCst);
    produce_batch(&kafka, &busy, &points(2..101));
    wait_read(&forwarder, 101);
    forwarder.stop();
    assert_eq!(group.committed(), 100);
}
