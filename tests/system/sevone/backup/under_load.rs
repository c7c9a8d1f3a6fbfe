//! A backup while points come and go, which is then drained elsewhere.

use std::collections::BTreeSet;
use std::time::Duration;

use sdp_harness::{
    Broker, Checker, Config, Forwarder, Kafka, Load, Message, bulky_point, points, points_in,
    wait_until,
};

use super::scene::{COPY, DRAIN_COPY, StalledBackup, expect, held_files, on_copy, text};
use crate::topic::{NEVER, OUT, Topic};

fn points_of(messages: &[Message]) -> BTreeSet<String> {
    messages.iter().flat_map(points_in).collect()
}

/// Drains the copy on another host, whose configuration knows nothing of that folder.
#[track_caller]
fn drain_elsewhere(original: &Forwarder, config: &Config) {
    let (elsewhere, copy) = (Forwarder::prepare(config), original.folder().join(COPY));
    expect(
        elsewhere.admin(&["verify", "--queue-dir", text(&copy)]),
        0,
        &[],
    );
    let drain = elsewhere.execute(&["run", "--drain", "--queue-dir", text(&copy)]);
    let log = expect(drain, 0, &["delivered"]).stderr;
    assert!(!log.contains("damage"), "{log}");
}

/// `idle` gets no points. It is there to be paused, for [`StalledBackup`].
fn with_small_files(config: Config) -> Config {
    let config = config.batching(20, 20).sdp("batch-lanes: 3");
    (config.queue("max-bytes: 16MiB").publish_to_file("idle")).publisher("idle", "isLive: false")
}

#[test]
fn a_backup_has_every_point_queued_at_the_call_though_delivery_deletes_them_before_it_ends() {
    let (topic, other) = (Topic::on(Kafka::shared(), 3), Topic::on(Kafka::shared(), 3));
    let config = with_small_files(topic.config());
    let slow = config
        .clone()
        .publisher(OUT, "max-bytes-per-second: 1000000");
    let mut forwarder = Forwarder::run(&slow);
    expect(forwarder.admin(&["pause", "idle"]), 0, &[]);
    forwarder.admin(&["pause", OUT]);
    let load = Load::start(forwarder.http(), 2, 5, Duration::from_millis(20));
    let backlog = Vec::from_iter((0..2000).map(|serial| bulky_point(serial, 4000)));
    backlog.chunks(100).for_each(|chunk| forwarder.send(chunk));

    let files = forwarder.log_files(OUT);
    forwarder.admin(&["resume", OUT]);
    let backup = StalledBackup::start(&forwarder, COPY);
    wait_until("a file to be delivered during the backup", || {
        !held_files(&forwarder).is_empty()
    });
    forwarder.admin(&["pause", OUT]);
    let delivered_by_now = points_of(&topic.read());
    let mut queued_at_the_call = backlog.clone();
    queued_at_the_call.retain(|point| !delivered_by_now.contains(point));
    assert!(!queued_at_the_call.is_empty());
    expect(
        forwarder.admin(&["backup", "second"]),
        1,
        &["already running"],
    );
    forwarder.admin(&["resume", OUT]);
    forwarder.configure(&config);
    expect(forwarder.admin(&["reload"]), 0, &[]);
    wait_until("the backlog's files to go", || {
        files.iter().all(|it| !it.exists())
    });
    load.wait_for_more(20);
    expect(backup.finish(), 0, &["idle is paused"]);
    assert!(held_files(&forwarder).is_empty());

    drain_elsewhere(&forwarder, &with_small_files(other.config()));
    let (mut sent, from_the_copy) = (load.finish(), other.read());
    let in_the_copy = points_of(&from_the_copy);
    assert!(queued_at_the_call.iter().all(|it| in_the_copy.contains(it)));
    // No id names two points, and no point has two ids, in the two topics together.
    sent.acknowledged(&backlog);
    topic.check(&forwarder, &sent).assert_exactly_once();
    (sent.check(&[topic.read(), from_the_copy].concat())).assert_at_least_once();
}

#[test]
fn a_backup_in_an_outage_has_every_point_that_was_acknowledged_and_none_that_was_delivered() {
    let (mut topic, other) = (Topic::new(), Topic::new());
    let open_batches = |topic: &Topic| topic.config().batching(70, NEVER).sdp("batch-lanes: 4");
    let forwarder = Forwarder::run(&open_batches(&topic).queue("retain-ms: 3600000"));
    forwarder.send(&points(0..500));
    expect(forwarder.admin(&["drain"]), 0, &[]);
    topic.kafka.stop();
    let load = Load::start(forwarder.http(), 3, 20, Duration::from_millis(2));
    forwarder.send(&points(500..1000));
    load.wait_for_more(1000);
    let at_least = load.acknowledged() as usize + 500;
    let said = expect(forwarder.admin(&["backup", COPY]), 0, &[]).stdout;
    load.wait_for_more(100);
    let mut sent = load.finish();

    drain_elsewhere(&forwarder, &open_batches(&other));
    let arrived = points_of(&other.read());
    assert!(arrived.len() >= at_least, "{} of {at_least}", arrived.len());
    assert!(points(500..1000).iter().all(|it| arrived.contains(it)));
    assert!(points(0..500).iter().all(|it| !arrived.contains(it)));
    let told: usize = said.split(' ').nth(2).unwrap().parse().unwrap();
    assert!((at_least..=arrived.len()).contains(&told), "{said}");
    sent.acknowledged(&points(500..1000));
    let report = sent.check(&other.read());
    assert_eq!((report.violations(), report.duplicates), (report.lost, 0));
}

#[test]
fn a_copy_that_is_drained_beside_the_service_does_not_fence_its_transactions() {
    let topic = Topic::new();
    let config = topic.config().batching(10, 20);
    let forwarder = Forwarder::run(&config.publisher(OUT, "delivery: exactly-once"));
    forwarder.send(&points(0..100));
    forwarder.wait_drained(OUT);
    forwarder.admin(&["pause", OUT]);
    forwarder.send(&points(100..200));
    expect(forwarder.admin(&["backup", COPY]), 0, &[]);
    forwarder.admin(&["resume", OUT]);
    forwarder.send(&points(200..300));
    forwarder.wait_drained(OUT);

    expect(on_copy(&forwarder, &["resume", OUT]), 0, &[]);
    expect(forwarder.execute(&DRAIN_COPY), 0, &["delivered 100 points"]);
    forwarder.send(&points(300..400));
    let report = topic.check(&forwarder, &Checker::of(&points(0..400)));
    report.assert_at_least_once();
    assert_eq!(report.duplicates, 100);
    assert_eq!(forwarder.status(OUT).last_error, None);
    let id_in = |dir: std::path::PathBuf| std::fs::read(dir.join("queues/out/transactional-id"));
    let ids = [forwarder.queue_dir(), forwarder.folder().join(COPY)].map(id_in);
    assert_ne!(ids[0].as_ref().unwrap(), ids[1].as_ref().unwrap());
}

#[cfg(feature = "parquet")]
#[test]
fn a_lake_that_gets_the_copy_and_the_original_has_each_point_once() {
    for format in ["none", "delta"] {
        let lake = format!(
            "type: parquet\ntopic: sdp\npath: lake\nflush-max-wait-ms: {NEVER}\ntable-format: {format}"
        );
        let forwarder = Forwarder::run(&Config::new().publisher(OUT, &lake));
        let holds = |count| {
            std::fs::write(forwarder.folder().join("sent"), points(0..count).join("\n")).unwrap();
            expect(forwarder.admin(&["parity", "sent", "lake/sdp"]), 0, &[]);
        };
        forwarder.send(&points(0..50));
        // A plain lake is not searched for a stream that this process has been writing to it.
        if format == "delta" {
            expect(forwarder.admin(&["drain"]), 0, &[]);
        }
        forwarder.send(&points(50..100));
        expect(forwarder.admin(&["backup", COPY]), 0, &[]);
        expect(forwarder.execute(&DRAIN_COPY), 0, &[]);
        holds(100);
        forwarder.send(&points(100..200));
        expect(forwarder.admin(&["drain"]), 0, &[]);
        holds(200);
    }
}
