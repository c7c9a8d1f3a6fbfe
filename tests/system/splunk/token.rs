//! A token that lacks indexer acknowledgement.

use std::path::Path;

use sdp_harness::{Broker, Checker, Config, Forwarder, Splunk, copy_files, points, wait_for};
use serde_json::Value;

use super::{OUT, PROJECT, run};

const LACKS_IT: &str = "the token has no indexer acknowledgement";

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
    check(&forwarder, 0, "leave the queue when Splunk answers 200");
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
