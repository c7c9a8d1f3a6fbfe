//! Queues that other versions wrote.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use sdp_storage::{Error, Log, OsDisk};

use crate::disk::SimulatedDisk;
use crate::folder::{DIR, fill, read};

/// Never write this folder anew: it stands for the queues that users have on their disks.
const VERSION_1: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/format-1");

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

const IDS: [(&str, bool); 4] = [("", false); 4];

#[test]
#[ignore]
fn make_fixture() {
    use sdp_storage::*;
    let log = Log::open(Arc::new(OsDisk), Path::new(VERSION_1), None).unwrap();
    let mut writer = Writer::new(log.clone(), 250).unwrap();
    let limits = BatchLimits {
        records: 3,
        bytes: 1000,
        wait: std::time::Duration::from_secs(9),
    };
    let arrival = Arrival {
        at: std::time::Instant::now(),
        unix_ms: 1_700_000_000_000,
    };
    for n in 0..10u8 {
        if n == 7 {
            writer = Writer::new(log.clone(), 250).unwrap();
        }
        let placement = if n < 7 {
            Placement::Lane(n % 2 * 63, limits)
        } else {
            Placement::Single
        };
        writer
            .append(
                Record {
                    meta: &[n],
                    value: value(n).as_bytes(),
                },
                placement,
                arrival,
            )
            .unwrap();
        if [0, 4, 6, 9].contains(&n) {
            writer.commit().unwrap();
        }
        if n == 4 {
            let mut reader = Reader::new(log.clone(), log.cursor());
            reader.read().unwrap().unwrap();
            fs::write(log.dir().join("cursor"), log.encode(&reader.cursor())).unwrap();
        }
    }
    log.set_paused(true).unwrap();
}
