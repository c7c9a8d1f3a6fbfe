//! Topics that are missing, deleted or made anew, in a namespace that creates topics on use.

use std::collections::BTreeSet;

use pulsar::proto::base_command::Type;
use sdp_harness::{Broker, Checker, Config, Forwarder, Pulsar, points, wait_until};

use super::played::played_broker;
use super::{OUT, config};

/// Pulsar 3.0 opens a producer under a name of the topic's former shape, and acks into a topic that
/// no subscriber reads. Pulsar 4 refuses such names.
#[test]
fn a_topic_that_is_made_anew_in_another_shape_gets_the_points() {
    let pulsar = Pulsar::of_version("3.0.7");
    pulsar.create_topics_on_use(1);
    for (topic, before, after) in [("split", 1, 3), ("joined", 3, 1), ("shrunk", 3, 2)] {
        pulsar.create_named_topic(topic, before);
        let forwarder = Forwarder::run(&config(&pulsar, topic).sdp("batch-lanes: 3"));
        forwarder.send(&points(0..100));
        forwarder.wait_drained(OUT);

        pulsar.delete_topic(topic, before);
        pulsar.create_named_topic(topic, after);
        let topics = pulsar.topics();
        let sent = points(100..2100);
        forwarder.send(&sent);
        forwarder.wait_drained(OUT);
        let messages = pulsar.read(topic);
        Checker::of(&sent).check(&messages).assert_exactly_once();
        let used: BTreeSet<_> = messages.iter().map(|it| it.partition).collect();
        assert_eq!(used.len(), after as usize, "{topic}");
        assert_eq!(pulsar.topics(), topics);
    }
}

#[test]
fn check_fails_on_a_missing_topic_and_does_not_create_it() {
    for partitions in [1, 3] {
        let mut pulsar = Pulsar::shared();
        pulsar.create_topics_on_use(partitions);
        let existing = pulsar.create_topic(1);
        let spare = pulsar.publisher_yaml("typo-fallback").replace('\n', "\n  ");
        let config = config(&pulsar, "typo")
            .publish_to("sound", &pulsar, &existing)
            .publisher("sound", "dead-letter-topic: typo-letters")
            .publisher("sound", &format!("fallback:\n  {spare}"));
        let checked = Forwarder::prepare(&config).execute(&["check", "--connect"]);

        assert_eq!(pulsar.topics(), [existing.clone()].into());
        assert_eq!(checked.code, Some(1), "{checked:?}");
        let verdicts = checked.stdout.matches("create the topic").count();
        let is_sound = (checked.stdout).contains(&format!("ok      sound, topic {existing}"));
        assert!(verdicts == 3 && is_sound, "{checked:?}");
    }
}

#[test]
fn an_idle_forwarder_creates_no_topic_and_a_point_does() {
    for partitions in [1, 3] {
        let pulsar = Pulsar::shared();
        pulsar.create_topics_on_use(partitions);
        let forwarder = Forwarder::run(&config(&pulsar, "new").sdp("batch-lanes: 3"));
        wait_until("a look at the topic", || {
            forwarder.status(OUT).last_error.is_some() || !pulsar.topics().is_empty()
        });
        assert_eq!(pulsar.topics(), [].into());
        assert!(forwarder.wait_error(OUT).contains("create the topic"));

        for sent in [points(0..100), points(100..200)] {
            forwarder.send(&sent);
            forwarder.wait_drained(OUT);
            let messages = pulsar.read("new");
            Checker::of(&sent).check(&messages).assert_exactly_once();
            assert_eq!(messages.last().unwrap().partition as u32, partitions - 1);
            pulsar.delete_topic("new", partitions);
        }
    }
}

#[test]
fn counting_the_partitions_of_a_deleted_topic_does_not_create_it() {
    let mut pulsar = Pulsar::shared();
    pulsar.create_topics_on_use(3);
    let topic = pulsar.create_topic(3);
    let often = "producer:\n  autoUpdatePartitionsIntervalSeconds: 1";
    let forwarder = Forwarder::run(&config(&pulsar, &topic).publisher(OUT, often));
    forwarder.send(&points(0..20));
    forwarder.wait_drained(OUT);

    pulsar.delete_topic(&topic, 3);
    let connections = pulsar.proxy().connections();
    wait_until("two more counts", || {
        pulsar.proxy().connections() >= connections + 2
    });
    assert_eq!(pulsar.topics(), [].into());
}

#[test]
fn check_opens_no_producer_on_a_broker_that_cannot_say_whether_the_topic_exists() {
    let (address, requests) = played_broker(false);
    let publisher = format!("type: pulsar\ntopic: sdp\nclient:\n  serviceUrl: pulsar://{address}");
    let config = Config::new().publisher(OUT, &publisher);
    let checked = Forwarder::prepare(&config).execute(&["check", "--connect"]);
    let kinds: BTreeSet<_> = requests.try_iter().collect();
    assert_eq!(kinds, [Type::Connect, Type::PartitionedMetadata].into());
    assert!(
        checked.code == Some(0) && checked.stdout.contains("whether the topic exists"),
        "{checked:?}"
    );
}
