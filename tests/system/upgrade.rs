//! Queue folders that released versions wrote, kept in `tests/stored`.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use sdp_harness::{Checker, Config, Forwarder, copy_files, point, points, wait_until};

use crate::topic::{OUT, Topic};

const FORMAT_1: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stored/format-1");

/// Commit 30756e9 took points 0 to 149 as JSON, in three lanes and batches of ten, and two records
/// that are not JSON. It was paused after point 94, with a batch open in each lane, and by then had
/// written `delivered.ndjson`. It took 150 to 159 as Avro after a restart, and was then killed.
#[test]
fn a_folder_of_format_1_opens_with_its_dead_letters_lanes_pause_and_cursor() {
    let delivered = fs::read_to_string(Path::new(FORMAT_1).join("delivered.ndjson")).unwrap();
    let mut queued = points(0..160);
    queued.retain(|point| !delivered.contains(point));
    assert_eq!(queued.len(), 160 - 10 * delivered.lines().count());

    let topic = Topic::new();
    let config = topic.config().batching(10, 3_600_000).sdp("batch-lanes: 3");
    let mut forwarder = Forwarder::prepare(&config);
    copy_files(&Path::new(FORMAT_1).join("queue"), &forwarder.queue_dir());
    let verified = forwarder.admin(&["verify"]);
    assert_eq!(verified.code, Some(0), "{verified:?}");

    forwarder.start();
    let status = forwarder.status(OUT);
    assert_eq!((status.state.as_str(), status.dead_points), ("paused", 2));
    assert_eq!(status.queued_points, queued.len() as u64);
    assert_eq!(status.delivered_points, 160 - queued.len() as u64);
    let letters = forwarder.admin(&["dead", "show", OUT]).stdout;
    assert!(letters.contains("first letter") && letters.contains("second letter"));

    assert_eq!(forwarder.admin(&["resume", OUT]).code, Some(0));
    topic
        .check(&forwarder, &Checker::of(&queued))
        .assert_exactly_once();
    let arrived = topic.read();
    let lanes = arrived
        .iter()
        .map(|it| it.batch_id().unwrap().split(['-', ':']).nth(1).unwrap());
    assert_eq!(lanes.collect::<BTreeSet<_>>(), ["0", "1", "2"].into());
}

/// Each of these folders has taken points 0 to 899 on the topic `old`, and has retained them in
/// three files. It was stopped during a replay of them all, and `replayed` says how far that had come.
fn finish_the_replay_in(stored: &str) {
    let stored = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/stored")
        .join(stored);
    let replayed = fs::read_to_string(stored.join("replayed")).unwrap();
    let rest = points(replayed.trim().parse().unwrap()..900);
    let config = Config::new()
        .publish_to_file(OUT)
        .publisher(OUT, "topic: new");
    let mut forwarder = Forwarder::prepare(&config.queue("retain-ms: 3600000"));
    copy_files(&stored.join("queue"), &forwarder.queue_dir());
    let verified = forwarder.admin(&["verify"]);
    assert_eq!(verified.code, Some(0), "{verified:?}");

    forwarder.start();
    forwarder.wait_log("replayed 900 points");
    assert_eq!(forwarder.written(OUT), rest);
    assert_eq!(forwarder.status(OUT).delivered_points, 900);
    assert_eq!(forwarder.admin(&["health"]).code, Some(0));
    assert_eq!(forwarder.http().post("?topic=old", point(900)).status, 200);
    wait_until("that point", || forwarder.written(OUT).len() > rest.len());
    assert_eq!(forwarder.admin(&["verify"]).code, Some(0));
}

/// Version 0.1.0 wrote it, with no headers on its small files.
#[test]
fn a_folder_of_version_0_1_goes_on_with_its_replay_and_its_topics() {
    finish_the_replay_in("small-files-0");
}

/// Version 0.2.0 wrote it. Its publisher was renamed from `first`, so it has a roster and a name.
#[test]
fn a_folder_with_small_files_of_version_1_goes_on_with_its_replay_its_name_and_its_topics() {
    finish_the_replay_in("small-files-1");
}
