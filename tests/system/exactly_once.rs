//! `delivery: exactly-once`, read back as a `read_committed` consumer.

use std::time::Duration;

use sdp_harness::{
    Broker, Checker, Config, Forwarder, Kafka, Load, Mode, SmallDisk, bulky_point, copy_files,
    points, points_in, wait_until,
};

use crate::topic::{OUT, Topic};

const ONCE: &str = "delivery: exactly-once";

fn batched(topic: &Topic) -> Config {
    topic
        .config()
        .batching(10, 20)
        .sdp("batch-lanes: 3")
        .publisher(OUT, ONCE)
}

fn wait_delivering(forwarder: &Forwarder) {
    wait_until("a commit", || {
        forwarder.metric(&["delivered_points_total"]) > 0.0
    });
}

fn through_kills_lost_acks_and_lost_cursors(topic: &mut Topic, config: &Config) {
    let (mut forwarder, mut rng) = (Forwarder::run(config), fastrand::Rng::with_seed(15));
    let load = Load::start(forwarder.http(), 2, 20, Duration::from_millis(5));
    for round in 0..6 {
        wait_delivering(&forwarder);
        if round % 3 == 0 {
            topic.kafka.proxy().set(Mode::SwallowAnswers);
        }
        std::thread::sleep(Duration::from_millis(rng.u64(..400)));
        forwarder.kill();
        topic.kafka.proxy().set(Mode::Forward);
        if round % 2 == 1 {
            forwarder.lose_cursors_if_saved();
        }
        forwarder.start();
    }
    topic
        .check(&forwarder, &load.finish())
        .assert_exactly_once();
}

#[test]
fn batches_arrive_once_through_kills_lost_acks_and_lost_cursors() {
    let mut topic = Topic::on(Kafka::shared(), 3);
    let config = batched(&topic);
    through_kills_lost_acks_and_lost_cursors(&mut topic, &config);
}

#[test]
fn single_points_arrive_once_through_the_same() {
    let mut topic = Topic::on(Kafka::shared(), 3);
    let config = topic.config().publisher(OUT, ONCE);
    through_kills_lost_acks_and_lost_cursors(&mut topic, &config);
}

#[test]
fn a_refused_point_fails_its_transaction_and_is_the_only_dead_letter() {
    for batching in ["enable-batching: true", "enable-batching: false"] {
        let mut topic = Topic::on(Kafka::shared(), 2);
        topic.kafka.limit_message_bytes(&topic.name.clone(), 50_000);
        let forwarder = Forwarder::run(&batched(&topic).sdp(batching));
        let sent = points(0..600);
        forwarder.send(&[&sent[..300], &[bulky_point(1000, 200_000)], &sent[300..]].concat());
        topic
            .check(&forwarder, &Checker::of(&sent))
            .assert_exactly_once();
        assert_eq!(forwarder.status(OUT).dead_points, 1);
    }
}

#[test]
fn a_clone_skips_no_point_and_one_of_the_two_takes_a_new_id() {
    let topic = Topic::new();
    let mut first = Forwarder::run(&batched(&topic));
    first.send(&points(0..100));
    first.wait_drained(OUT);
    first.admin(&["pause", OUT]);
    first.send(&points(100..200));
    first.stop();
    let clone = Forwarder::prepare(&batched(&topic));
    copy_files(&first.queue_dir(), &clone.queue_dir());
    let (mut both, mut next) = ([first, clone], 200);
    for forwarder in &mut both {
        forwarder.admin(&["resume", OUT]);
        forwarder.start();
    }
    wait_until("a new id", || {
        for forwarder in &both {
            forwarder.send(&points(next..next + 10));
            next += 10;
        }
        both.iter()
            .any(|it| it.metric(&["transactional_id_changes_total"]) > 0.0)
    });
    both.iter().for_each(|it| it.wait_drained(OUT));
    assert!(
        both.iter()
            .any(|it| it.log().contains("perhaps on a clone of this host"))
    );
    assert_eq!(Checker::of(&points(0..next)).check(&topic.read()).lost, 0);
}

#[test]
fn a_full_disk_drains_when_exactly_once_is_switched_on_and_a_kill_meanwhile_doubles_nothing() {
    let topic = Topic::new();
    let plain = topic.config().batching(10, 20);
    let mut forwarder = Forwarder::prepare_on(&plain, SmallDisk::new(16));
    forwarder.start();
    forwarder.admin(&["pause", OUT]);
    let sent = points(0..300);
    forwarder.send(&sent);
    forwarder.stop();
    forwarder.admin(&["resume", OUT]);

    let slowly = format!("{ONCE}\nmax-messages-per-second: 10");
    forwarder.configure(&plain.clone().publisher(OUT, &slowly));
    forwarder.disk().fill();
    forwarder.start();
    wait_until("a commit", || {
        assert_eq!(forwarder.status(OUT).last_error, None);
        forwarder.metric(&["delivered_points_total"]) > 0.0
    });
    forwarder.kill();
    // Only the mark in Kafka, under an id that could not be saved, says what was delivered.
    forwarder.lose_cursors();
    forwarder.disk().free();
    forwarder.configure(&plain.publisher(OUT, ONCE));
    forwarder.start();
    topic
        .check(&forwarder, &Checker::of(&sent))
        .assert_exactly_once();
}

#[test]
fn a_replay_is_not_skipped() {
    let topic = Topic::new();
    let forwarder = Forwarder::run(&batched(&topic).queue("retain-ms: 3600000"));
    forwarder.send(&points(0..50));
    forwarder.wait_drained(OUT);
    assert_eq!(
        forwarder.admin(&["replay", OUT, "--since", "1h"]).code,
        Some(0)
    );
    assert_eq!(topic.read().iter().flat_map(points_in).count(), 100);
}

#[test]
fn check_names_each_right_that_the_account_lacks_and_sends_no_message() {
    let topic = Topic::on(Kafka::with_acls(), 1);
    let (kafka, forwarder) = (
        &topic.kafka,
        Forwarder::prepare(
            &topic
                .config()
                .publisher(OUT, &format!("{ONCE}\nsend-timeout-ms: 30000")),
        ),
    );
    let expect = |code, words: &str| {
        let checked = forwarder.execute(&["check", "--connect"]);
        assert!(
            checked.code == Some(code) && checked.stdout.contains(words),
            "expected `{words}`: {checked:?}"
        );
    };
    kafka.allow(&topic.name, "WRITE");
    expect(
        1,
        "Write on the transactional ids that start with sdp-forwarder-",
    );
    kafka.allow_prefix("TRANSACTIONAL_ID", "sdp-forwarder-", "WRITE");
    expect(1, "Read on the groups that start with sdp-forwarder-");
    kafka.allow_prefix("GROUP", "sdp-forwarder-", "READ");
    expect(1, "Read and Write on the topic");
    kafka.allow(&topic.name, "READ");
    expect(0, "exactly-once");
    assert_eq!(topic.read(), []);
}

#[test]
fn it_is_refused_where_it_cannot_hold() {
    let kafka = Config::new().publish_to_nobody(OUT).publisher(OUT, ONCE);
    for (config, cause) in [
        (
            kafka
                .clone()
                .publisher(OUT, "fallback: {type: file, path: out}"),
            "across two destinations",
        ),
        (
            kafka.publisher(OUT, "producer:\n  enable.idempotence: false"),
            "exactly-once needs",
        ),
        (
            Config::new().publish_to_file(OUT).publisher(OUT, ONCE),
            "only a kafka publisher",
        ),
    ] {
        let checked = Forwarder::prepare(&config).execute(&["check"]);
        assert!(
            checked.code == Some(2) && checked.stderr.contains(cause),
            "{checked:?}"
        );
    }
}
