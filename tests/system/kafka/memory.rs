//! librdkafka's copies of what is in flight count against `max-memory`.

use sdp_harness::{Config, Forwarder, Kafka, Link, bulky_point};

use crate::topic::{OUT, Topic};

/// What `max-memory: 96MiB` leaves for one publisher.
const SHARE_MIB: u64 = 46;

/// A long link makes the window grow until memory bounds it.
fn drain_within_the_share(partitions: u32, config: impl Fn(Config) -> Config, sent: &[String]) {
    let mut topic = Topic::on(Kafka::shared(), partitions);
    let config = (config(topic.config()).forwarder("max-memory: 96MiB"))
        .publisher(OUT, "send-timeout-ms: 60000");
    let mut forwarder = Forwarder::run(&config);
    forwarder.admin(&["pause", OUT]);
    (sent.chunks(sent.len() / 10)).for_each(|part| forwarder.send(part));
    // The input's buffers are not to count.
    forwarder.restart();
    let idle_bytes = forwarder.peak_memory_bytes();

    topic.kafka.proxy().set_link(Link::long(200));
    forwarder.admin(&["resume", OUT]);
    forwarder.wait_drained(OUT);
    assert_eq!(forwarder.status(OUT).delivered_points, sent.len() as u64);
    let used_mib = (forwarder.peak_memory_bytes() - idle_bytes) >> 20;
    println!("{used_mib} MiB above {} idle", idle_bytes >> 20);
    assert!(used_mib <= SHARE_MIB, "{used_mib} MiB");
}

#[test]
fn tiny_single_points_to_many_partitions_stay_within_the_publishers_share() {
    let tiny = |id| format!(r#"{{"deviceId":{id}}}"#);
    let sent: Vec<_> = (0..250_000).map(tiny).collect();
    drain_within_the_share(8, |config| config, &sent);
}

#[test]
fn batches_that_do_not_compress_stay_within_the_publishers_share() {
    let sent: Vec<_> = (0..6000).map(|it| bulky_point(it, 10_000)).collect();
    drain_within_the_share(1, |config| config.batching(5, 100), &sent);
}
