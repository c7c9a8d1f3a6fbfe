//! Going on after what the queues have had, unless the operator has reset the group.

use std::collections::BTreeSet;
use std::time::Duration;

use sdp_harness::{
    Broker, Config, Fault, Faults, Forwarder, Kafka, OpenSearch, bulky_point, points, points_in,
    wait_until,
};

use super::group::Group;
use super::{batched_lines, points_read, source, wait_read, wait_written};

/// Only a stop or a rebalance commits, so a kill always finds points that are not committed.
const RARE_COMMITS: &str = "auto.commit.interval.ms: 3600000";
/// After a kill it gets its partitions back without waiting for its old session to end.
const STATIC_MEMBER: &str = "group.instance.id: one";

fn reading_with(config: Config, source: &str, properties: &[&str]) -> Config {
    let properties = format!("consumer: {{{}, ", properties.join(", "));
    let source = source.replace("consumer: {", &properties);
    config.forwarder(&format!("sources: [{source}]"))
}

#[test]
fn an_index_and_an_exactly_once_topic_get_each_point_once_through_kills() {
    const ROUND: u64 = 2000;
    let (mut kafka, search) = (Kafka::shared(), OpenSearch::shared());
    let (topic, output) = (kafka.create_topic(3), kafka.create_topic(2));
    let index = search.unique_name();
    let to_index = format!(
        "type: elasticsearch\ntopic: {index}\nurl: http://{}",
        search.address()
    );
    let publishers = (Config::new().batching(50, 20).publisher("index", &to_index))
        .publish_to("once", &kafka, &output)
        .publisher("once", "delivery: exactly-once");
    let config = |commit: &str| {
        let source = source(&kafka, &topic, commit);
        reading_with(publishers.clone(), &source, &[STATIC_MEMBER])
    };
    let (mut forwarder, mut rng) = (
        Forwarder::prepare(&config("")),
        fastrand::Rng::with_seed(23),
    );
    let commits = ["", "", "commit: delivered", "", "commit: delivered"];
    for (round, commit) in (0..).zip(commits) {
        forwarder.configure(&config(commit));
        forwarder.start();
        // Half of them are in batches, in the midst of which a crash can come too.
        let sent = points(round * ROUND..(round + 1) * ROUND);
        let (singles, batched) = sent.split_at(sent.len() / 2);
        let batches = batched.chunks(100).map(|it| format!("[{}]", it.join(",")));
        kafka.produce(&topic, 3, &Vec::from_iter(batches.chain(singles.to_vec())));
        wait_until("some reading", || points_read(&forwarder) > 0.0);
        std::thread::sleep(Duration::from_millis(rng.u64(..200)));
        forwarder.kill();
        if round % 2 == 1 {
            forwarder.lose_cursors_if_saved();
        }
    }
    forwarder.configure(&config(""));
    forwarder.start();
    let (group, all) = (Group::of(&kafka, &topic, 3), 5 * ROUND);
    wait_until("the last commit", || group.committed() == 5 * (1000 + 10));
    forwarder.wait_drained("index");
    forwarder.wait_drained("once");
    assert_eq!(search.count(&index), all);
    let arrived = Vec::from_iter(kafka.read(&output).iter().flat_map(points_in));
    assert_eq!(arrived.len() as u64, all);
    assert!(BTreeSet::from_iter(arrived) == BTreeSet::from_iter(points(0..all)));
}

#[test]
fn points_and_letters_that_were_delivered_and_deleted_before_their_commit_come_once() {
    let mut kafka = Kafka::shared();
    let topic = kafka.create_topic(1);
    let files = batched_lines();
    let source = source(&kafka, &topic, "");
    let mut forwarder = Forwarder::run(&reading_with(
        files,
        &source,
        &[RARE_COMMITS, STATIC_MEMBER],
    ));
    kafka.produce(&topic, 1, &points(0..100));
    wait_written(&forwarder, 100);
    wait_until("the log file to go", || {
        forwarder.log_files("out").is_empty()
    });
    // No point follows the letter, so only the letter itself tells that it was read.
    kafka.produce(&topic, 1, &["no point"]);
    wait_read(&forwarder, 101);
    forwarder.kill();
    forwarder.lose_cursors();
    assert_eq!(Group::of(&kafka, &topic, 1).committed(), 0);

    forwarder.start();
    kafka.produce(&topic, 1, &points(100..110));
    assert_eq!(wait_written(&forwarder, 110), points(0..110));
    assert_eq!(forwarder.status("out").dead_points, 1);
}

#[test]
fn each_queue_goes_on_after_its_own_last_point() {
    let mut kafka = Kafka::shared();
    let topic = kafka.create_topic(1);
    let files = Config::new().publish_to_file("out").publish_to_file("sick");
    let config = reading_with(
        files,
        &source(&kafka, &topic, ""),
        &[RARE_COMMITS, STATIC_MEMBER],
    );
    let (mut forwarder, faults) = Faults::run_on(&config, "sick");
    for name in ["out", "sick"] {
        forwarder.admin(&["pause", name]);
    }
    kafka.produce(&topic, 1, &points(0..10));
    wait_read(&forwarder, 10);
    faults.on(Fault::FailSync);
    super::damage::produce_batch(&kafka, &topic, &points(10..30));
    forwarder.wait_log("paused: cannot sync");
    let queued = ["out", "sick"].map(|name| forwarder.status(name).queued_points);
    assert!(queued[0] > 10 && queued[1] == 10, "{queued:?}");
    forwarder.kill();
    faults.off(Fault::FailSync);

    forwarder.start();
    kafka.produce(&topic, 1, &points(30..31));
    for name in ["out", "sick"] {
        forwarder.admin(&["resume", name]);
        wait_until("the last point", || {
            forwarder.written(name).last() == points(30..31).last()
        });
        assert_eq!(forwarder.written(name), points(0..31), "{name}");
    }
}

#[test]
fn a_retry_for_a_failing_queue_needs_no_room_in_the_others_and_adds_nothing_to_them() {
    let mut kafka = Kafka::shared();
    let topic = kafka.create_topic(1);
    let files = || {
        let config = Config::new().queue("max-bytes: 16MiB");
        config.publish_to_file("out").publish_to_file("sick")
    };
    let config = reading_with(
        files(),
        &source(&kafka, &topic, ""),
        &["heartbeat.interval.ms: 500"],
    );
    let (forwarder, faults) = Faults::run_on(&config, "sick");
    forwarder.admin(&["pause", "out"]);
    faults.on(Fault::FailSync);
    let large = bulky_point(0, 500_000);
    kafka.produce(&topic, 1, &[&large]);
    forwarder.wait_log("paused: cannot sync");
    // Meanwhile a rebalance gives the partition back, from which the source had fetched.
    let other = kafka.create_topic(1);
    let neighbour =
        source(&kafka, &other, "").replace(&format!("id: {other}"), &format!("id: {topic}"));
    let neighbour = Forwarder::run(&files().forwarder(&format!("sources: [{neighbour}]")));
    kafka.produce(&other, 1, &points(0..1));
    wait_read(&neighbour, 1);
    let filler = bulky_point(1, 400_000);
    while forwarder.http().post("?topic=out", filler.clone()).status == 200 {}

    faults.off(Fault::FailSync);
    wait_until("the other copy", || !forwarder.written("sick").is_empty());
    forwarder.admin(&["resume", "out"]);
    kafka.produce(&topic, 1, &["{}"]);
    for name in ["out", "sick"] {
        wait_until("the last point", || {
            forwarder.written(name).last().is_some_and(|it| it == "{}")
        });
        let copies = forwarder
            .written(name)
            .into_iter()
            .filter(|it| *it == large);
        assert_eq!(copies.count(), 1, "{name}");
    }
}

#[test]
fn a_chunks_letters_are_made_once_however_often_its_other_points_fail() {
    let mut kafka = Kafka::shared();
    let topic = kafka.create_topic(1);
    // Only the log files, whose names start with a zero, and not the dead letters.
    let (forwarder, faults) =
        Faults::run_on(&super::reading(batched_lines(), &kafka, &topic), "out/0");
    faults.on(Fault::FailSync);
    kafka.produce(&topic, 1, &[format!("[7,{}]", points(0..1)[0])]);
    wait_until("some retries", || faults.syncs_failed() >= 4);
    faults.off(Fault::FailSync);
    assert_eq!(wait_written(&forwarder, 1), points(0..1));
    assert_eq!(forwarder.status("out").dead_points, 1);
}

#[test]
fn a_reset_is_obeyed_after_a_crash_even_if_it_is_to_the_offset_that_the_group_has() {
    std::thread::scope(|scope| {
        for commit in ["commit: stored", "commit: delivered"] {
            scope.spawn(move || obeys_resets(commit));
        }
    });
}

fn obeys_resets(commit: &str) {
    let mut kafka = Kafka::shared();
    let topic = kafka.create_topic(1);
    let (group, source) = (Group::of(&kafka, &topic, 1), source(&kafka, &topic, commit));
    let config = reading_with(
        Config::new().publish_to_file("out"),
        &source,
        &[RARE_COMMITS],
    );
    let mut forwarder = Forwarder::run(&config);
    kafka.produce(&topic, 1, &points(0..20));
    wait_written(&forwarder, 20);
    forwarder.kill();
    assert_eq!(group.committed(), 0);
    group.reset_to(0);
    forwarder.start();
    wait_read(&forwarder, 20);
    forwarder.stop();
    assert_eq!(group.committed(), 20);

    group.reset_to(15);
    forwarder.start();
    wait_read(&forwarder, 5);
    forwarder.wait_drained("out");
    // A kill may have the publisher write its last points again, so only the end is certain.
    let expected = [points(0..20), points(0..20), points(15..20)].concat();
    assert!(forwarder.written("out").ends_with(&expected), "{commit}");
}
