//! `forwarder.max-memory` holds under settings and points that are each large.

use sdp_harness::{Broker, Checker, Config, Forwarder, Kafka, bulky_point};

/// Each case sends more than this, so a forwarder that held it all would fail.
const DEFAULT_MIB: u64 = 256;
const LEAST_MIB: u64 = 64;
const REQUEST_BYTES: usize = 4 << 20;

/// They hardly compress, and have 512 keys.
fn bulk(count: u64, bytes: usize) -> Vec<String> {
    let serial = |at| at / 16 % 32 * 100_000_000 + at;
    (0..count)
        .map(|at| bulky_point(serial(at), bytes))
        .collect()
}

fn within(config: Config, mebibytes: u64) -> Config {
    match mebibytes {
        DEFAULT_MIB => config,
        _ => config.forwarder(&format!("max-memory: {mebibytes}MiB")),
    }
}

/// Publishers `p0` and on, each with a new topic that takes large messages.
fn publishing(mut config: Config, kafka: &mut Kafka, count: usize) -> (Config, Vec<String>) {
    let topics: Vec<_> = (0..count).map(|_| kafka.create_topic(2)).collect();
    for (at, topic) in topics.iter().enumerate() {
        kafka.configure_topic(topic, "max.message.bytes", "10000000");
        let name = format!("p{at}");
        config = (config.publish_to(&name, kafka, topic))
            .publisher(&name, "producer:\n  message.max.bytes: 10000000");
    }
    (config, topics)
}

/// The first half goes straight through, and the second drains from a backlog.
fn assert_delivered_within(config: Config, publishers: usize, sent: &[String], mebibytes: u64) {
    let mut kafka = Kafka::shared();
    let (config, topics) = publishing(within(config, mebibytes), &mut kafka, publishers);
    let forwarder = Forwarder::run(&config);
    let tell_all = |command| {
        for at in 0..publishers {
            let finished = forwarder.admin(&[command, &format!("p{at}")]);
            assert_eq!(finished.code, Some(0), "{finished:?}");
        }
    };
    for (half, then) in sent.chunks(sent.len().div_ceil(2)).zip(["pause", "resume"]) {
        half.chunks(REQUEST_BYTES / sent[0].len())
            .for_each(|request| forwarder.send(request));
        tell_all(then);
    }
    tell_all("drain");
    let peak = forwarder.peak_memory_bytes() >> 20;
    println!(
        "{publishers} publishers, points of {} bytes: {peak} of {mebibytes} MiB",
        sent[0].len()
    );
    assert!(peak < mebibytes, "{peak} MiB");
    let checker = Checker::of(sent);
    for topic in topics {
        checker.check(&kafka.read(&topic)).assert_exactly_once();
    }
}

#[test]
fn sixty_four_lanes_of_8_mb_batches_stay_within_the_budget() {
    let sent = bulk(18_000, 16_000);
    for mebibytes in [DEFAULT_MIB, LEAST_MIB] {
        let config = (Config::new().batching(10_000, 3_600_000))
            .sdp("batch-lanes: 64\nbatch-max-bytes: 8000000");
        assert_delivered_within(config, 1, &sent, mebibytes);
    }
}

#[test]
fn large_points_with_batching_off_stay_within_the_budget() {
    let sent = bulk(320, 900_000);
    for mebibytes in [DEFAULT_MIB, LEAST_MIB] {
        assert_delivered_within(Config::new(), 1, &sent, mebibytes);
    }
}

#[test]
fn thirty_publishers_of_large_points_stay_within_the_default_and_only_four_fit_the_least() {
    let (config, sent) = (Config::new().batching(100, 1000), bulk(24, 900_000));
    assert_delivered_within(config.clone(), 30, &sent[..16], DEFAULT_MIB);
    assert_delivered_within(config.clone(), 4, &sent, LEAST_MIB);

    let many = (0..30).fold(config, |config, at| {
        config.publish_to_nobody(&format!("p{at}"))
    });
    let refused = Forwarder::prepare(&within(many, LEAST_MIB)).execute(&["check"]);
    assert_eq!(refused.code, Some(2), "{refused:?}");
    assert!(refused.stderr.contains("max-memory"), "{refused:?}");
}
