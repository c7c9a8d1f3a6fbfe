//! TLS, client certificates and SCRAM against real Kafka.

use sdp_harness::{Certificates, Checker, Config, Forwarder, Kafka, points, wait_until};

use crate::topic::{OUT, Topic};

fn over_tls(topic: &Topic, authority: &Certificates, client: &Certificates) -> Config {
    let publisher = [
        format!("topic: {}\nsend-timeout-ms: 5000\nproducer:", topic.name),
        format!("  bootstrap.servers: {}", topic.kafka.tls_address()),
        "  security.protocol: SSL".into(),
        format!("  ssl.ca.cert.location: {}", authority.ca.display()),
        format!(
            "  ssl.client.cert.location: {}",
            client.client_cert.display()
        ),
        format!("  ssl.client.key.location: {}", client.client_key.display()),
    ];
    Config::new().publisher(OUT, &publisher.join("\n"))
}

/// Under `wrong`, points wait and the status names `cause`. Under `right`, they arrive.
fn assert_nothing_is_lost(topic: &Topic, wrong: &Config, cause: &str, right: &Config) -> Forwarder {
    let mut forwarder = Forwarder::run(&wrong.clone().forwarder("shutdown-timeout-ms: 500"));
    let sent = points(0..30);
    forwarder.send(&sent);
    wait_until(cause, || {
        forwarder.wait_error(OUT).to_lowercase().contains(cause)
    });
    let status = forwarder.status(OUT);
    assert_eq!((status.queued_points, status.dead_points), (30, 0));
    assert_eq!(topic.read(), []);

    forwarder.configure(right);
    forwarder.restart();
    topic
        .check(&forwarder, &Checker::of(&sent))
        .assert_exactly_once();
    forwarder
}

#[test]
fn tls_delivers_only_with_a_client_certificate_that_kafka_trusts() {
    let topic = Topic::new();
    let folder = tempfile::tempdir().unwrap();
    let (trusted, stranger) = (
        topic.kafka.certificates(),
        Certificates::create(folder.path()),
    );
    let wrong = over_tls(&topic, &trusted, &stranger);
    assert_nothing_is_lost(&topic, &wrong, "ssl", &over_tls(&topic, &trusted, &trusted));
}

#[test]
fn named_authorities_replace_the_systems() {
    let (topic, folder) = (Topic::new(), tempfile::tempdir().unwrap());
    let (brokers, stranger) = (
        topic.kafka.certificates(),
        Certificates::create(folder.path()),
    );
    let config = over_tls(&topic, &stranger, &brokers).env("SSL_CERT_FILE", &brokers.ca);
    let checked = Forwarder::prepare(&config).execute(&["check", "--connect"]);
    assert!(
        checked.code == Some(1) && checked.stdout.contains("certificate verify failed"),
        "{checked:?}"
    );
}

#[test]
fn tls_delivers_only_to_a_broker_that_the_forwarder_trusts() {
    let topic = Topic::new();
    let folder = tempfile::tempdir().unwrap();
    let (trusted, stranger) = (
        topic.kafka.certificates(),
        Certificates::create(folder.path()),
    );
    let wrong = over_tls(&topic, &stranger, &trusted);
    assert_nothing_is_lost(
        &topic,
        &wrong,
        "verify",
        &over_tls(&topic, &trusted, &trusted),
    );
}

#[test]
fn a_wrong_scram_password_loses_nothing_and_no_password_reaches_the_log() {
    let topic = Topic::new();
    let wrong = topic
        .config()
        .publisher(OUT, "producer:\n  sasl.password: tr0ub4dor");
    let log = assert_nothing_is_lost(&topic, &wrong, "authentication", &topic.config()).log();
    assert!(!log.contains("tr0ub4dor") && !log.contains(Kafka::PASSWORD));
}

/// Loading the system's authorities keeps each client's thread inside OpenSSL for a while.
#[test]
fn a_stop_while_tls_is_being_set_up_is_clean() {
    let topic = Topic::new();
    let publisher = format!(
        "topic: {}\nproducer:\n  bootstrap.servers: {}\n  security.protocol: SSL",
        topic.name,
        topic.kafka.tls_address()
    );
    let config = (0..4).fold(Config::new(), |config, number| {
        config.publisher(&format!("tls-{number}"), &publisher)
    });
    let mut forwarder = Forwarder::prepare(&config.forwarder("shutdown-timeout-ms: 1"));
    for _ in 0..20 {
        forwarder.start();
        forwarder.stop();
    }
}
