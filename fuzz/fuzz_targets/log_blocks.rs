//! A queue folder of arbitrary log files must open, drain and take a new point.
//!
//! The fuzzer cannot guess a checksum, so most blocks get sound ones around fields of its choosing.

#![no_main]

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use libfuzzer_sys::arbitrary::{Result, Unstructured};
use sdp_storage::{Arrival, Item, Log, Placement, Reader, Record, Writer};

#[allow(dead_code)]
#[path = "../../storage/tests/simulation/disk/mod.rs"]
mod disk;

const NEW_POINT: Record = Record {
    meta: b"",
    value: b"written after the damage",
};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let disk = disk::SimulatedDisk::new(0);
    if fill(&disk, &mut Unstructured::new(data)).is_err() {
        return;
    }
    let log = Log::open(Arc::new(disk.clone()), Path::new("/q"), None).unwrap();
    let mut writer = Writer::new(log.clone(), 1).unwrap();
    writer
        .append(
            NEW_POINT,
            Placement::Single,
            Arrival {
                at: Instant::now(),
                unix_ms: 0,
            },
        )
        .unwrap();
    writer.commit().unwrap();

    // Opened again, so that the new file's name must hold up too.
    let log = Log::open(Arc::new(disk.clone()), Path::new("/q"), None).unwrap();
    log.oldest_arrival_ms().unwrap();
    let mut reader = Reader::new(log.clone(), log.cursor());
    let mut delivered = false;
    while let Some(item) = reader.read().unwrap() {
        match item {
            Item::Batch(batch) => delivered |= batch.records.iter().eq([NEW_POINT]),
            Item::Damage(damage) => drop(log.keep(&damage).unwrap()),
        }
        let cursor = reader.cursor();
        assert!(
            log.decode(&log.encode(&cursor))
                .is_none_or(|saved| saved == cursor)
        );
        log.release(cursor).unwrap();
    }
    log.release(reader.cursor()).unwrap();
    assert!(delivered);
    assert!(log.usage().is_drained());
    assert!(
        disk.contents()
            .keys()
            .all(|path| path.starts_with("/q/damaged"))
    );
});

fn fill(disk: &disk::SimulatedDisk, input: &mut Unstructured) -> Result<()> {
    for identity in 1..=input.int_in_range(1..=3_u64)? {
        let (file_number, records_before) = (number(input, identity)?, number(input, 0)?);
        let (mut file, mut records) = (Vec::new(), 0);
        for _ in 0..input.int_in_range(0..=5)? {
            let length = input.int_in_range(0..=200)?.min(input.len());
            let raw = input.bytes(length)?;
            match input.int_in_range(0..=7)? {
                0 => file.extend_from_slice(raw),
                1 => file.truncate(file.len().saturating_sub(length)),
                kind => {
                    let compressed = (kind == 2).then(|| zstd::bulk::compress(raw, 1).unwrap());
                    let stored = compressed.as_deref().unwrap_or(raw);
                    let count = number(input, 1)? as u32;
                    let start = file.len();
                    file.extend(b"SDPB");
                    file.extend((number(input, stored.len() as u64)? as u32).to_le_bytes());
                    file.extend((number(input, raw.len() as u64)? as u32).to_le_bytes());
                    file.extend(count.to_le_bytes());
                    for usual in [records, 0, 1, u64::MAX] {
                        file.extend(number(input, usual)?.to_le_bytes());
                    }
                    file.extend(crc32fast::hash(stored).to_le_bytes());
                    let covered = [&identity.to_le_bytes(), &file[start..]].concat();
                    file.extend(crc32fast::hash(&covered).to_le_bytes());
                    file.extend_from_slice(stored);
                    records += u64::from(count);
                }
            }
        }
        let name = format!("/q/{file_number:010}-{records_before:014}-{identity:016x}.v1.log");
        // A name that is not the queue's own is rightly left where it is.
        let clashes = disk
            .contents()
            .keys()
            .any(|path| path.to_string_lossy().starts_with(&name[..14]));
        if file_number < 10_u64.pow(10) && records_before < 10_u64.pow(14) && !clashes {
            disk.put(Path::new(&name), &file);
        }
    }
    Ok(())
}

/// The usual value, a small one or any.
fn number(input: &mut Unstructured, usual: u64) -> Result<u64> {
    match input.arbitrary::<u8>()? {
        0..128 => Ok(usual),
        255 => input.arbitrary(),
        small => Ok(u64::from(small - 128)),
    }
}
