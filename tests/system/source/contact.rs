//! A source whose connections no longer lead to its cluster.

use std::time::{Duration, Instant};

use sdp_harness::GatewayNode::{First, Mute, Second};
use sdp_harness::{
    Broker, Certificates, Config, Dialect, Forwarder, Gateway, Kafka, Mode, Proxy, free_port,
    points,
};

use super::{source, source_behind_proxy, wait_written};

/// librdkafka alone gives up a silent connection only after this.
const SOCKET_TIMEOUT: Duration = Duration::from_secs(60);

#[test]
fn connections_that_fall_silent_are_replaced() {
    let mut kafka = Kafka::shared();
    let (topic, sent) = (kafka.create_topic(1), points(0..20));
    kafka.produce(&topic, 1, &sent[..10]);
    let (source, mut proxy) = source_behind_proxy(&kafka, &topic, "");
    let config = Config::new().publish_to_file("out");
    let forwarder = Forwarder::run(&config.forwarder(&format!("sources: [{source}]")));
    wait_written(&forwarder, 10);

    proxy.set(Mode::BlackHole);
    proxy.set(Mode::Forward);
    let began = Instant::now();
    kafka.produce(&topic, 1, &sent[10..]);
    assert_eq!(wait_written(&forwarder, 20), sent);
    assert!(
        forwarder
            .log()
            .contains("answer a new connection but not the existing ones")
    );
    assert!(began.elapsed() < SOCKET_TIMEOUT, "{:?}", began.elapsed());
}

/// Only the gateway's name is used, since its nodes cannot lead to two clusters.
struct Unspoken;

impl Dialect for Unspoken {
    fn spoil(&self, _: &mut Vec<u8>) {}
}

#[test]
fn a_silent_address_is_passed_and_a_name_is_followed_to_another_cluster() {
    let (mut old, new) = (Kafka::shared(), Kafka::creating_topics());
    let (topic, sent, port) = (old.create_topic(1), points(0..20), free_port());
    new.create_named_topic(&topic, 1);
    old.produce(&topic, 1, &sent[..10]);
    new.produce(&topic, 1, &sent[10..]);
    let [_old, _new, mut mute] = [(First, &old), (Second, &new), (Mute, &old)]
        .map(|(node, kafka)| Proxy::at((node.ip(), port).into(), kafka.address()));
    mute.set(Mode::BlackHole);
    let gateway = Gateway::to(old.address(), Unspoken);
    gateway.point_name_at(&[Mute, First]);
    let name = format!("{}:{port}", Certificates::GATEWAY_NAME);
    let source = source(&old, &topic, "").replace(&old.address().to_string(), &name);
    let config = gateway.make_known(Config::new().publish_to_file("out"));
    let forwarder = Forwarder::run(&config.forwarder(&format!("sources: [{source}]")));
    assert_eq!(wait_written(&forwarder, 10), sent[..10]);
    assert_ne!(mute.connections(), 0);

    gateway.point_name_at(&[Second]);
    assert_eq!(wait_written(&forwarder, 20), sent);
}
