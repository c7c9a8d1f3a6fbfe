//! Queue folders that released versions wrote, kept in `tests/stored`.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use sdp_harness::{Checker, Forwarder, copy_files, points};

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
