//! Reading an existing Kafka topic.

mod commits;
mod contact;
mod crashes;
pub mod damage;
mod feeds;
pub mod group;
mod latest;
pub mod patterns;
mod resends;
mod transactions;

use std::collections::BTreeSet;
use std::thread;

use rdkafka::ClientConfig;
use rdkafka::producer::{FutureProducer, FutureRecord};
use sdp_harness::{
    Broker, Config, Fault, Faults, Forwarder, Kafka, Message, Proxy, bulky_point, gzip, points,
    points_in, wait_until,
};

/// One item of `sources`, whose group is named as its topic. `more` are further keys, with commas.
pub fn source(kafka: &Kafka, topic: &str, more: &str) -> String {
    let consumer = format!(
        "bootstrap.servers: '{}', group.id: {topic}, session.timeout.ms: 6000",
        kafka.address()
    );
    format!("{{topic: {topic}, consumer: {{{consumer}}}, {more}}}")
}

/// As [`source`], through a proxy of its own.
pub fn source_behind_proxy(kafka: &Kafka, topic: &str, more: &str) -> (String, Proxy) {
    let proxy = Proxy::to_kafka(kafka.address());
    let [direct, ours] = [kafka.address(), proxy.address()].map(|it| it.to_string());
    (source(kafka, topic, more).replace(&direct, &ours), proxy)
}

pub fn reading(config: Config, kafka: &Kafka, topic: &str) -> Config {
    config.forwarder(&format!("sources: [{}]", source(kafka, topic, "")))
}

/// The first source in `admin status --json`.
fn status(forwarder: &Forwarder) -> serde_json::Value {
    let status = forwarder.admin(&["status", "--json"]).stdout;
    serde_json::from_str::<serde_json::Value>(&status).unwrap()["sources"][0].take()
}

/// Each message as a processor leaves it that makes two of it and keeps the headers. The second has
/// the field `copy` in each point.
pub fn doubled(messages: &[Message]) -> Vec<Message> {
    let both = |message: &Message| {
        let body = String::from_utf8_lossy(message.body())
            .replace("{\"deviceId", "{\"copy\":2,\"deviceId");
        [
            message.clone(),
            Message {
                value: Some(body.into()),
                ..message.clone()
            },
        ]
    };
    messages.iter().flat_map(both).collect()
}

/// What a forwarder makes of twenty points: ten single records, and two batches of five.
pub fn our_messages(kafka: &mut Kafka) -> Vec<Message> {
    let topic = kafka.create_topic(1);
    let single = Config::new().publish_to("out", kafka, &topic);
    for (config, serials) in [
        (single.clone(), 0..10),
        (single.batching(5, 60_000), 10..20),
    ] {
        let forwarder = Forwarder::run(&config);
        forwarder.send(&points(serials));
        forwarder.wait_drained("out");
    }
    kafka.read(&topic)
}

fn wait_written(forwarder: &Forwarder, count: usize) -> Vec<String> {
    wait_until("the points", || forwarder.written("out").len() >= count);
    forwarder.wait_drained("out");
    forwarder.written("out")
}

/// A publisher `out` that writes a point a line, and makes a dead letter of what is no point.
fn batched_lines() -> Config {
    let config = Config::new().batching(10, 10).sdp("batch-format: ndjson");
    config.publish_to_file("out")
}

fn points_read(forwarder: &Forwarder) -> f64 {
    forwarder.metric(&["accepted_points_total", "input=\"source\""])
}

/// Counts from the forwarder's last start.
#[track_caller]
fn wait_read(forwarder: &Forwarder, points: u64) {
    wait_until("the source", || points_read(forwarder) >= points as f64);
}

#[test]
fn single_points_arrays_envelopes_and_gzip_are_read_once_across_a_restart() {
    let mut kafka = Kafka::shared();
    let (topic, sent) = (kafka.create_topic(1), points(0..9));
    let array = |range: std::ops::Range<usize>| format!("[{}]", sent[range].join(","));
    let envelope = format!(
        r#"{{"Timestamp":"2026-01-01T00:00:00Z","Events":{}}}"#,
        array(3..5)
    );
    let zipped = [gzip(array(5..7).as_bytes()), gzip(sent[7].as_bytes())];
    kafka.produce(&topic, 1, &[sent[0].clone(), array(1..3), envelope]);
    kafka.produce(&topic, 1, &zipped);
    let mut forwarder = Forwarder::run(&reading(
        Config::new().publish_to_file("out"),
        &kafka,
        &topic,
    ));
    wait_written(&forwarder, 8);
    forwarder.restart();
    kafka.produce(&topic, 1, &sent[8..]);
    assert_eq!(wait_written(&forwarder, 9), sent);
}

#[test]
fn batches_of_lines_are_read_by_a_source_and_by_parity_and_stay_lines_in_a_file() {
    let mut kafka = Kafka::shared();
    let (topic, sent) = (kafka.create_topic(1), points(0..7));
    let lines = || Config::new().batching(3, 50).sdp("batch-format: ndjson");
    let first = Forwarder::run(&lines().publish_to("out", &kafka, &topic));
    first.send(&sent);
    first.wait_drained("out");
    assert_eq!(
        kafka.read(&topic)[0].body(),
        (sent[..3].join("\n") + "\n").as_bytes()
    );
    std::fs::write(first.folder().join("sent.json"), sent.join("\n")).unwrap();
    let compared = first.admin(&["parity", "sent.json", "out"]);
    assert_eq!(compared.code, Some(0), "{compared:?}");

    let second = Forwarder::run(&reading(lines().publish_to_file("out"), &kafka, &topic));
    assert_eq!(wait_written(&second, 7), sent);
}

#[test]
fn two_forwarders_share_a_topic_and_lose_nothing_when_one_is_killed() {
    let mut kafka = Kafka::shared();
    let (input, output) = (kafka.create_topic(4), kafka.create_topic(2));
    let config = || {
        reading(
            Config::new()
                .batching(100, 50)
                .publish_to("out", &kafka, &output),
            &kafka,
            &input,
        )
    };
    let (mut killed, other) = (Forwarder::run(&config()), Forwarder::run(&config()));
    let mut sent = Vec::new();
    let mut produce = |count: u64| {
        let more = points(sent.len() as u64..sent.len() as u64 + count);
        kafka.produce(&input, 4, &more);
        sent.extend(more);
    };
    wait_until("both to read", || {
        produce(40);
        points_read(&killed) > 0.0 && points_read(&other) > 0.0
    });
    let before = points_read(&killed);
    thread::scope(|scope| {
        scope.spawn(|| produce(60_000));
        wait_until("the middle of the run", || {
            points_read(&killed) > before + 2000.0
        });
        killed.kill();
    });
    killed.start();
    produce(1000);
    let sent: BTreeSet<String> = sent.into_iter().collect();
    wait_until("every point, and no other", || {
        kafka
            .read(&output)
            .iter()
            .flat_map(points_in)
            .collect::<BTreeSet<_>>()
            == sent
    });
}

#[test]
fn no_offset_is_committed_for_points_that_are_not_synced() {
    let mut kafka = Kafka::shared();
    let topic = kafka.create_topic(1);
    let (mut forwarder, faults) = Faults::run(&reading(
        Config::new().publish_to_file("out"),
        &kafka,
        &topic,
    ));
    faults.on(Fault::FailSync);
    kafka.produce(&topic, 1, &points(0..100));
    forwarder.wait_log("paused: cannot sync");
    // A clean stop commits whatever offsets the client was given.
    forwarder.stop();
    faults.off(Fault::FailSync);
    forwarder.start();
    assert_eq!(wait_written(&forwarder, 100), points(0..100));
}

#[test]
fn a_failing_queue_does_not_make_the_source_flood_a_healthy_one() {
    let mut kafka = Kafka::shared();
    let topic = kafka.create_topic(1);
    let config = Config::new().publish_to_file("out").publish_to_file("sick");
    let (forwarder, faults) = Faults::run_on(&reading(config, &kafka, &topic), "sick");
    faults.on(Fault::FailSync);
    kafka.produce(&topic, 1, &points(0..1));
    wait_until("some retries", || {
        forwarder.metric(&["disk_errors_total", "\"sick\""]) >= 4.0
    });
    faults.off(Fault::FailSync);
    wait_until("the other copy", || !forwarder.written("sick").is_empty());
    assert_eq!(wait_written(&forwarder, 1), points(0..1));
}

#[test]
fn a_record_too_large_for_the_queue_becomes_a_dead_letter_and_the_source_goes_on() {
    let mut kafka = Kafka::shared();
    let topic = kafka.create_topic(1);
    let huge = "x".repeat(18 << 20);
    let bodies = [format!("[\"{huge}\"]"), huge, points(0..1).remove(0)];
    kafka.produce_compressed(&topic, 1, &bodies, "lz4");
    let config = Config::new().publish_to_file("out");
    let forwarder = Forwarder::run(&reading(config, &kafka, &topic));
    assert_eq!(wait_written(&forwarder, 1), points(0..1));
    assert_eq!(forwarder.status("out").dead_points, 2);
    forwarder.wait_log("first 16777216 bytes are kept");
}

#[test]
fn a_full_queue_pauses_the_source_and_it_goes_on_where_it_stopped() {
    pauses_while_the_queue_is_full("block", |forwarder| {
        // The alert on refusals must fire during a pause too.
        assert_eq!(forwarder.status("out").state, "full");
    });
}

#[test]
fn a_full_drop_oldest_queue_pauses_the_source_too_since_its_topic_keeps_the_points() {
    pauses_while_the_queue_is_full("drop-oldest", |forwarder| {
        // The listeners would still accept points, so a balancer must not turn them away.
        assert_eq!(forwarder.http().get("/healthz").status, 200);
    });
}

fn pauses_while_the_queue_is_full(when_full: &str, check_while_paused: impl Fn(&Forwarder)) {
    let mut kafka = Kafka::shared();
    let topic = kafka.create_topic(1);
    let config = Config::new()
        .queue(&format!("max-bytes: 16MiB\nwhen-full: {when_full}"))
        .publish_to_file("out");
    let forwarder = Forwarder::run(&reading(config, &kafka, &topic));
    forwarder.admin(&["pause", "out"]);
    let sent: Vec<String> = (0..600).map(|serial| bulky_point(serial, 50_000)).collect();
    kafka.produce(&topic, 1, &sent);
    wait_until("the pause", || {
        assert_eq!(forwarder.status("out").dropped_points, 0);
        forwarder
            .admin(&["status"])
            .stdout
            .contains("Not reading: paused")
    });
    assert_eq!(forwarder.metric(&["source_up"]), 0.0);
    wait_until("the lag", || {
        status(&forwarder)["unread_offsets"].as_u64() > Some(0)
    });
    check_while_paused(&forwarder);
    forwarder.admin(&["resume", "out"]);
    assert!(wait_written(&forwarder, 600) == sent);
    assert_eq!(forwarder.metric(&["source_up"]), 1.0);
}

#[test]
fn a_source_that_would_read_its_own_output_is_refused_even_at_another_address() {
    let mut kafka = Kafka::shared();
    let topic = kafka.create_topic(1);
    let direct = format!(
        "topic: {topic}\nproducer:\n  bootstrap.servers: {}",
        kafka.address()
    );
    let looped = reading(Config::new().publisher("out", &direct), &kafka, &topic);
    let checked = Forwarder::prepare(&looped).execute(&["check"]);
    assert_eq!(checked.code, Some(2));
    assert!(checked.stderr.contains("its own output"), "{checked:?}");

    kafka.produce(&topic, 1, &points(0..1));
    let proxied = Config::new().publish_to("out", &kafka, &topic);
    let forwarder = Forwarder::run(&reading(proxied, &kafka, &topic));
    forwarder.wait_log("its own output");
    assert_eq!(points_read(&forwarder), 0.0);
}

#[test]
fn each_message_names_the_offsets_of_its_points() {
    let mut kafka = Kafka::shared();
    let [topic, singles, batches] = [(); 3].map(|()| kafka.create_topic(1));
    let sent = points(0..4);
    kafka.produce(
        &topic,
        1,
        &[
            sent[0].clone(),
            sent[1].clone(),
            format!("[{},7,{}]", sent[2], sent[3]),
        ],
    );
    let config = Config::new()
        .batching(4, 60_000)
        .publish_to("batches", &kafka, &batches);
    let config = config
        .publish_to("singles", &kafka, &singles)
        .publisher("singles", "enable-batching: false");
    let _forwarder = Forwarder::run(&reading(config, &kafka, &topic));
    let named = |output: &str, count| {
        wait_until("the messages", || kafka.read(output).len() == count);
        let headers = kafka
            .read(output)
            .into_iter()
            .map(|it| it.header("sdp-source").unwrap().replace(&topic, "t"));
        headers.collect::<Vec<_>>()
    };
    assert_eq!(named(&batches, 1), ["t:0:0-1,2#0,2#2"]);
    assert_eq!(
        named(&singles, 5),
        ["t:0:0", "t:0:1", "t:0:2#0", "t:0:2#1", "t:0:2#2"]
    );
}

#[test]
fn two_sources_in_one_group_give_each_publisher_every_point() {
    let mut kafka = Kafka::shared();
    let topic = kafka.create_topic(4);
    let sources = ["out", "other"].map(|name| {
        source(
            &kafka,
            &topic,
            &format!("name: {name}, publishers: [{name}]"),
        )
    });
    let config = Config::new()
        .publish_to_file("out")
        .publish_to_file("other");
    let forwarder =
        Forwarder::run(&config.forwarder(&format!("sources: [{}]", sources.join(", "))));
    kafka.produce(&topic, 4, &points(0..100));
    for name in ["out", "other"] {
        wait_until("every point", || {
            BTreeSet::from_iter(forwarder.written(name)).len() == 100
        });
    }
    assert!(
        forwarder
            .log()
            .contains("so each source feeds the publishers of both")
    );
}

#[test]
fn offsets_that_retention_deleted_unread_are_logged_and_counted() {
    let mut kafka = Kafka::shared();
    let topic = kafka.create_topic(1);
    let mut forwarder = Forwarder::run(&reading(
        Config::new().publish_to_file("out"),
        &kafka,
        &topic,
    ));
    kafka.produce(&topic, 1, &points(0..10));
    wait_written(&forwarder, 10);
    forwarder.stop();
    kafka.produce(&topic, 1, &points(10..50));
    kafka.delete_before(&topic, 35);
    forwarder.start();
    assert_eq!(
        wait_written(&forwarder, 25),
        [points(0..10), points(35..50)].concat()
    );
    forwarder.wait_log(&format!(
        "offsets 10 to 34 of {topic}, partition 0, are skipped"
    ));
    assert_eq!(forwarder.metric(&["source_skipped_offsets_total"]), 25.0);
    let status = status(&forwarder);
    assert!(
        status["last_loss"]
            .to_string()
            .contains("raise the topic's retention"),
        "{status}"
    );
    assert!(status["last_loss_age_ms"].is_u64(), "{status}");
}

#[test]
fn a_loss_is_reported_on_a_partition_of_which_the_group_has_read_nothing() {
    let mut kafka = Kafka::shared();
    let topic = kafka.create_topic(2);
    let producer: FutureProducer = ClientConfig::new()
        .set("bootstrap.servers", kafka.address().to_string())
        .create()
        .unwrap();
    let record = FutureRecord::<(), _>::to(&topic).partition(1).payload("{}");
    let delivery = producer.send_result(record).ok().unwrap();
    futures::executor::block_on(delivery).unwrap().unwrap();
    let config = reading(Config::new().publish_to_file("out"), &kafka, &topic);
    let mut forwarder = Forwarder::run(&config);
    wait_written(&forwarder, 1);
    forwarder.stop();

    kafka.produce(&topic, 1, &points(0..40));
    kafka.delete_before(&topic, 25);
    forwarder.start();
    assert_eq!(wait_written(&forwarder, 16)[1..], points(25..40));
    wait_until("the loss", || status(&forwarder)["skipped_offsets"] == 25);
}

#[test]
fn a_loss_that_no_record_follows_is_reported_once() {
    let mut kafka = Kafka::shared();
    let topic = kafka.create_topic(1);
    let mut forwarder = Forwarder::run(&reading(
        Config::new().publish_to_file("out"),
        &kafka,
        &topic,
    ));
    kafka.produce(&topic, 1, &points(0..10));
    wait_written(&forwarder, 10);
    forwarder.stop();
    kafka.produce(&topic, 1, &points(10..50));
    kafka.delete_before(&topic, 50);
    forwarder.start();
    wait_until("the loss", || status(&forwarder)["skipped_offsets"] == 40);
    forwarder.restart();
    kafka.produce(&topic, 1, &points(50..51));
    wait_written(&forwarder, 11);
    assert_eq!(status(&forwarder)["skipped_offsets"], 0);
}
