//! What is Pulsar's alone. The scenarios that every broker must pass are in `every_broker`.

mod access;
mod certificates;
mod cluster;
mod compaction;
mod faults;
mod hosts;
mod issuer;
mod messages;
mod migration;
mod played;
mod pushback;
mod schemas;
mod subscriptions;
mod topics;

use std::net::SocketAddr;

use sdp_harness::{Broker, Checker, Config, Forwarder, Pulsar, points, wait_for};

const OUT: &str = "out";

fn config(pulsar: &Pulsar, topic: &str) -> Config {
    Config::new()
        .batching(20, 50)
        .publish_to(OUT, pulsar, topic)
}

fn anonymous(pulsar: &Pulsar, topic: &str) -> Config {
    Config::new()
        .batching(20, 50)
        .publisher(OUT, &pulsar.anonymous_yaml(topic))
}

/// Points `config` at the broker's TLS port, and trusts its authority.
fn with_tls(config: Config, pulsar: &Pulsar) -> Config {
    let (address, trusted) = (pulsar.tls_address(), pulsar.certificates().ca);
    let client = format!(
        "client:\n  serviceUrl: pulsar+ssl://{address}\n  tlsTrustCertsFilePath: {}",
        trusted.display()
    );
    config.publisher(OUT, &client)
}

fn with_hosts(config: Config, hosts: &[SocketAddr]) -> Config {
    let hosts = Vec::from_iter(hosts.iter().map(SocketAddr::to_string));
    let url = format!("client:\n  serviceUrl: pulsar://{}", hosts.join(","));
    config.publisher(OUT, &url)
}

#[track_caller]
fn assert_delivers(config: &Config, pulsar: &Pulsar, topic: &str) {
    let forwarder = Forwarder::run(config);
    let sent = points(0..100);
    forwarder.send(&sent);
    forwarder.wait_drained(OUT);
    Checker::of(&sent)
        .check(&pulsar.read(topic))
        .assert_exactly_once();
}

#[track_caller]
fn wait_error_with(forwarder: &Forwarder, text: &str) -> String {
    wait_for(&format!("an error with {text:?}"), || {
        forwarder
            .status(OUT)
            .last_error
            .filter(|error| error.contains(text))
    })
}

/// The points wait, and the operator is told why. Returns the log.
#[track_caller]
fn assert_held(config: &Config, cause: &str) -> String {
    let forwarder = Forwarder::run(config);
    forwarder.send(&points(0..20));
    wait_error_with(&forwarder, cause);
    forwarder.wait_log(cause);
    let status = forwarder.status(OUT);
    assert_eq!((status.queued_points, status.dead_points), (20, 0));
    forwarder.log()
}
