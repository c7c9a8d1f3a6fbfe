//! What must hold on S3 and on Azure alike.

use std::net::SocketAddr;
use std::path::Path;

use sdp_harness::{Broker, Config, Forwarder, Kafka, Link, Proxy, bulky_point, wait_until};
use serde_json::Value;

use super::delta::{COUNT, delta_rs};
use super::{QUICK, dated, replay_all, wait_read};
use crate::source::source;

/// The settings of a lake that is reached at this address.
pub type Reach<'a> = &'a dyn Fn(SocketAddr) -> Config;

/// `url` and `options` lead delta-rs to the topic `table`.
pub fn two_forwarders_share_a_table(
    reach: Reach<'_>,
    server: SocketAddr,
    url: &str,
    options: &Value,
) {
    let config = || {
        reach(server).publisher(
            "lake",
            &format!("topic: table\ntable-format: delta\n{QUICK}"),
        )
    };
    let pair = [(); 2].map(|()| Forwarder::run(&config().queue("retain-ms: 3600000")));
    for first in (0..240).step_by(40) {
        pair[0].send(&dated(first..first + 20));
        pair[1].send(&dated(first + 20..first + 40));
        pair.iter().for_each(|it| it.wait_drained("lake"));
    }
    replay_all(&pair[0]);
    let found = delta_rs(Path::new("."), &["query", url, COUNT, &options.to_string()]);
    assert_eq!(found, "240 240");
    let log = pair[0].log() + &pair[1].log();
    assert!(
        !log.contains("cannot create a checkpoint") && !log.contains("overwrites an existing file"),
        "{log}"
    );
}

/// A file that is uploaded in parts must not replace the one that has taken its place meanwhile.
pub fn a_slow_upload_in_parts_that_is_overtaken_adds_no_row(reach: Reach<'_>, server: SocketAddr) {
    const POINTS: u64 = 160;
    let (mut kafka, proxy) = (Kafka::shared(), Proxy::to(server));
    let topic = kafka.create_topic(1);
    let on_one_day = |serial| bulky_point(serial, 100_000);
    kafka.produce(&topic, 1, &Vec::from_iter((0..POINTS).map(on_one_day)));
    let config = |address, group: &str| {
        let source =
            source(&kafka, &topic, "").replace("group.id: ", &format!("group.id: {group}"));
        let lake = format!("topic: parts\nflush-size: {POINTS}\nflush-max-wait-ms: 600000");
        (reach(address).publisher("lake", &lake))
            .forwarder(&format!("max-memory: 64MiB\nsources: [{source}]"))
    };
    proxy.set_link(Link::narrow(400_000));
    let slow = Forwarder::run(&config(proxy.address(), "slow"));
    wait_until("the upload", || proxy.bytes_from_clients() > 100_000);
    let quick = Forwarder::run(&config(server, "quick"));
    wait_read(&quick, POINTS);
    proxy.set_link(Link::long(0));
    wait_read(&slow, POINTS);
    let repeated = [&quick, &slow].map(|it| it.metric(&["repeated_points_total"]) as u64);
    assert_eq!(repeated, [0, POINTS], "{}", slow.log());
    assert!(
        proxy.bytes_from_clients() > 10_000_000 && !slow.log().contains("cannot write"),
        "{}",
        slow.log()
    );
}
