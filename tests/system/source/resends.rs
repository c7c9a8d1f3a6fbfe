//! Another forwarder's records, sent again or changed on the way.

use std::fs;

use sdp_harness::{Broker, Config, Forwarder, Kafka, points_in, wait_until};

use super::{doubled, our_messages, reading};

#[test]
fn only_the_same_id_with_the_same_bytes_is_a_resend_to_a_source_and_to_parity() {
    let mut kafka = Kafka::shared();
    let (topic, messages) = (kafka.create_topic(1), doubled(&our_messages(&mut kafka)));
    kafka.produce_again(&topic, &messages);
    kafka.produce_again(&topic, &messages);
    kafka.produce(&topic, 1, &["{}"]);
    let expected = Vec::from_iter(messages.iter().flat_map(points_in).chain(["{}".into()]));

    let forwarder = Forwarder::run(&reading(
        Config::new().publish_to_file("out"),
        &kafka,
        &topic,
    ));
    wait_until("the last point", || {
        forwarder.written("out").last() == expected.last()
    });
    assert_eq!(forwarder.written("out").len(), 41);
    assert_eq!(forwarder.written("out"), expected);
    wait_until("the count", || {
        forwarder.metric(&["source_resent_points_total"]) == 40.0
    });

    fs::write(forwarder.folder().join("expected"), expected.join("\n")).unwrap();
    let compared = forwarder.admin(&["parity", &topic, "expected"]);
    assert_eq!(compared.code, Some(0), "{compared:?}");
}
