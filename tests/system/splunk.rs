//! Against a stand-in that follows Splunk's documented answers.

use std::fs;
use std::path::Path;

use sdp_harness::{
    Broker, Checker, Config, Forwarder, Splunk, copy_files, point, points, wait_for, wait_until,
};
use serde_json::Value;

const OUT: &str = "out";
const PROJECT: &str = env!("CARGO_MANIFEST_DIR");
const LACKS_IT: &str = "the token has no indexer acknowledgement";

fn run(splunk: &mut Splunk, settings: &str) -> (Forwarder, String) {
    let index = splunk.create_topic(1);
    let config = Config::new()
        .batching(100, 50)
        .publish_to(OUT, splunk, &index);
    (Forwarder::run(&config.publisher(OUT, settings)), index)
}

#[test]
fn events_that_got_a_200_and_were_forgotten_arrive_in_the_end() {
    let mut splunk = Splunk::with_indexers(1);
    let (forwarder, index) = run(&mut splunk, "send-timeout-ms: 3000");
    let sent = points(0..1500);
    forwarder.send(&sent[..500]);
    forwarder.wait_drained(OUT);

    splunk.collector().is_indexing = false;
    forwarder.send(&sent[500..1000]);
    wait_until("a 200 for each", || splunk.collector().taken_events >= 1000);
    assert_eq!(forwarder.status(OUT).queued_points, 500);
    {
        let mut collector = splunk.collector();
        collector.forget();
        collector.is_indexing = true;
    }
    // These get the same ack ids as the lost ones, and are acknowledged.
    forwarder.send(&sent[1000..]);
    forwarder.wait_drained(OUT);

    Checker::of(&sent)
        .check(&splunk.read(&index))
        .assert_at_least_once();
    assert_eq!(forwarder.status(OUT).dead_points, 0);
}

#[test]
fn a_refused_poll_is_no_ack_and_is_shown() {
    let mut splunk = Splunk::with_indexers(1);
    let (forwarder, index) = run(&mut splunk, "");
    let sent = points(0..200);
    forwarder.send(&sent[..100]);
    forwarder.wait_drained(OUT);
    splunk.collector().is_refusing_polls = true;
    forwarder.send(&sent[100..]);
    assert!(
        forwarder
            .wait_error(OUT)
            .contains("cannot ask what is indexed")
    );
    assert_eq!(forwarder.status(OUT).queued_points, 100);

    splunk.collector().is_refusing_polls = false;
    forwarder.wait_drained(OUT);
    Checker::of(&sent)
        .check(&splunk.read(&index))
        .assert_exactly_once();
}

#[test]
fn behind_a_balancer_nothing_goes_twice() {
    let mut splunk = Splunk::with_indexers(3);
    let (forwarder, index) = run(&mut splunk, "batch-compression: gzip");
    let sent = points(0..6000);
    for part in sent.chunks(1000) {
        forwarder.send(part);
        forwarder.wait_drained(OUT);
    }
    Checker::of(&sent)
        .check(&splunk.read(&index))
        .assert_exactly_once();
}

#[test]
fn an_event_has_its_points_time_and_a_bad_one_is_the_only_dead_letter() {
    let mut splunk = Splunk::with_indexers(1);
    let (forwarder, index) = run(&mut splunk, r#"sourcetype: 'sdp "json"'"#);
    let good = [
        point(0),
        r#"{"time":"2026-01-02T00:30:00.25+02:00"}"#.into(),
        point(16),
    ];
    forwarder.send(&[&good[..1], &["{}".into()], &good[1..], &["{}".into()]].concat());
    forwarder.wait_drained(OUT);

    Checker::of(&good)
        .check(&splunk.read(&index))
        .assert_exactly_once();
    let events = splunk.collector().indexed.clone();
    let times = Vec::from_iter(events.iter().map(|it| it.time.get()));
    assert_eq!(
        times,
        ["1790000000.000", "1767306600.250", "1790000001.000"]
    );
    assert_eq!(events[0].sourcetype.as_deref(), Some(r#"sdp "json""#));
    let letters = forwarder.admin(&["dead", "list", OUT]).stdout;
    assert_eq!(letters.matches("cannot be blank").count(), 2, "{letters}");
}

#[test]
fn an_index_that_the_token_may_not_use_makes_no_dead_letter() {
    let mut splunk = Splunk::with_indexers(1);
    splunk.collector().indexes.push("other".into());
    splunk.collector().allowed_indexes = vec![Splunk::DEFAULT_INDEX.into()];
    let (forwarder, _) = run(&mut splunk, "topic: other");
    forwarder.send(&points(0..10));
    assert!(
        forwarder
            .wait_error(OUT)
            .contains("set topic to an index that the token allows")
    );
    splunk.collector().allowed_indexes.push("other".into());
    forwarder.wait_drained(OUT);
    Checker::of(&points(0..10))
        .check(&splunk.read("other"))
        .assert_exactly_once();
}

#[test]
fn check_tries_the_token_and_says_what_a_200_is_worth() {
    let mut splunk = Splunk::with_indexers(1);
    let config = Config::new().publish_to(OUT, &splunk, Splunk::DEFAULT_INDEX);
    let mut forwarder = Forwarder::prepare(&config);
    let check = |forwarder: &Forwarder, code, said| {
        let checked = forwarder.execute(&["check", "--connect"]);
        assert!(!checked.stdout.contains("c0de"));
        assert_eq!(checked.code, Some(code), "{checked:?}");
        assert!(checked.stdout.contains(said), "{checked:?}");
    };
    check(&forwarder, 0, "whether the index main exists");
    splunk.set_refusing_credentials(true);
    check(&forwarder, 1, "Invalid token");
    splunk.set_refusing_credentials(false);
    splunk.collector().has_acks = false;
    check(&forwarder, 1, "set `acknowledgement: none`");
    forwarder.configure(&config.publisher(OUT, "acknowledgement: none"));
    check(&forwarder, 0, "released on a 200");
    assert_eq!(splunk.collector().taken_events, 0);
}

fn status(forwarder: &Forwarder) -> Value {
    let report: Value =
        serde_json::from_str(&forwarder.admin(&["status", "--json"]).stdout).unwrap();
    report["publishers"][0].clone()
}

/// Waits until delivery fails for want of acknowledgement, or else the queue is empty.
fn wait_held(forwarder: &Forwarder) -> u64 {
    wait_for("points to be held, or released", || {
        let status = forwarder.status(OUT);
        let is_held = status.state == "retrying"
            && (status.last_error).is_some_and(|it| it.contains(LACKS_IT));
        (is_held || status.queued_points == 0).then_some(status.queued_points)
    })
}

#[test]
fn the_example_indexes_every_point_in_a_splunk_that_has_only_its_default_index() {
    let splunk = Splunk::with_indexers(1);
    let example = fs::read_to_string(Path::new(PROJECT).join("config/splunk.yml")).unwrap();
    let (_, settings) = example.split_once("- name: siem\n").unwrap();
    let config = Config::new()
        .publisher(OUT, settings)
        .publisher(OUT, &format!("url: {}", splunk.url()))
        .env("HEC_TOKEN", Splunk::TOKEN);
    let (forwarder, sent) = (Forwarder::run(&config), points(0..2000));
    let answer = forwarder.http().post("?topic=sdp", sent.join("\n"));
    assert_eq!(answer.status, 200);
    forwarder.wait_drained(OUT);
    Checker::of(&sent)
        .check(&splunk.read(Splunk::DEFAULT_INDEX))
        .assert_exactly_once();
}

#[test]
fn without_acknowledgement_no_event_is_sent_until_the_file_says_none() {
    let mut splunk = Splunk::with_indexers(1);
    splunk.collector().has_acks = false;
    let index = splunk.create_topic(1);
    let config = Config::new().publish_to(OUT, &splunk, &index);
    let (mut forwarder, sent) = (Forwarder::run(&config), points(0..20));
    forwarder.send(&sent[..10]);
    assert_eq!(wait_held(&forwarder), 10);
    assert_eq!(splunk.collector().taken_events, 0);
    assert_eq!(forwarder.admin(&["health"]).code, Some(1));

    forwarder.configure(&config.clone().publisher(OUT, "acknowledgement: none"));
    assert_eq!(forwarder.admin(&["reload"]).code, Some(0));
    forwarder.wait_drained(OUT);
    assert_eq!(status(&forwarder)["unconfirmed_delivery"], Value::Null);
    Checker::of(&sent[..10])
        .check(&splunk.read(&index))
        .assert_exactly_once();

    // Having delivered with leave is no reason to go on without it.
    forwarder.stop();
    forwarder.configure(&config);
    forwarder.start();
    forwarder.send(&sent[10..]);
    assert_eq!(wait_held(&forwarder), 10);
    assert_eq!(splunk.collector().taken_events, 10);
}

#[test]
fn when_the_token_loses_acknowledgement_points_wait_until_it_is_back() {
    let mut splunk = Splunk::with_indexers(1);
    let (mut forwarder, index) = run(&mut splunk, "");
    let sent = points(0..200);
    forwarder.send(&sent[..100]);
    forwarder.wait_drained(OUT);
    splunk.collector().has_acks = false;
    splunk.collector().is_indexing = false;
    forwarder.send(&sent[100..]);
    assert_eq!(wait_held(&forwarder), 100);
    forwarder.restart();
    assert_eq!(wait_held(&forwarder), 100);
    assert_eq!(splunk.collector().taken_events, 200);

    splunk.collector().is_indexing = true;
    splunk.collector().has_acks = true;
    forwarder.wait_drained(OUT);
    Checker::of(&sent)
        .check(&splunk.read(&index))
        .assert_exactly_once();
}

#[test]
fn of_several_urls_only_one_with_acknowledgement_gets_events() {
    let (mut good, lacking) = (Splunk::with_indexers(1), Splunk::with_indexers(1));
    lacking.collector().has_acks = false;
    let urls = [lacking.url(), lacking.url(), lacking.url(), good.url()].join(", ");
    let (forwarder, index) = run(&mut good, &format!("url: [{urls}]"));
    let sent = points(0..50);
    for part in sent.chunks(10) {
        forwarder.send(part);
        forwarder.wait_drained(OUT);
        assert_eq!(forwarder.admin(&["reload"]).code, Some(0));
    }
    Checker::of(&sent)
        .check(&good.read(&index))
        .assert_exactly_once();
}

#[test]
fn a_fallback_uses_the_tokens_index_and_needs_acknowledgement_too() {
    let (splunk, sent) = (Splunk::with_indexers(1), points(0..10));
    splunk.collector().has_acks = false;
    let (url, token) = (splunk.url(), Splunk::TOKEN);
    let fallback =
        format!("fallback: {{after-ms: 500, type: splunk, url: '{url}', token: {token}}}");
    let forwarder = Forwarder::run(
        &Config::new()
            .publish_to_nobody(OUT)
            .publisher(OUT, &fallback),
    );
    forwarder.send(&sent);
    assert_eq!(wait_held(&forwarder), 10);
    splunk.collector().has_acks = true;
    forwarder.wait_drained(OUT);
    Checker::of(&sent)
        .check(&splunk.read(Splunk::DEFAULT_INDEX))
        .assert_exactly_once();
}

/// On a folder of version 0.1 that has delivered some points, and holds more.
fn upgraded(config: &Config) -> Forwarder {
    let mut forwarder = Forwarder::prepare(config);
    let stored = Path::new(PROJECT).join("tests/stored/format-1/queue");
    copy_files(&stored, &forwarder.queue_dir());
    forwarder.start();
    assert_eq!(forwarder.admin(&["resume", OUT]).code, Some(0));
    forwarder.wait_drained(OUT);
    forwarder
}

#[test]
fn a_queue_that_delivered_without_acknowledgement_goes_on_and_says_so_until_it_has_it() {
    let splunk = Splunk::with_indexers(1);
    splunk.collector().has_acks = false;
    let config =
        Config::new()
            .queue("retain-ms: 3600000")
            .publish_to(OUT, &splunk, Splunk::DEFAULT_INDEX);
    let mut forwarder = upgraded(&config);
    forwarder.restart();
    forwarder.send(&points(200..210));
    forwarder.wait_drained(OUT);
    let said = status(&forwarder)["unconfirmed_delivery"].to_string();
    assert!(said.contains(LACKS_IT), "{said}");
    let health = forwarder.admin(&["health"]);
    assert!(
        health.code == Some(1) && health.stdout.contains(LACKS_IT),
        "{health:?}"
    );
    let before = splunk.collector().taken_events;
    forwarder.admin(&["replay", OUT, "--since", "1h"]);
    assert!(splunk.collector().taken_events >= before + 10);

    splunk.collector().has_acks = true;
    forwarder.send(&points(210..220));
    forwarder.wait_drained(OUT);
    assert_eq!(status(&forwarder)["unconfirmed_delivery"], Value::Null);
    forwarder.stop();
    splunk.collector().has_acks = false;
    forwarder.start();
    forwarder.send(&points(220..230));
    assert_eq!(wait_held(&forwarder), 10);
}

#[test]
fn a_queue_that_delivered_elsewhere_has_no_leave_to_go_without_acknowledgement() {
    let splunk = Splunk::with_indexers(1);
    splunk.collector().has_acks = false;
    let mut forwarder = upgraded(&Config::new().publish_to_file(OUT));
    forwarder.stop();
    forwarder.configure(&Config::new().publish_to(OUT, &splunk, Splunk::DEFAULT_INDEX));
    forwarder.start();
    forwarder.send(&points(200..210));
    assert_eq!(wait_held(&forwarder), 10);
}
