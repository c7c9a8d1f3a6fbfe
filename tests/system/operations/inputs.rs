//! The input side of `admin status`, `admin health` and the metrics.

use std::net::TcpStream;

use sdp_harness::{Certificates, Config, Forwarder, point, points, wait_until};
use serde_json::Value;

use super::{expect, expect_health, report};
use crate::listener::clients::Client::Sarama;
use crate::listener::raw::{ACKED, Connection, build::NO_PRODUCER};

fn input(forwarder: &Forwarder, name: &str) -> Value {
    let report = report(forwarder);
    let mut inputs = report["inputs"].as_array().unwrap().iter();
    inputs.find(|it| it["name"] == name).unwrap().clone()
}

#[test]
fn status_and_the_metrics_show_who_is_connected_and_how_long_a_sender_has_been_silent() {
    let forwarder = Forwarder::run(&Config::new().publish_to_file("out"));
    expect(
        forwarder.admin(&["status"]),
        0,
        &["input kafka No sender is connected"],
    );
    assert!(input(&forwarder, "kafka")["last_point_age_ms"].is_null());

    let mut connection = Connection::to(&forwarder);
    assert_eq!(connection.produce(NO_PRODUCER, &points(0..7)), ACKED);
    forwarder.send(&points(7..9));
    let [kafka, http] = ["kafka", "http"].map(|it| input(&forwarder, it));
    assert_eq!([&kafka, &http].map(|it| &it["accepted_points"]), [7, 2]);
    assert!(kafka["refused_requests"] == 0 && kafka["last_error"].is_null());
    let shown = ["input kafka 127.0.0.1: 1 connection", "7 points in total"];
    expect(forwarder.admin(&["status"]), 0, &shown);
    assert_eq!(forwarder.metric(&["connections{", "kafka"]), 1.0);

    drop(connection);
    wait_until("the sender to be gone and silent", || {
        let kafka = input(&forwarder, "kafka");
        kafka["connections"] == 0 && kafka["last_point_age_ms"].as_u64() > Some(1000)
    });
    let age = ["last_point_age_seconds", "kafka", "sender=\"127.0.0.1\""];
    assert!(forwarder.metric(&age) > 1.0);
    expect_health(&forwarder, 0, &[]);
}

#[test]
fn health_names_the_sender_that_is_refused_and_why() {
    let login = "sasl:\n  username: sdp\n  password: right";
    let config = Config::new().publish_to_file("out").kafka_listener(login);
    let forwarder = Forwarder::run(&config);
    let (address, sent) = (forwarder.kafka_address(), points(0..1));
    Sarama.fail(address, "out", &sent, "-login sdp:wrong");
    expect_health(
        &forwarder,
        1,
        &["kafka input refused 127.0.0.1", "password"],
    );
    // It gets no further than asking for the topic's metadata.
    Sarama.fail(address, "typo", &sent, "-login sdp:right");
    expect_health(&forwarder, 1, &["\"typo\"", "send to one of these: out"]);
    expect(forwarder.admin(&["status"]), 0, &["127.0.0.1 was refused"]);
    assert!(input(&forwarder, "kafka")["refused_requests"].as_u64() >= Some(2));

    assert_eq!(forwarder.http().post("?topic=nope", point(0)).status, 404);
    let http = input(&forwarder, "http");
    assert_eq!(http["refused_requests"], 1);
    assert!(http["last_error"].to_string().contains("nope"), "{http}");
}

#[test]
fn a_probe_of_a_tls_port_is_no_refusal_and_a_sender_without_tls_is() {
    let folder = tempfile::tempdir().unwrap();
    let tls = super::tls_of(&Certificates::create(folder.path()));
    let forwarder = Forwarder::run(&Config::new().publish_to_file("out").kafka_listener(&tls));
    let probe = TcpStream::connect(forwarder.kafka_address()).unwrap();
    let wait_connections = |count: u64| {
        wait_until("the probe", || {
            input(&forwarder, "kafka")["connections"] == count
        });
    };
    wait_connections(1);
    drop(probe);
    wait_connections(0);
    expect_health(&forwarder, 0, &[]);
    Sarama.fail(forwarder.kafka_address(), "out", &points(0..1), "");
    expect_health(&forwarder, 1, &["accepts only TLS"]);
}
