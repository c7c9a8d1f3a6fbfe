//! A broker's quota slows delivery with no error, so status has to name it.

use sdp_harness::{Broker, Checker, Config, Forwarder, Kafka, bulky_point, wait_for};

fn bottleneck(forwarder: &Forwarder) -> Option<String> {
    let status = forwarder.admin(&["status", "--json"]).stdout;
    let status: serde_json::Value = serde_json::from_str(&status).unwrap();
    let bottleneck = status["publishers"][0]["bottleneck"].as_str();
    bottleneck.map(String::from)
}

#[test]
fn status_names_a_quota_that_holds_delivery_back() {
    let mut kafka = Kafka::shared();
    let topic = kafka.create_topic(1);
    kafka.set_throttled(&topic, true);
    // Small requests keep each pause short.
    let config = (Config::new()
        .batching(1, 10)
        .publish_to("out", &kafka, &topic))
    .publisher("out", "max-in-flight: 1");
    let forwarder = Forwarder::run(&config);
    let sent: Vec<_> = (0..24).map(|serial| bulky_point(serial, 6000)).collect();
    forwarder.send(&sent);
    let named = wait_for("the bottleneck", || {
        assert!(
            forwarder.status("out").queued_points > 0,
            "it was never named"
        );
        bottleneck(&forwarder)
    });
    assert!(named.contains("producer_byte_rate"), "{named}");
    assert_eq!(forwarder.status("out").last_error, None);

    kafka.set_throttled(&topic, false);
    forwarder.wait_drained("out");
    Checker::of(&sent)
        .check(&kafka.read(&topic))
        .assert_exactly_once();
}
