//! A second destination for the same queue.

use std::time::Duration;

use sdp_harness::{
    Broker, Checker, Config, EventHub, Forwarder, Kafka, Load, bulky_point, points, wait_until,
};

use crate::topic::{OUT, Topic};

const AFTER_MS: u64 = 2000;

fn falling_back_to(config: Config, spare: &Topic) -> Config {
    let yaml = spare
        .kafka
        .publisher_yaml(&spare.name)
        .replace('\n', "\n  ");
    config.publisher(OUT, &format!("fallback:\n  after-ms: {AFTER_MS}\n  {yaml}"))
}

fn is_in_use(forwarder: &Forwarder) -> bool {
    forwarder.metric(&["fallback_in_use"]) == 1.0
}

#[test]
fn kafka_takes_over_while_event_hubs_is_down_and_between_them_they_hold_every_point() {
    let (mut hubs, spare) = (EventHub::new(), Topic::on(Kafka::shared(), 2));
    let hub = hubs.create_topic(2);
    let config = Config::new()
        .batching(20, 50)
        .sdp("batch-lanes: 2")
        .publish_to(OUT, &hubs, &hub);
    let forwarder = Forwarder::run(&falling_back_to(config, &spare));
    assert_eq!(forwarder.execute(&["check", "--connect"]).code, Some(0));
    let load = Load::start(forwarder.http(), 2, 20, Duration::from_millis(20));
    let mut oldest_ms = 0;
    let mut wait = |what, is_done: &dyn Fn() -> bool| {
        wait_until(what, || {
            oldest_ms = oldest_ms.max(forwarder.status(OUT).oldest_age_ms.unwrap());
            is_done()
        })
    };
    wait("the first delivery", &|| {
        forwarder.status(OUT).delivered_points > 0
    });

    hubs.stop();
    wait("the fallback", &|| spare.read().len() > 50);
    let health = forwarder.admin(&["health"]);
    assert!(
        health.code == Some(1) && health.stdout.contains("uses its fallback"),
        "{health:?}"
    );
    assert_eq!(forwarder.admin(&["reload"]).code, Some(0));
    assert!(
        is_in_use(&forwarder)
            && forwarder
                .admin(&["status"])
                .stdout
                .contains("The fallback is in use")
    );
    hubs.start();
    wait("the return", &|| !is_in_use(&forwarder));
    load.wait_for_more(500);
    let sent = load.finish();
    forwarder.wait_drained(OUT);

    println!("the oldest point waited {oldest_ms} ms");
    assert_eq!(forwarder.admin(&["health"]).code, Some(0));
    let (first, second) = (hubs.read(&hub), spare.read());
    assert_eq!(
        [&first, &second].map(|it| sent.check(it).out_of_order),
        [0, 0]
    );
    let both = sent.check(&[first, second].concat());
    assert_eq!((both.lost, both.altered, both.bad_ids), (0, 0, 0));
}

#[test]
fn what_only_the_fallback_refuses_waits_for_the_first_destination() {
    let (mut first, mut spare) = (Topic::unreachable(), Topic::new());
    spare.kafka.limit_message_bytes(&spare.name.clone(), 50_000);
    let forwarder = Forwarder::run(&falling_back_to(first.config(), &spare));
    let sent = [points(0..1), vec![bulky_point(1, 200_000)]].concat();
    forwarder.send(&sent);
    wait_until("the refusal", || {
        forwarder
            .wait_error(OUT)
            .contains("the fallback refuses a point")
    });
    first.kafka.start();
    forwarder.wait_drained(OUT);
    assert_eq!(forwarder.status(OUT).dead_points, 0);
    assert_eq!(Checker::of(&sent[1..]).check(&first.read()).lost, 0);
}

#[test]
fn a_fallback_that_is_wrong_is_refused_or_fails_the_check() {
    for (fallback, code, cause) in [
        (
            "{type: parquet, path: lake}",
            2,
            "cannot be of type parquet",
        ),
        ("{type: file, path: out, after: 5}", 2, "after-ms"),
        (
            "{type: file, path: /nonexistent/out}",
            1,
            "FAILED  the fallback of out",
        ),
    ] {
        let config = Config::new()
            .publish_to_file(OUT)
            .publisher(OUT, &format!("fallback: {fallback}"));
        let checked = Forwarder::prepare(&config).execute(&["check", "--connect"]);
        assert!(
            checked.code == Some(code)
                && (checked.stdout.clone() + &checked.stderr).contains(cause),
            "{checked:?}"
        );
    }
}
