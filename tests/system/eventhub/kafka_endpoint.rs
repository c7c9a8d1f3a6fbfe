//! The example for Event Hubs' Kafka endpoint, against Apache Kafka with the same login.

use std::collections::BTreeMap;

use sdp_harness::{Broker, Checker, Config, Forwarder, Kafka, points};

const EXAMPLE: &str = include_str!("../../../config/eventhub-kafka.yml");

/// The example as it resolves, with the defaults that its host name brings, but aimed at `kafka`.
fn example(kafka: &Kafka, topic: &str, connection_string: &str) -> Config {
    let checked = Forwarder::prepare(&Config::new().env("EVENT_HUB_CONNECTION", connection_string));
    std::fs::write(checked.config_file(), EXAMPLE).unwrap();
    let resolved = checked.execute(&["check"]).stdout;
    let (_, publisher) = resolved.split_once("\nPublisher ").unwrap();
    let properties: BTreeMap<&str, &str> = (publisher.lines())
        .filter_map(|line| line.strip_prefix("  ")?.split_once(' '))
        .filter(|(name, _)| name.contains('.') && !name.starts_with("queue."))
        .collect();
    let value = |name: &str| match properties[name].trim() {
        "<hidden>" => connection_string,
        shown => shown,
    };
    assert_eq!(value("sasl.username"), "$ConnectionString");
    assert_eq!(value("compression.type"), "none");
    assert!(value("message.max.bytes").parse::<u32>().unwrap() < 1_046_528);

    let mut yaml = format!("type: kafka\ntopic: {topic}\nproducer:\n");
    for &name in properties.keys() {
        if name != "bootstrap.servers" {
            yaml += &format!("  {name}: '{}'\n", value(name));
        }
    }
    yaml += &format!("  bootstrap.servers: {}\n", kafka.event_hubs_address());
    yaml += &format!("  ssl.ca.location: {}\n", kafka.certificates().ca.display());
    Config::new().batching(100, 50).publisher("out", &yaml)
}

#[test]
fn the_example_delivers_over_tls_with_a_connection_string_for_a_password() {
    let mut kafka = Kafka::shared();
    let topic = kafka.create_topic(2);
    let forwarder = Forwarder::run(&example(&kafka, &topic, Kafka::CONNECTION_STRING));
    let sent = points(0..500);
    forwarder.send(&sent);
    forwarder.wait_drained("out");
    let report = Checker::of(&sent).check(&kafka.read(&topic));
    report.assert_exactly_once();

    let wrong = example(&kafka, &topic, "Endpoint=sb://localhost/;SharedAccessKey=x");
    let error = Forwarder::run(&wrong).wait_error("out");
    assert!(error.to_lowercase().contains("authentication"), "{error}");
}
