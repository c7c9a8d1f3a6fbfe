//! Against a stand-in that follows Splunk's documented answers.

use sdp_harness::{Broker, Checker, Config, Forwarder, Splunk, point, points, wait_until};

const OUT: &str = "out";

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
    let (forwarder, index) = run(&mut splunk, "");
    let check = || {
        let checked = forwarder.execute(&["check", "--connect"]);
        assert!(!checked.stdout.contains("c0de"));
        (
            checked.code,
            checked.stdout.contains("released on a 200"),
            checked.stdout.contains("Invalid token"),
        )
    };
    assert_eq!(check(), (Some(0), false, false));
    splunk.set_refusing_credentials(true);
    assert_eq!(check(), (Some(1), false, true));
    splunk.set_refusing_credentials(false);
    splunk.collector().has_acks = false;
    assert_eq!(check(), (Some(0), true, false));
    assert_eq!(splunk.collector().taken_events, 0);

    forwarder.send(&points(0..10));
    forwarder.wait_drained(OUT);
    Checker::of(&points(0..10))
        .check(&splunk.read(&index))
        .assert_exactly_once();
}
