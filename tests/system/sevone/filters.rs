//! `include` and `exclude`.

use std::fs;
use std::ops::Range;

use sdp_harness::{
    Config, Finished, Forwarder, Message, bulky_point, point, points_in, wait_until,
};
use serde_json::Value;

use crate::listener::clients::Client;
use crate::listener::raw::{ACKED, Connection};
use crate::source::group::Group;
use crate::source::source;
use crate::topic::{NEVER, OUT, Topic};

const INDICATORS: [&str; 10] = [
    "ifHCInOctets",
    "ifHCOutOctets",
    "ifHCInUcastPkts",
    "ifHCOutUcastPkts",
    "ifInErrors",
    "ifOutErrors",
    "ifInDiscards",
    "ifOutDiscards",
    "availability",
    "ifOperStatus",
];
const INCLUDE: &str = r#"include: {indicatorName: ["ifHCIn*s", availability]}
exclude: {indicatorName: "*Pkts"}"#;
const AS_AVRO: &str = "-avro sdp.avsc";

/// The ten indicators take turns.
fn workload(serials: Range<u64>) -> Vec<String> {
    let of = |serial| point(serial).replace(INDICATORS[0], INDICATORS[serial as usize % 10]);
    serials.map(of).collect()
}

/// Those of [`workload`] that [`INCLUDE`] lets pass.
fn wanted(serials: Range<u64>) -> Vec<String> {
    let passing = serials.filter(|serial| [0, 8].contains(&(serial % 10)));
    passing.flat_map(|it| workload(it..it + 1)).collect()
}

fn to_file(filter: &str) -> Config {
    Config::new().publish_to_file(OUT).publisher(OUT, filter)
}

/// The command ended with `code`, and said each of `parts`, on either stream.
#[track_caller]
pub(super) fn expect(finished: Finished, code: i32, parts: &[&str]) -> String {
    let said = format!("{} {}", finished.stdout, finished.stderr);
    let said = Vec::from_iter(said.split_whitespace()).join(" ");
    assert_eq!(finished.code, Some(code), "{said}");
    for part in parts {
        assert!(said.contains(part), "no {part:?} in: {said}");
    }
    said
}

/// The first publisher in `admin status --json`.
pub(super) fn status(forwarder: &Forwarder) -> Value {
    let report = forwarder.admin(&["status", "--json"]).stdout;
    serde_json::from_str::<Value>(&report).unwrap()["publishers"][0].take()
}

fn filtered(forwarder: &Forwarder, publisher: &str) -> f64 {
    forwarder.metric(&["filtered_points_total", &format!("\"{publisher}\"")])
}

#[track_caller]
fn delivered(forwarder: &Forwarder, publisher: &str) -> Vec<String> {
    forwarder.wait_drained(publisher);
    forwarder.written(publisher)
}

#[test]
fn exactly_the_included_points_arrive_from_json_and_avro_batched_and_not() {
    let [batched, single, all] = [(); 3].map(|()| Topic::new());
    let mut config = Config::new();
    for (name, topic, lines) in [
        ("batched", &batched, INCLUDE),
        ("single", &single, INCLUDE),
        ("all", &all, ""),
    ] {
        config = (config.publish_to(name, &topic.kafka, &topic.name))
            .publisher(name, &format!("input-topics: [sdp]\n{lines}"));
    }
    let config = config.publisher("batched", "enable-batching: true\nbatch-size: 20");
    let forwarder = Forwarder::run(&config);
    let (address, in_order) = (forwarder.kafka_address(), "-in-flight 1 -version 2.8.0");
    let as_avro = format!("{in_order} -labelled {AS_AVRO}");
    Client::Sarama.send(address, "sdp", &workload(0..200), in_order);
    Client::Sarama.send(address, "sdp", &workload(200..400), &as_avro);
    forwarder.send(&workload(400..600));
    expect(forwarder.admin(&["drain"]), 0, &[]);

    let arrived = Vec::from_iter(batched.read().iter().flat_map(points_in));
    assert_eq!(arrived, wanted(0..600));
    let unchanged = |messages: Vec<Message>| {
        let without_id = |mut message: Message| {
            message.headers.retain(|(name, _)| name != "sdp-batch-id");
            (message.key, message.value, message.headers)
        };
        Vec::from_iter(messages.into_iter().map(without_id))
    };
    let passed_through = unchanged(all.read());
    assert_eq!(passed_through.len(), 600);
    let passing = (0..600).filter(|at| [0, 8].contains(&(at % 10)));
    let expected = Vec::from_iter(passing.map(|at| passed_through[at].clone()));
    assert_eq!(unchanged(single.read()), expected);

    let counts = ["batched", "single", "all"].map(|it| filtered(&forwarder, it));
    assert_eq!(counts, [480.0, 480.0, 0.0]);
    assert_eq!(forwarder.metric(&["stored_points", "\"single\""]), 120.0);
    assert_eq!(forwarder.metric(&["accepted_points"]), 600.0);
    expect(forwarder.admin(&["status"]), 0, &["or exclude: 480."]);
    expect(forwarder.admin(&["health"]), 0, &[]);
    let described = [r#"include.indicatorName ["ifHCIn*s", "availability"]"#];
    expect(forwarder.execute(&["check"]), 0, &described);
}

#[test]
fn a_file_and_a_source_are_filtered_and_the_source_commits_past_what_is_left_out() {
    let (input, config) = (Topic::new(), to_file(INCLUDE));
    let mut forwarder = Forwarder::prepare(&config);
    fs::write(forwarder.folder().join("in"), workload(0..20).join("\n")).unwrap();
    expect(forwarder.execute(&["run", "--input", "in"]), 0, &[]);
    assert_eq!(forwarder.written(OUT), wanted(0..20));

    let source = source(&input.kafka, &input.name, "commit: delivered");
    forwarder.configure(&config.forwarder(&format!("sources: [{source}]")));
    forwarder.start();
    let group = Group::of(&input.kafka, &input.name, 1);
    let array = format!("[{}]", workload(40..61).join(","));
    let records = [workload(20..40), vec![array]].concat();
    input.kafka.produce(&input.name, 1, &records);
    wait_until("the commit", || group.committed() == 21);
    input.kafka.produce(&input.name, 1, &workload(61..68));
    wait_until("a commit of nothing wanted", || group.committed() == 28);
    forwarder.restart();
    assert_eq!(delivered(&forwarder, OUT), wanted(0..68));
    assert_eq!(status(&forwarder)["filtered_points"], 68 - 13);
}

#[test]
fn a_request_of_which_nothing_passes_is_answered_and_takes_no_disk_and_no_room() {
    let config = Config::new().publish_to_nobody(OUT);
    let config = config.publisher(OUT, "exclude: {deviceId: 2}\nmax-bytes: 16MiB");
    let forwarder = Forwarder::run(&config);
    let answer = forwarder.http().post("?ack=broker", point(1));
    assert_eq!((answer.status, &*answer.body), (200, r#"{"accepted":1}"#));
    let mut producer = Connection::to(&forwarder);
    for sequence in [0, 0, 1] {
        assert_eq!(producer.produce((7, sequence), &[point(1)]), ACKED);
    }
    assert_eq!(filtered(&forwarder, OUT), 3.0, "a retry is not counted");
    assert_eq!(forwarder.log_files(OUT).len(), 0);

    let bulky = |serial| bulky_point(serial, 900_000);
    let is_full = |serial: u64| forwarder.http().post("", bulky(serial * 8)).status == 503;
    assert!((0..40).any(is_full));
    assert_eq!(forwarder.http().post("", bulky(1)).status, 200);
}

#[test]
fn with_batching_off_a_record_that_cannot_be_read_is_a_dead_letter() {
    let forwarder = Forwarder::run(&to_file("exclude: {site: lab}"));
    let envelope = r#"{"Timestamp":"2026-09-21T14:13:20Z","Events":[{"site":"lab"}]}"#;
    let sent = [r#"{"site":"lab""#, envelope, r#"{ "site": "ams" }"#].map(String::from);
    Client::Kcat.send(forwarder.kafka_address(), OUT, &sent, "");
    assert_eq!(delivered(&forwarder, OUT), sent[2..]);
    assert_eq!(forwarder.status(OUT).dead_points, 2);
}

#[test]
fn health_fails_while_no_point_has_a_field_that_include_names() {
    let mut forwarder = Forwarder::run(&to_file("include: {indicator: availability}"));
    expect(forwarder.admin(&["health"]), 0, &[]);
    forwarder.send(&workload(0..10));
    expect(forwarder.admin(&["health"]), 1, &["field `indicator`"]);
    assert_eq!(forwarder.scrape().causes(), ["missing_field"].into());

    forwarder.configure(&to_file("include: {units: Volts}\nexclude: {site: lab}"));
    expect(forwarder.admin(&["reload"]), 0, &[]);
    forwarder.send(&workload(0..10));
    expect(forwarder.admin(&["health"]), 0, &[]);
    expect(forwarder.admin(&["status"]), 0, &["`site` that exclude"]);
}

#[test]
fn after_a_start_with_a_mistake_points_wait_and_then_meet_the_mended_filter() {
    let mistakes = [INCLUDE.replace("exclude", "exlude"), "include: x".into()];
    for (mistake, is_batched) in mistakes.iter().zip([false, true]) {
        let config = |filter| to_file(filter).sdp(&format!("enable-batching: {is_batched}"));
        let mut forwarder = Forwarder::prepare(&config(mistake));
        expect(forwarder.execute(&["check"]), 2, &["clude"]);
        forwarder.start();
        forwarder.send(&workload(0..100));
        Client::Kcat.send(forwarder.kafka_address(), OUT, &workload(100..200), "");
        assert!(forwarder.wait_error(OUT).contains("clude"));
        expect(forwarder.admin(&["health"]), 1, &["fix the configuration"]);
        if is_batched {
            forwarder.kill();
            forwarder.start();
        }

        forwarder.configure(&config(INCLUDE));
        expect(forwarder.admin(&["reload"]), 0, &[]);
        expect(forwarder.admin(&["drain"]), 0, &[]);
        let lines = forwarder.written(OUT).join(",");
        assert_eq!(lines.replace(['[', ']'], ""), wanted(0..200).join(","));
        assert_eq!(filtered(&forwarder, OUT), 160.0);
    }
}

#[test]
fn a_move_a_retry_and_a_replay_apply_the_filter_of_the_publisher_that_gets_the_points() {
    let config = to_file(INCLUDE).publish_to_file("all");
    let config = config.queue("retain-ms: 3600000");
    let with_old = config.clone().publish_to_nobody("old");
    let mut forwarder = Forwarder::run(&with_old.publisher(OUT, "input-topics: []"));
    let address = forwarder.kafka_address();
    Client::Kcat.send(address, "old", &workload(0..20), "");
    Client::Kcat.send(address, "all", &workload(20..40), "");
    forwarder.wait_drained("all");
    forwarder.configure(&config.clone().kafka_listener("format: avro"));
    expect(forwarder.admin(&["reload"]), 0, &[]);
    Client::Kcat.send(address, OUT, &workload(40..60), "");
    assert_eq!(forwarder.status(OUT).dead_points, 20);
    forwarder.configure(&config);
    expect(forwarder.admin(&["reload"]), 0, &[]);

    let said = ["moved 4 points", "16 points did not pass"];
    expect(forwarder.admin(&["move", "old", OUT]), 0, &said);
    forwarder.wait_drained(OUT);
    let replay = forwarder.admin(&["replay", "all", "--since", "1h", "--to", OUT]);
    expect(replay, 0, &["replayed 4 points"]);
    expect(forwarder.admin(&["dead", "retry", OUT]), 0, &said[1..]);
    assert_eq!(delivered(&forwarder, OUT), wanted(0..60));
}

#[test]
fn what_an_orphan_accepts_meets_the_filter_of_the_publisher_that_takes_it_over() {
    let old = Config::new().batching(1000, NEVER).publish_to_nobody("old");
    let old = old.forwarder("shutdown-timeout-ms: 0");
    let mut forwarder = Forwarder::run(&old.publisher("old", &format!("topic: sdp\n{INCLUDE}")));
    let post = |forwarder: &Forwarder, serials| {
        let answer = forwarder
            .http()
            .post("?topic=sdp", workload(serials).join("\n"));
        assert_eq!(answer.status, 200);
    };
    post(&forwarder, 0..20);
    forwarder.configure(&to_file("include: {indicatorName: ifInErrors}"));
    forwarder.restart();
    post(&forwarder, 20..40);

    forwarder.configure(&to_file(&format!("{INCLUDE}\nrenamed-from: old")));
    expect(forwarder.admin(&["reload"]), 0, &[]);
    assert_eq!(delivered(&forwarder, OUT), wanted(0..40));
}

#[test]
fn what_an_orphan_accepted_while_nobody_had_a_filter_meets_one_that_comes_later() {
    let old = Config::new().publish_to_nobody("old");
    let old = old.forwarder("shutdown-timeout-ms: 0");
    let mut forwarder = Forwarder::run(&old.publisher("old", "topic: sdp"));
    let post = |forwarder: &Forwarder, serials| {
        let body = workload(serials).join("\n");
        assert_eq!(forwarder.http().post("?topic=sdp", body).status, 200);
    };
    post(&forwarder, 0..1);
    forwarder.configure(&to_file(""));
    forwarder.restart();
    post(&forwarder, 1..20);
    Client::Kcat.send(forwarder.kafka_address(), "sdp", &workload(20..40), "");

    forwarder.configure(&to_file(&format!("{INCLUDE}\nrenamed-from: old")));
    expect(forwarder.admin(&["reload"]), 0, &[]);
    assert_eq!(delivered(&forwarder, OUT), wanted(0..40));
}

#[test]
fn with_the_service_stopped_a_filter_that_rests_on_a_variable_is_left_to_the_service() {
    let config = to_file("include: {indicatorName: '${WANTED:-ifInErrors}'}");
    let config = config.forwarder("shutdown-timeout-ms: 0");
    let of_service = config.clone().env("WANTED", "availability");
    let before = of_service.clone().publish_to_nobody("old");
    let mut forwarder = Forwarder::run(&before.kafka_listener("format: avro"));
    let body = workload(0..20).join("\n");
    assert_eq!(forwarder.http().post("?topic=old", body).status, 200);
    Client::Kcat.send(forwarder.kafka_address(), OUT, &workload(20..40), "");
    forwarder.stop();

    forwarder.configure(&config);
    let said = ["20 points", "when it sends them"];
    expect(forwarder.admin(&["move", "old", OUT]), 0, &said);
    expect(forwarder.admin(&["dead", "retry", OUT]), 0, &said[1..]);
    forwarder.configure(&of_service);
    forwarder.start();
    let expected = [8, 18, 28, 38].map(|it| workload(it..it + 1)).concat();
    assert_eq!(delivered(&forwarder, OUT), expected);
}
