//! One partition of three fails for three send timeouts.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use sdp_harness::{
    Broker, Checker, Config, EventHub, Kafka, Message, Pulsar, Report, points, points_in,
    wait_until,
};
use serde_json::json;

use super::{OUT, SEND_TIMEOUT, batched, unbatched, warmed_up};

const SICK: u32 = 1;
/// `point` takes turns among this many keys.
const KEYS: usize = 16;

fn on_healthy_partitions(messages: &[Message]) -> Vec<String> {
    let healthy = (messages.iter()).filter(|message| message.partition != SICK as i32);
    healthy.flat_map(points_in).collect()
}

/// The others stay current and get each point once, and status names the partition and `cause`.
fn others_flow<B: Broker>(
    mut broker: B,
    config: Config,
    set_sick: impl Fn(&B, &str, bool),
    cause: &str,
) -> Report {
    let topic = broker.create_topic(3);
    let mut sent = points(0..KEYS as u64);
    let forwarder = warmed_up(config, &broker, &topic, &sent);
    let healthy_keys = on_healthy_partitions(&broker.read(&topic)).len();
    assert!((1..KEYS).contains(&healthy_keys), "{healthy_keys}");

    set_sick(&broker, &topic, true);
    let started = Instant::now();
    while started.elapsed() < SEND_TIMEOUT * 3 {
        let more = points(sent.len() as u64..(sent.len() + 4 * KEYS) as u64);
        forwarder.send(&more);
        sent.extend(more);
        std::thread::sleep(Duration::from_millis(100));
    }
    let on_healthy = sent.len() / KEYS * healthy_keys;
    wait_until("the other partitions to be current", || {
        on_healthy_partitions(&broker.read(&topic)).len() >= on_healthy
    });
    let names_it =
        |text: &str| text.contains(&format!("partition {SICK}:")) && text.contains(cause);
    wait_until("status to name the partition and the cause", || {
        (forwarder.status(OUT).last_error).is_some_and(|error| names_it(&error))
    });
    wait_until("the log to name them", || {
        forwarder.log().lines().any(names_it)
    });
    wait_until("the metrics to name that partition alone", || {
        let metrics = forwarder.metrics();
        let is_sample = |line: &&str| line.contains("partition_failing{");
        let failing: Vec<_> = metrics.lines().filter(is_sample).collect();
        matches!(failing[..], [line] if line.contains(&format!("partition=\"{SICK}\"")))
    });

    set_sick(&broker, &topic, false);
    forwarder.wait_drained(OUT);
    let messages = broker.read(&topic);
    let mut copies = HashMap::<String, usize>::new();
    for point in on_healthy_partitions(&messages) {
        *copies.entry(point).or_default() += 1;
    }
    assert_eq!(copies.len(), on_healthy);
    assert!(copies.values().all(|copies| *copies == 1));
    let report = Checker::of(&sent).check(&messages);
    report.assert_at_least_once();
    report
}

/// Half of the points have a key. The others must all arrive while the partition is still sick.
fn keyless_points_go_round<B: Broker>(mut broker: B, set_sick: impl Fn(&B, &str, bool)) {
    let topic = broker.create_topic(3);
    let mut keyed = points(0..KEYS as u64);
    let forwarder = warmed_up(unbatched(), &broker, &topic, &keyed);
    set_sick(&broker, &topic, true);
    let keyless = Vec::from_iter((0..2000).map(|serial| format!(r#"{{"serial":{serial}}}"#)));
    keyed.extend(points(KEYS as u64..KEYS as u64 + 2000));
    let pairs = keyed[KEYS..].iter().zip(&keyless);
    forwarder.send(&Vec::from_iter(
        pairs.flat_map(|(a, b)| [a.clone(), b.clone()]),
    ));

    let is_keyless = |message: &Message| message.body().starts_with(br#"{"serial""#);
    wait_until("the points without a key to go round", || {
        let messages = broker.read(&topic).into_iter().filter(is_keyless);
        on_healthy_partitions(&Vec::from_iter(messages)).len() >= keyless.len()
    });
    assert!(forwarder.status(OUT).queued_points > 0);
    set_sick(&broker, &topic, false);
    forwarder.wait_drained(OUT);
    let (without_key, with_key): (Vec<_>, Vec<_>) =
        broker.read(&topic).into_iter().partition(is_keyless);
    Checker::of(&keyed).check(&with_key).assert_exactly_once();
    let report = Checker::of(&keyless).check(&without_key);
    assert_eq!((report.lost, report.duplicates, report.bad_ids), (0, 0, 0));
}

#[test]
fn points_without_a_key_go_round_a_kafka_partition_that_lacks_replicas() {
    keyless_points_go_round(Kafka::shared(), |kafka, topic, is_sick| {
        kafka.set_lacking_replica(topic, SICK, is_sick);
    });
}

#[test]
fn points_without_a_key_go_round_a_pulsar_partition_that_refuses_producers() {
    keyless_points_go_round(Pulsar::shared(), |pulsar, topic, is_held| {
        pulsar.set_held(topic, SICK, is_held);
    });
}

#[test]
fn points_without_a_key_go_round_an_event_hub_partition_that_fails_or_is_silent() {
    for outcome in ["internal-error", "unanswered"] {
        keyless_points_go_round(EventHub::new(), meeting(outcome));
    }
}

fn held_by_another_producer(config: Config) {
    let hold = |pulsar: &Pulsar, topic: &str, is_held| pulsar.set_held(topic, SICK, is_held);
    others_flow(Pulsar::shared(), config, hold, "exclusive producer");
}

#[test]
fn a_pulsar_partition_that_refuses_producers_holds_up_no_other_lane() {
    held_by_another_producer(batched());
}

#[test]
fn a_pulsar_partition_that_refuses_producers_holds_up_no_other_with_batching_off() {
    held_by_another_producer(unbatched());
}

/// `outcome` is one of the stand-in's. None of them stores anything.
fn meeting(outcome: &str) -> impl Fn(&EventHub, &str, bool) {
    move |namespace, hub, is_sick| {
        let outcomes = json!({SICK.to_string(): is_sick.then_some(outcome)});
        namespace.configure_hub(hub, json!({"partitionOutcomes": outcomes}));
    }
}

fn meets(outcome: &str, config: Config, cause: &str) {
    others_flow(EventHub::new(), config, meeting(outcome), cause).assert_exactly_once();
}

#[test]
fn an_event_hub_partition_that_fails_holds_up_no_other_lane() {
    meets("internal-error", batched(), "The service failed");
}

#[test]
fn an_event_hub_partition_that_is_silent_holds_up_no_other_lane() {
    meets("unanswered", batched(), "no answer from");
}

#[test]
fn an_event_hub_partition_that_refuses_links_holds_up_no_other_with_batching_off() {
    meets("link-refused", unbatched(), "The partition is moving");
}
