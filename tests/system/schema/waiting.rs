//! Points whose schema cannot be had wait, and are checked once it can.

use std::collections::BTreeSet;
use std::fs;
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering::SeqCst};
use std::time::{Duration, Instant};

use sdp_harness::{
    Broker, Checker, Config, Forwarder, Kafka, Reply, Splunk, StandIn, point, points, points_in,
    wait_for, wait_until,
};
use serde_json::{Value, json};

use crate::listener::raw::{ACKED, Connection, build};
use crate::source::source;
use crate::topic::{NEVER, OUT, Topic};

const SUBJECT: &str = "sdp-value";
const BAD: &str = r#"{"bad":true}"#;

/// Its one subject refuses a point that has the field `bad`. Avro of id 2 has it, and of id 1 not.
struct Registry {
    server: StandIn,
    status: Arc<AtomicU16>,
}

impl Registry {
    fn down() -> Self {
        let status = Arc::new(AtomicU16::new(503));
        let now = status.clone();
        let server = StandIn::start(move |asked| {
            let record = |field| json!({"type": "record", "name": "p", "fields": [{"name": field, "type": "long"}]});
            let (kind, schema) = match asked.path.split('?').next().unwrap() {
                _ if now.load(SeqCst) != 200 => return Reply::new(now.load(SeqCst), ""),
                "/subjects/sdp-value/versions/latest" => {
                    ("JSON", json!({"properties": {"bad": {"type": "null"}}}))
                }
                "/schemas/ids/1" => ("AVRO", record("id")),
                "/schemas/ids/2" => ("AVRO", record("bad")),
                _ => return Reply::new(404, ""),
            };
            Reply::new(
                200,
                json!({"schemaType": kind, "schema": schema.to_string()}),
            )
        });
        Self { server, status }
    }

    fn set_up(&self, is_up: bool) {
        self.status.store(if is_up { 200 } else { 503 }, SeqCst);
    }

    fn yaml(&self, subject: &str) -> String {
        let url = self.server.url();
        format!("schema: {{registry: {{url: '{url}', subject: {subject}}}}}")
    }

    fn checks(&self, config: &Config, subject: &str) -> Config {
        (config.clone().env("NO_PROXY", "127.0.0.1")).forwarder(&self.yaml(subject))
    }
}

fn status(forwarder: &Forwarder, publisher: &str) -> Value {
    let report: Value =
        serde_json::from_str(&forwarder.admin(&["status", "--json"]).stdout).unwrap();
    let mut all = report["publishers"].as_array().unwrap().iter();
    all.find(|it| it["name"] == publisher).unwrap().clone()
}

/// Waits until status says that points wait for this cause. None may be delivered meanwhile.
#[track_caller]
fn wait_awaiting(forwarder: &Forwarder, publisher: &str, cause: &str) {
    let delivered = wait_for("points to wait, or to be delivered", || {
        let status = status(forwarder, publisher);
        let waits = (status["awaiting_schema"].as_str()).is_some_and(|it| it.contains(cause));
        (waits || status["delivered_points"] != 0).then(|| status["delivered_points"].clone())
    });
    assert_eq!(delivered, 0, "points were delivered unchecked");
}

fn causes(forwarder: &Forwarder, publisher: &str) -> Vec<String> {
    let shown = forwarder.admin(&["dead", "show", publisher]).stdout;
    let cause = |line| serde_json::from_str::<Value>(line).unwrap()["cause"].to_string();
    shown.lines().map(cause).collect()
}

/// These, with a bad point before each fifth.
fn mixed(good: &[String]) -> Vec<String> {
    let with_a_bad_one = |five: &[String]| [&[BAD.to_owned()], five].concat();
    good.chunks(5).flat_map(with_a_bad_one).collect()
}

#[track_caller]
fn succeed(forwarder: &Forwarder, command: &[&str]) {
    let finished = forwarder.admin(command);
    assert_eq!(finished.code, Some(0), "{finished:?}");
}

#[test]
fn with_a_misspelt_subject_points_wait_through_kills_and_are_checked_once_it_is_mended() {
    let (registry, good) = (Registry::down(), points(0..60));
    registry.set_up(true);
    let config = Config::new()
        .publish_to_file(OUT)
        .queue("retain-ms: 3600000");
    let mut forwarder = Forwarder::run(&registry.checks(&config, "sdp-valeu"));
    forwarder.send(&mixed(&good[..20]));
    let mut producer = Connection::to(&forwarder);
    assert_eq!(producer.try_produce(&mixed(&good[20..40])), Some(ACKED));
    wait_awaiting(&forwarder, OUT, "no such subject; correct `subject`");
    forwarder.kill();
    forwarder.start();
    wait_awaiting(&forwarder, OUT, "sdp-valeu");
    let stopping = Instant::now();
    forwarder.restart();
    assert!(stopping.elapsed() < Duration::from_secs(6));
    wait_awaiting(&forwarder, OUT, "sdp-valeu");
    assert_eq!(forwarder.status(OUT).queued_points, 48);
    let health = forwarder.admin(&["health"]);
    assert!(
        health.code == Some(1) && health.stdout.contains("sdp-valeu"),
        "{health:?}"
    );
    let drain = forwarder.admin(&["drain", "--timeout-ms", "100"]);
    assert!(drain.stderr.contains("wait for a schema"), "{drain:?}");
    let exported = forwarder.admin(&["export", OUT]).stdout;
    assert_eq!(Vec::from_iter(exported.lines()), mixed(&good[..40]));

    forwarder.configure(&registry.checks(&config, SUBJECT));
    succeed(&forwarder, &["reload"]);
    forwarder.send(&mixed(&good[40..]));
    forwarder.wait_drained(OUT);
    assert_eq!(forwarder.written(OUT), good);
    assert_eq!(status(&forwarder, OUT)["awaiting_schema"], Value::Null);
    let found = causes(&forwarder, OUT);
    assert_eq!(found.len(), 12);
    assert!(
        found.iter().all(|it| it.contains("field /bad")),
        "{found:?}"
    );

    succeed(&forwarder, &["dead", "retry", OUT]);
    succeed(&forwarder, &["replay", OUT, "--since", "1h"]);
    assert_eq!(forwarder.written(OUT), [&good[..], &good].concat());
    assert_eq!(causes(&forwarder, OUT).len(), 12);
}

#[test]
fn a_registry_that_is_down_at_the_first_start_holds_up_every_kind_of_delivery() {
    let (registry, good) = (Registry::down(), points(0..200));
    let (topic, mut splunk) = (Topic::on(Kafka::shared(), 3), Splunk::with_indexers(1));
    let (once, index) = (Topic::on(Kafka::shared(), 3), splunk.create_topic(1));
    let config = (topic.config())
        .publish_to("once", &once.kafka, &once.name)
        .publisher("once", "delivery: exactly-once\nenable-batching: true")
        .publisher("once", "batch-size: 10\nbatch-lanes: 3")
        .publish_to("siem", &splunk, &index);
    let forwarder = Forwarder::run(&registry.checks(&config, SUBJECT));
    forwarder.send(&mixed(&good));
    let publishers = [OUT, "once", "siem"];
    for publisher in publishers {
        wait_awaiting(&forwarder, publisher, "the registry answers 503");
    }

    registry.set_up(true);
    for publisher in publishers {
        forwarder.wait_drained(publisher);
        assert_eq!(forwarder.status(publisher).dead_points, 40);
    }
    for arrived in [topic.read(), once.read(), splunk.read(&index)] {
        assert_eq!(arrived.iter().flat_map(points_in).count(), good.len());
        Checker::of(&good).check(&arrived).assert_exactly_once();
    }
}

#[test]
fn kills_while_the_waiting_points_are_checked_lose_and_double_nothing() {
    let (registry, good) = (Registry::down(), points(0..5000));
    let topic = Topic::on(Kafka::shared(), 3);
    let config = (topic.config().batching(50, 20).sdp("batch-lanes: 3"))
        .publisher(OUT, "delivery: exactly-once\nmax-messages-per-second: 300");
    let mut forwarder = Forwarder::run(&registry.checks(&config, SUBJECT));
    forwarder.send(&mixed(&good));
    wait_awaiting(&forwarder, OUT, "503");
    registry.set_up(true);
    for letters in [100.0, 400.0, 700.0] {
        wait_until("more letters", || {
            forwarder.metric(&["dead_points"]) >= letters
        });
        forwarder.kill();
        forwarder.start();
    }
    topic
        .check(&forwarder, &Checker::of(&good))
        .assert_exactly_once();
    assert_eq!(forwarder.status(OUT).dead_points, 1000);
}

#[cfg(feature = "parquet")]
#[test]
fn a_lake_flushes_what_came_before_the_points_that_wait() {
    let registry = Registry::down();
    let lake = "type: parquet\ntopic: sdp\npath: lake";
    let config = Config::new().publisher(OUT, lake);
    let mut forwarder = Forwarder::run(&config);
    succeed(&forwarder, &["pause", OUT]);
    forwarder.send(&points(0..10));
    forwarder.stop();
    forwarder.configure(&registry.checks(&config, SUBJECT));
    forwarder.start();
    forwarder.send(&mixed(&points(10..30)));
    succeed(&forwarder, &["resume", OUT]);
    let flushed_until = |what, is_done: &dyn Fn(&Value) -> bool| {
        wait_for(what, || {
            forwarder.admin(&["drain", "--timeout-ms", "200"]);
            Some(status(&forwarder, OUT)).filter(is_done)
        })
    };
    let waiting = flushed_until("a flush", &|it| it["delivered_points"] != 0);
    assert_eq!(waiting["delivered_points"], 10);
    assert_eq!(waiting["queued_points"], 24);

    registry.set_up(true);
    let drained = flushed_until("the rest", &|it| it["queued_points"] == 0);
    assert_eq!(drained["delivered_points"], 30);
    assert_eq!(drained["dead_points"], 4);
}

#[test]
fn points_that_wait_can_be_moved_and_a_fallback_gets_only_the_good_ones() {
    let (registry, good) = (Registry::down(), points(0..20));
    let first = Config::new().publish_to_nobody("first");
    let mut forwarder = Forwarder::run(&registry.checks(&first, SUBJECT));
    forwarder.send(&mixed(&good));
    forwarder.stop();
    let fallback = "fallback: {after-ms: 100, type: file, path: out.ndjson}";
    let second = (first.without_publisher("first").publish_to_nobody(OUT)).publisher(OUT, fallback);
    forwarder.configure(&registry.checks(&second, SUBJECT));
    succeed(&forwarder, &["move", "first", OUT]);
    forwarder.start();
    wait_awaiting(&forwarder, OUT, "503");

    registry.set_up(true);
    forwarder.wait_drained(OUT);
    assert_eq!(forwarder.written(OUT), good);
    assert_eq!(causes(&forwarder, OUT).len(), 4);
}

#[test]
fn a_probe_carries_no_unchecked_point_to_the_first_destination() {
    let (registry, good) = (Registry::down(), points(0..5));
    let mut splunk = Splunk::with_indexers(1);
    let index = splunk.create_topic(1);
    let config = Config::new().publish_to(OUT, &splunk, &index).publisher(
        OUT,
        "fallback: {after-ms: 100, type: file, path: out.ndjson}",
    );
    splunk.stop();
    let forwarder = Forwarder::run(&registry.checks(&config, SUBJECT));
    forwarder.send(&mixed(&good));
    wait_awaiting(&forwarder, OUT, "503");
    splunk.start();
    wait_until("a probe", || {
        let cause = status(&forwarder, OUT)["fallback_cause"].to_string();
        cause.contains("acknowledging again")
    });
    assert_eq!(splunk.collector().taken_events, 0);
}

#[test]
fn without_the_schema_the_points_flow_and_after_a_purge_none_waits() {
    let (registry, config) = (Registry::down(), Config::new().publish_to_file(OUT));
    let mut forwarder = Forwarder::run(&registry.checks(&config, SUBJECT));
    assert_eq!(status(&forwarder, OUT)["awaiting_schema"], Value::Null);
    forwarder.send(&[point(9)]);
    wait_awaiting(&forwarder, OUT, "503");
    succeed(&forwarder, &["purge", OUT, "--yes"]);
    assert_eq!(status(&forwarder, OUT)["awaiting_schema"], Value::Null);

    let sent = mixed(&points(0..5));
    forwarder.send(&sent);
    wait_awaiting(&forwarder, OUT, "503");
    forwarder.configure(&config);
    succeed(&forwarder, &["reload"]);
    forwarder.wait_drained(OUT);
    assert_eq!(forwarder.written(OUT), sent);
    assert_eq!(status(&forwarder, OUT)["awaiting_schema"], Value::Null);
}

#[test]
fn a_file_waits_for_the_schema_and_fails_for_its_bad_points() {
    let (registry, good) = (Registry::down(), points(0..10));
    let config = registry.checks(&Config::new().publish_to_file(OUT), SUBJECT);
    let forwarder = Forwarder::prepare(&config);
    fs::write(forwarder.folder().join("in.json"), mixed(&good).join("\n")).unwrap();
    let fed = std::thread::scope(|scope| {
        let feeding = scope.spawn(|| forwarder.execute(&["run", "--input", "in.json"]));
        wait_until("the points to be stored", || {
            feeding.is_finished() || !forwarder.log_files(OUT).is_empty()
        });
        registry.set_up(true);
        feeding.join().unwrap()
    });
    assert_eq!(forwarder.written(OUT), good);
    assert!(fed.stderr.contains("new dead letters: 2"), "{fed:?}");
}

#[test]
fn a_source_pauses_until_its_own_schema_comes() {
    let (registry, good, mut kafka) = (Registry::down(), points(0..10), Kafka::shared());
    let topic = kafka.create_topic(1);
    kafka.produce(&topic, 1, &mixed(&good));
    let source = source(&kafka, &topic, &registry.yaml(SUBJECT));
    let config = Config::new()
        .publish_to_file(OUT)
        .env("NO_PROXY", "127.0.0.1");
    let forwarder = Forwarder::run(&config.forwarder(&format!("sources: [{source}]")));
    wait_until("a pause, or points", || {
        let health = forwarder.admin(&["health"]).stdout;
        health.contains("paused: cannot load the schema") || !forwarder.written(OUT).is_empty()
    });
    assert_eq!(forwarder.written(OUT).len(), 0);

    registry.set_up(true);
    wait_until("the points", || forwarder.written(OUT) == good);
    assert_eq!(causes(&forwarder, OUT).len(), 2);
}

#[test]
fn avro_whose_id_cannot_be_looked_up_waits_in_its_place() {
    let registry = Registry::down();
    let config = Config::new()
        .batching(1, NEVER)
        .publish_to_file(OUT)
        .publish_to_file("lanes")
        .publisher("lanes", "input-topics: [all]\nbatch-lanes: 4")
        .publisher(OUT, "input-topics: [all]")
        .queue("retain-ms: 3600000");
    registry.set_up(true);
    let mut forwarder = Forwarder::run(&registry.checks(&config, SUBJECT));
    forwarder.wait_log("checked against a new schema");
    registry.set_up(false);
    let sent: [&[u8]; 5] = [
        b"\0\0\0\0\x01\x02",
        b"\0\0\0\0\x02\x02",
        br#"{"id":2}"#,
        b"\0\0\0\0\x03\x02",
        b"\0\0\0\0\x01\x06",
    ];
    let mut producer = Connection::to(&forwarder);
    let batch = build::batch(0, build::NO_PRODUCER, &sent);
    producer.write(&build::produce(-1, "all", &[&batch]));
    assert_eq!(producer.code(), ACKED);
    assert!(forwarder.statuses().iter().all(|it| it.dead_points == 0));
    wait_awaiting(&forwarder, OUT, "cannot load Avro schema");
    forwarder.kill();

    registry.set_up(true);
    forwarder.start();
    forwarder.wait_drained(OUT);
    let good = [r#"[{"id":1}]"#, r#"[{"id":2}]"#, r#"[{"id":3}]"#];
    assert_eq!(forwarder.written(OUT), good);
    forwarder.wait_drained("lanes");
    let mut in_lanes = forwarder.written("lanes");
    in_lanes.sort();
    assert_eq!(in_lanes, good);
    let found = BTreeSet::from_iter(causes(&forwarder, OUT));
    for cause in ["field /bad", "no Avro schema of that id"] {
        assert!(found.iter().any(|it| it.contains(cause)), "{found:?}");
    }
    forwarder.restart();
    succeed(&forwarder, &["replay", OUT, "--since", "1h"]);
    assert_eq!(forwarder.written(OUT), [good, good].concat());
}

#[test]
fn avro_that_waits_for_its_id_meets_the_filter_once_it_can_be_read() {
    let registry = Registry::down();
    let config = Config::new().batching(1, NEVER).publish_to_file(OUT);
    let config = config.publisher(OUT, "exclude: {id: [2, 3]}");
    let forwarder = Forwarder::run(&registry.checks(&config, SUBJECT));
    let sent: [&[u8]; 4] = [
        b"\0\0\0\0\x01\x02",
        b"\0\0\0\0\x01\x04",
        br#"{"id":3}"#,
        b"\0\0\0\0\x01\x08",
    ];
    let mut producer = Connection::to(&forwarder);
    let batch = build::batch(0, build::NO_PRODUCER, &sent);
    producer.write(&build::produce(-1, OUT, &[&batch]));
    assert_eq!(producer.code(), ACKED);
    assert_eq!(forwarder.status(OUT).queued_points, 3);

    registry.set_up(true);
    succeed(&forwarder, &["reload"]);
    forwarder.wait_drained(OUT);
    assert_eq!(forwarder.written(OUT), [r#"[{"id":1}]"#, r#"[{"id":4}]"#]);
    assert_eq!(forwarder.metric(&["filtered_points_total"]), 2.0);
    assert_eq!(forwarder.status(OUT).dead_points, 0);
}

#[test]
fn a_silent_registry_does_not_hold_up_the_start() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = silent.local_addr().unwrap();
    let schema = format!("schema: {{registry: {{url: 'http://{address}', subject: s}}}}");
    let config = Config::new()
        .publish_to_file(OUT)
        .env("NO_PROXY", "127.0.0.1");
    let forwarder = Forwarder::run(&config.forwarder(&schema));
    forwarder.send(&[BAD.into()]);
    wait_awaiting(&forwarder, OUT, "check its url");
    let time_of = |word| {
        let log = forwarder.log();
        let line = log.lines().find(|it| it.contains(word)).unwrap();
        humantime::parse_rfc3339(line.split_whitespace().next().unwrap()).unwrap()
    };
    let waited = time_of("ready").duration_since(time_of("listening"));
    assert!(waited.unwrap() < Duration::from_millis(2500));
}
