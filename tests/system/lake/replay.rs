//! A source's points in the lake, however often they are read.

use std::fs;
use std::path::Path;
use std::time::Duration;

use sdp_harness::{Broker, Config, Forwarder, Kafka, Message, copy_files, points, wait_until};
use serde_json::json;

use super::{QUICK, dated, files, lake, query, wait_read};
use crate::source::{doubled, our_messages, reading, source};

#[test]
fn a_million_points_make_a_million_rows_through_kills_a_rebalance_and_a_reset() {
    const POINTS: u64 = 1_000_000;
    let (mut kafka, mut rng, folder) = (
        Kafka::shared(),
        fastrand::Rng::with_seed(14),
        tempfile::tempdir().unwrap(),
    );
    let topic = kafka.create_topic(6);
    let config = || {
        reading(
            lake(&format!(
                "path: {}\nflush-size: 30000\nflush-max-wait-ms: 500",
                folder.path().join("lake").display()
            )),
            &kafka,
            &topic,
        )
    };
    let mut pair = [(); 2].map(|()| Forwarder::run(&config()));
    let read = |pair: &[Forwarder]| -> f64 {
        pair.iter()
            .map(|it| it.metric(&["stored_points_total"]))
            .sum()
    };
    for round in 0..5 {
        let before = read(&pair);
        kafka.produce_compressed(
            &topic,
            6,
            &dated(round * POINTS / 5..(round + 1) * POINTS / 5),
            "lz4",
        );
        wait_until("some reading", || read(&pair) > before + 20_000.0);
        std::thread::sleep(Duration::from_millis(rng.u64(..500)));
        let one = &mut pair[round as usize % 2];
        // A stop hands its partitions over at once, and a kill after the session's timeout.
        if round == 2 {
            one.stop()
        } else {
            one.kill()
        }
        one.start();
    }
    std::os::unix::fs::symlink(folder.path().join("lake"), pair[0].folder().join("lake")).unwrap();
    let count = "SELECT count(*), count(DISTINCT indicatorId), count(DISTINCT (_sdp_topic, _sdp_partition, _sdp_offset)) FROM lake";
    wait_until("every point", || {
        std::thread::sleep(Duration::from_secs(2));
        query(&pair[0], count).ends_with(" 1000000")
    });

    pair.iter_mut().for_each(Forwarder::stop);
    // A member that was killed may not have timed out yet.
    std::thread::sleep(Duration::from_secs(6));
    kafka.rewind(&topic);
    pair.iter_mut().for_each(Forwarder::start);
    wait_until("the second reading", || read(&pair) >= POINTS as f64);
    pair.iter().for_each(|it| it.wait_drained("lake"));
    assert_eq!(query(&pair[0], count), "1000000 1000000 1000000");
    let parity = pair[0].admin(&["parity", &topic, "lake"]);
    assert_eq!(parity.code, Some(0), "{parity:?}");
    assert!(
        parity
            .stdout
            .lines()
            .any(|it| it.split_whitespace().eq(["days", "3", "3"])),
        "{parity:?}"
    );
}

#[test]
fn two_topics_keep_their_own_schemas_and_dead_letter_topics_and_retried_letters_become_rows() {
    let mut kafka = Kafka::shared();
    let topics = [(); 2].map(|()| kafka.create_topic(1));
    let sources = topics.each_ref().map(|topic| {
        kafka.create_named_topic(&format!("{topic}.dlq"), 1);
        source(
            &kafka,
            topic,
            &format!("publishers: [lake, copy], schema: {{file: {topic}.json}}, dead-letter-topic: '{{topic}}.dlq'"),
        )
    });
    let config = lake(QUICK)
        .publish_to_file("copy")
        .forwarder(&format!("sources: [{}]", sources.join(", ")));
    let mut forwarder = Forwarder::prepare(&config);
    let set_schema = |forwarder: &Forwarder, topic: &str, field: &str, most: u8| {
        let schema = json!({"required": [field], "properties": {field: {"type": "number", "maximum": most}}});
        fs::write(
            forwarder.folder().join(format!("{topic}.json")),
            schema.to_string(),
        )
        .unwrap();
    };
    set_schema(&forwarder, &topics[0], "a", 5);
    set_schema(&forwarder, &topics[1], "b", 5);
    assert_eq!(forwarder.execute(&["check", "--connect"]).code, Some(0));
    forwarder.start();
    kafka.produce(
        &topics[0],
        1,
        &[r#"{"a":1}"#, r#"[{"a":2},{"a":9},{"a":3}]"#, r#"{"a":4}"#],
    );
    let framed = b"\0\0\0\0\x07{\"b\": 9}";
    kafka.produce(&topics[1], 1, &[&framed[..], br#"{"b":1}"#]);
    wait_read(&forwarder, 5);

    for (topic, body, offset, place) in [
        (&topics[0], &br#"{"a":9}"#[..], 1, "1#1"),
        (&topics[1], framed, 0, "0"),
    ] {
        let letters = || kafka.read(&format!("{topic}.dlq"));
        wait_until("the letter", || !letters().is_empty());
        let [letter] = &letters()[..] else {
            panic!("{:?}", letters())
        };
        assert_eq!(letter.body(), body);
        assert!(
            letter
                .header("sdp-dead-cause")
                .unwrap()
                .contains("/maximum")
        );
        assert_eq!(
            letter.header("sdp-dead-origin").unwrap(),
            format!("topic {topic}, partition 0, offset {offset}")
        );
        assert_eq!(
            letter.header("sdp-source").unwrap(),
            format!("{topic}:0:{place}")
        );
    }

    forwarder.stop();
    set_schema(&forwarder, &topics[0], "a", 10);
    assert_eq!(forwarder.admin(&["dead", "retry", "lake"]).code, Some(0));
    forwarder.start();
    forwarder.wait_drained("lake");
    assert_eq!(forwarder.status("lake").dead_points, 1);
    let rows = "SELECT coalesce(a, -b), _sdp_offset FROM lake ORDER BY 1";
    let expected = "-1.0 1\n1.0 0\n2.0 1\n3.0 1\n4.0 2\n9.0 1";
    assert_eq!(query(&forwarder, rows), expected);

    forwarder.stop();
    kafka.rewind(&topics[0]);
    forwarder.start();
    wait_read(&forwarder, 5);
    assert_eq!(
        forwarder.metric(&["repeated_points_total", "\"lake\""]),
        5.0
    );
    assert_eq!(query(&forwarder, rows), expected);
}

#[test]
fn a_topic_that_is_made_again_loses_no_row_whether_the_source_runs_meanwhile_or_not() {
    let mut kafka = Kafka::shared();
    let topic = kafka.create_topic(1);
    let mut forwarder = Forwarder::run(&reading(lake(QUICK), &kafka, &topic));
    let make_again = |serials| {
        kafka.delete_topic(&topic);
        kafka.create_named_topic(&topic, 1);
        kafka.produce(&topic, 1, &points(serials));
    };
    kafka.produce(&topic, 1, &points(0..100));
    wait_read(&forwarder, 100);
    make_again(100..250);
    wait_read(&forwarder, 250);
    forwarder.stop();
    make_again(250..300);
    forwarder.start();
    wait_read(&forwarder, 50);
    assert_eq!(
        query(
            &forwarder,
            "SELECT count(*), count(DISTINCT indicatorId) FROM lake"
        ),
        "300 300"
    );
}

#[test]
fn a_claim_stands_for_no_point_once_its_file_is_gone() {
    let mut kafka = Kafka::shared();
    let topic = kafka.create_topic(1);
    let mut forwarder = Forwarder::run(&reading(lake(QUICK), &kafka, &topic));
    kafka.produce(&topic, 1, &dated(0..90));
    wait_read(&forwarder, 90);
    forwarder.stop();
    fs::remove_file(&files(&forwarder)[0]).unwrap();
    kafka.rewind(&topic);
    forwarder.configure(&reading(
        lake("flush-max-wait-ms: 50\nflush-size: 7"),
        &kafka,
        &topic,
    ));
    forwarder.start();
    wait_read(&forwarder, 90);
    assert_eq!(
        query(
            &forwarder,
            "SELECT count(*), count(DISTINCT indicatorId) FROM lake"
        ),
        "90 90"
    );
}

#[test]
fn another_forwarders_resends_are_dropped_by_their_numbers_and_its_envelope_dates_the_points() {
    let mut kafka = Kafka::shared();
    let [written, topic] = [(); 2].map(|()| kafka.create_topic(1));
    let upstream = Forwarder::run(
        &Config::new()
            .batching(2, 10)
            .sdp("batch-format: envelope")
            .publish_to("out", &kafka, &written),
    );
    upstream.send(&[0, 1, 2, 3, 4, 5].map(|n| format!("{{\"n\":{n}}}")));
    upstream.wait_drained("out");
    let mut batches = kafka.read(&written);
    for batch in &mut batches {
        batch.value.as_mut().unwrap()[14..18].copy_from_slice(b"2001");
    }
    let mut forwarder = Forwarder::run(&reading(
        lake(QUICK).publish_to_file("copy"),
        &kafka,
        &topic,
    ));
    kafka.produce_again(&topic, &[0, 2, 0].map(|at| batches[at].clone()));
    wait_until("the resend", || {
        forwarder.metric(&["source_resent_points_total"]) == 2.0
    });
    forwarder.wait_drained("copy");
    assert_eq!(forwarder.written("copy").len(), 4);

    // After a restart only the lake remembers. The batch in the gap is no resend.
    forwarder.restart();
    kafka.produce_again(&topic, &batches);
    wait_read(&forwarder, 6);
    assert_eq!(
        query(&forwarder, "SELECT count(*), sum(n), max(year) FROM lake"),
        "6 15.0 2001"
    );
}

/// Waits until the source has read all that its topic holds, by a last point, and the lake has it.
fn wait_caught_up(forwarder: &Forwarder, kafka: &Kafka, topic: &str) {
    let offset = kafka.read(topic).len();
    kafka.produce(topic, 1, &[r#"{"time":"1970-01-01"}"#]);
    let name = format!("-{offset:012}-");
    wait_until("the last point", || {
        let is_last = |path: &str| path.contains("year=1970") && path.contains(&name);
        files(forwarder)
            .iter()
            .any(|it| is_last(it.to_str().unwrap()))
    });
    forwarder.wait_drained("lake");
}

const POINTS: &str = "SELECT count(*), count(DISTINCT indicatorId) FROM lake WHERE year > 1970";

#[test]
fn a_day_that_was_deleted_comes_back_by_a_replay_upstream_and_the_others_are_not_doubled() {
    let mut kafka = Kafka::shared();
    let topic = kafka.create_topic(1);
    let retaining = Config::new().queue("retain-ms: 3600000").batching(7, 10);
    let upstream = Forwarder::run(&retaining.publish_to("out", &kafka, &topic));
    let both = lake(QUICK).publish_to_file("copy");
    let forwarder = Forwarder::run(&reading(both, &kafka, &topic));
    upstream.send(&dated(0..90));
    upstream.wait_drained("out");
    wait_caught_up(&forwarder, &kafka, &topic);
    let day = forwarder
        .folder()
        .join("lake/sdp/year=2026/month=09/day=22");
    fs::remove_dir_all(day).unwrap();
    assert_eq!(query(&forwarder, POINTS), "60 60");

    let replay = upstream.admin(&["replay", "out", "--since", "1h"]);
    assert!(kafka.read(&topic).len() > 20, "{replay:?}");
    wait_caught_up(&forwarder, &kafka, &topic);
    assert_eq!(query(&forwarder, POINTS), "90 90");
    forwarder.wait_drained("copy");
    assert_eq!(forwarder.written("copy").len(), 2 * 90 + 2);
}

#[test]
fn two_records_that_a_processor_made_of_one_are_two_rows_whenever_the_second_comes() {
    let mut kafka = Kafka::shared();
    let (topic, ours) = (kafka.create_topic(1), our_messages(&mut kafka));
    let forwarder = Forwarder::run(&reading(lake(QUICK), &kafka, &topic));
    for messages in [&ours[5..11], &doubled(&ours), &doubled(&ours)] {
        kafka.produce_again(&topic, messages);
        wait_caught_up(&forwarder, &kafka, &topic);
    }
    assert_eq!(query(&forwarder, POINTS), "40 20");
}

/// `tests/stored/lake-2` is what version 0.1.0 made of the first message. Its keys have no checksums.
#[test]
fn a_lake_that_knows_another_forwarders_points_by_number_alone_takes_no_resend_of_them() {
    let (kafka, topic) = (Kafka::shared(), "stored-lake-2");
    kafka.create_named_topic(topic, 1);
    let batch = |first: u64| Message {
        value: Some(format!("[{}]", points(first..first + 3).join(",")).into()),
        headers: vec![(
            "sdp-batch-id".into(),
            Some(format!("00000000000000ab-0:{first}:3").into()),
        )],
        ..Message::default()
    };
    let mut forwarder = Forwarder::prepare(&reading(lake(QUICK), &kafka, topic));
    let stored = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stored/lake-2");
    copy_files(Path::new(stored), forwarder.folder());
    kafka.produce_again(topic, &[batch(0), batch(2)]);
    forwarder.start();
    wait_caught_up(&forwarder, &kafka, topic);
    assert_eq!(query(&forwarder, POINTS), "5 5");
    assert_eq!(forwarder.metric(&["repeated_points_total"]), 4.0);
}

#[test]
fn two_sources_each_feed_the_lake_that_has_their_topic() {
    let mut kafka = Kafka::shared();
    let topics = [(); 2].map(|()| kafka.create_topic(1));
    let sources = topics.each_ref().map(|topic| source(&kafka, topic, ""));
    let mut config = Config::new().forwarder(&format!("sources: [{}]", sources.join(", ")));
    for (name, topic) in ["a", "b"].iter().zip(&topics) {
        let lake = format!("type: parquet\ntopic: {topic}\npath: lake/sdp/{name}\n{QUICK}");
        config = config.publisher(name, &lake);
    }
    kafka.produce(&topics[0], 1, &points(0..10));
    kafka.produce(&topics[1], 1, &points(10..30));
    let mut forwarder = Forwarder::run(&config);
    wait_until("the points", || {
        forwarder.metric(&["accepted_points_total", "\"source\""]) == 30.0
    });
    forwarder.stop();
    let rows = "SELECT count(*), min(indicatorId) FROM read_parquet('lake/**/*.parquet', filename = true) \
                GROUP BY parse_path(filename)[3] ORDER BY 1";
    assert_eq!(query(&forwarder, rows), "10 0\n20 10");
}
