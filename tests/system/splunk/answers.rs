//! What becomes of an event, and of one that Splunk refuses.

use std::fs;
use std::path::Path;

use sdp_harness::{Broker, Checker, Config, Forwarder, Splunk, bulky_point, point, points};

use super::{OUT, PROJECT, assert_each_once, configure, run};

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
fn the_events_before_a_bad_one_go_once_if_splunk_gives_them_an_ack_id() {
    let mut splunk = Splunk::with_indexers(1);
    splunk.collector().keeps_events_before_a_bad_one = true;
    let (forwarder, index) = run(&mut splunk, "");
    let good = points(0..90);
    forwarder.send(&[&good[..40], &["{}".into()], &good[40..]].concat());
    forwarder.wait_drained(OUT);
    assert_each_once(&splunk, &index, &good);
    assert_eq!(forwarder.status(OUT).dead_points, 1);
}

#[test]
fn a_body_that_is_called_invalid_for_its_size_is_split_and_makes_no_dead_letter() {
    let mut splunk = Splunk::with_indexers(1);
    splunk.collector().max_body_bytes = 5_500_000;
    let (config, index) = configure(&mut splunk, 60, "");
    let forwarder = Forwarder::run(&config.sdp("batch-max-bytes: 8000000"));
    let sent = Vec::from_iter((0..60).map(|serial| bulky_point(serial, 100_000)));
    forwarder.send(&sent);
    forwarder.wait_drained(OUT);
    assert_each_once(&splunk, &index, &sent);
    forwarder.wait_log("splitting batches");
}
