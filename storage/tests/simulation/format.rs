//! Queues that other versions wrote.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use sdp_storage::{Error, Log, OsDisk};

use crate::disk::SimulatedDisk;
use crate::folder::{DIR, fill, read};

/// Never write this folder anew: it stands for the queues that users have on their disks.
const VERSION_1: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/format-1");
const IDS: [(&str, bool); 4] = [
    ("422cf9a727672935-0:0:3", false),
    ("422cf9a727672935-63:0:3", false),
    ("422cf9a727672935-0:3:1", false),
    ("c661a1d674e3d71d-0:0:3", true),
];

fn value(number: u8) -> String {
    format!(r#"{{"deviceId":{number},"indicatorName":"ifHCInOctets","value":0.5}}"#)
}

#[test]
fn a_queue_in_format_1_opens_whole() {
    let dir = Path::new(VERSION_1);
    let log = Log::open(Arc::new(OsDisk), dir, None).unwrap();
    assert!(log.is_paused());
    assert_eq!(log.usage().queued_points, 10);
    let found = read(&log);
    assert_eq!(found.damage, []);
    let ids: Vec<_> = (found.batches.iter())
        .map(|it| {
            (
                format!("{}:{}:{}", it.stream, it.first, it.records.len()),
                it.singles,
            )
        })
        .collect();
    assert_eq!(ids, IDS.map(|(id, singles)| (id.to_owned(), singles)));
    let order = [0, 2, 4, 1, 3, 5, 6, 7, 8, 9];
    assert_eq!(found.values, order.map(|number| value(number).into_bytes()));
    let records = found.batches.iter().flat_map(|batch| batch.records.iter());
    assert!(
        records
            .map(|record| record.meta)
            .eq(order.iter().map(std::slice::from_ref))
    );
    assert_eq!(found.batches[0].arrived_ms, 1_700_000_000_000);

    // Saved after the first batch was acked, while the other lane's was still open.
    let cursor = fs::read(dir.join("cursor")).unwrap();
    let resumed = Log::open(Arc::new(OsDisk), dir, Some(&cursor)).unwrap();
    assert_eq!(read(&resumed).batches, found.batches[1..]);
    assert_eq!(resumed.usage().queued_points, 7);
}

#[test]
fn a_newer_format_is_refused_and_left_untouched() {
    let disk = SimulatedDisk::new(0);
    fill(&disk);
    disk.put(Path::new("/queue/any-name.v2.log"), b"not for this version");
    let before = disk.contents();
    let Err(error) = Log::open(Arc::new(disk.clone()), Path::new(DIR), None) else {
        panic!("it was opened");
    };
    assert!(
        matches!(error, Error::NewerFormat { found: 2, .. }),
        "{error}"
    );
    assert_eq!(disk.contents(), before);
}
