//! Where batches end, and what the log counts.

use std::time::{Duration, Instant};

use sdp_storage::{
    Arrival, BatchLimits, Error, MAX_RECORD_BYTES, Placement, Reader, Record, Seals, Usage, Writer,
};

use crate::disk::SimulatedDisk;
use crate::folder::{commit, fill, log_files, open, read, stage};

const LIMITS: BatchLimits = BatchLimits {
    records: 3,
    bytes: 20,
    wait: Duration::from_secs(3600),
};

#[test]
fn a_batch_is_sealed_by_count_bytes_or_age_and_sealing_writes_nothing() {
    let disk = SimulatedDisk::new(0);
    let log = open(&disk);
    let mut writer = Writer::new(log.clone(), u64::MAX).unwrap();
    let sizes = || {
        read(&log)
            .batches
            .iter()
            .map(|batch| batch.records.len())
            .collect::<Vec<_>>()
    };
    for value in ["a", "b", "c", "eight...", "eight...", "too much"] {
        stage(&mut writer, Placement::Lane(0, LIMITS), value.as_bytes());
    }
    writer.commit().unwrap();
    let (written, due) = (disk.contents(), writer.next_deadline().unwrap());
    for (now, expected) in [
        (due - Duration::from_millis(1), &[3, 2][..]),
        (due, &[3, 2, 1]),
    ] {
        writer.seal_expired(now);
        writer.commit().unwrap();
        assert_eq!(sizes(), expected);
    }
    assert_eq!(
        writer.take_seals(),
        Seals {
            count: 1,
            bytes: 1,
            age: 1,
            forced: 0
        }
    );
    assert_eq!(disk.contents(), written);
}

#[test]
fn the_largest_record_is_read_back_and_a_larger_one_is_refused() {
    let disk = SimulatedDisk::new(0);
    let mut writer = Writer::new(open(&disk), u64::MAX).unwrap();
    let values = [vec![7; MAX_RECORD_BYTES]];
    let record = Record {
        meta: b"+",
        value: &values[0],
    };
    let refused = writer.append(
        record,
        Placement::Single,
        Arrival {
            at: Instant::now(),
            unix_ms: 0,
        },
    );
    assert!(matches!(refused, Err(Error::RecordTooLarge(_))));
    commit(&mut writer, &values).unwrap();
    assert!(read(&open(&disk)).values == values);
}

#[test]
fn usage_follows_releases_and_drops() {
    let disk = SimulatedDisk::new(0);
    fill(&disk);
    let log = open(&disk);
    let usage = |queued_points| {
        let bytes = disk.contents().values().map(|file| file.len() as u64).sum();
        Usage {
            queued_points,
            queued_bytes: bytes,
            disk_bytes: bytes,
        }
    };
    assert_eq!(log.usage(), usage(36));

    let mut reader = Reader::new(log.clone(), log.cursor());
    reader.read().unwrap();
    assert!(log.frees_a_file(&reader.cursor()) && !log.frees_a_file(&log.cursor()));
    log.release(reader.cursor()).unwrap();
    assert_eq!(log.usage(), usage(24));

    assert_eq!(log.discard_before(log.end_of_oldest_file().unwrap()), 12);
    log.delete_released().unwrap();
    assert_eq!((log.usage(), log_files(&disk).len()), (usage(12), 1));
}

#[test]
fn opening_a_long_backlog_reads_only_its_newest_file() {
    let disk = SimulatedDisk::new(0);
    let mut writer = Writer::new(open(&disk), 1).unwrap();
    (0..200).for_each(|_| commit(&mut writer, &[b"point".into()]).unwrap());
    disk.state().steps = 0;
    assert_eq!(open(&disk).usage().queued_points, 200);
    assert!(disk.state().steps < 20);
}
