//! A mark holds for its own log, even a damaged one, and never for a clone's.

use sdp_storage::{Cursor, Writer};

use crate::disk::SimulatedDisk;
use crate::folder::{commit, log_files, open};

/// One file, of one block for each value.
fn disk_with(values: &[Vec<u8>]) -> SimulatedDisk {
    let disk = SimulatedDisk::new(0);
    // The same identity and run on each disk, as on a host that was cloned while it ran.
    let mut writer = Writer::with_random(open(&disk), u64::MAX, Box::new(|| Ok(7)));
    for value in values {
        commit(&mut writer, std::slice::from_ref(value)).unwrap();
    }
    disk
}

fn mark_of_all(disk: &SimulatedDisk) -> Vec<u8> {
    let log = open(disk);
    log.make_mark(&Cursor::at(log.end())).unwrap()
}

fn holds(mark: &[u8], disk: &SimulatedDisk) -> bool {
    open(disk).read_mark(mark).unwrap().is_some()
}

fn blocks(count: u8) -> Vec<Vec<u8>> {
    (0..count).map(|it| vec![it; 5]).collect()
}

#[test]
fn no_changed_byte_voids_a_mark() {
    for count in [1, 2, 12] {
        let disk = disk_with(&blocks(count));
        let (mark, path) = (mark_of_all(&disk), log_files(&disk).remove(0));
        for offset in 0..disk.contents()[&path].len() {
            disk.flip_bits(&path, offset, 0x10);
            assert!(holds(&mark, &disk), "{count} blocks, offset {offset}");
            disk.flip_bits(&path, offset, 0x10);
        }
    }
}

#[test]
fn a_mark_outlives_damage_to_a_block_of_any_size() {
    let mut random = fastrand::Rng::with_seed(0);
    let large = std::iter::repeat_with(|| random.u8(..)).take(300 << 10);
    let mut values = blocks(12);
    values.push(large.collect());
    let disk = disk_with(&values);
    let (mark, path) = (mark_of_all(&disk), log_files(&disk).remove(0));
    disk.flip_bits(&path, disk.contents()[&path].len() - 1, 0x10);
    assert!(holds(&mark, &disk));
}

#[test]
fn a_clone_that_went_on_with_other_records_refuses_the_mark() {
    let mark = mark_of_all(&disk_with(&blocks(12)));
    assert!(holds(&mark, &disk_with(&blocks(13))));
    assert!(!holds(&mark, &disk_with(&blocks(11))));
    for shared in 0..12 {
        let mut values = blocks(12);
        values[shared..].fill(vec![99; 5]);
        let clone = disk_with(&values);
        assert!(!holds(&mark, &clone), "{shared} blocks are shared");
        let path = log_files(&clone).remove(0);
        clone.flip_bits(&path, clone.contents()[&path].len() - 1, 0x10);
        assert!(!holds(&mark, &clone), "{shared} blocks are shared");
    }
}

#[test]
fn a_clone_whose_first_own_header_is_damaged_is_known_by_the_next_wherever_that_starts() {
    const LAST_VALUE_BYTES: usize = 100;
    let mut random = fastrand::Rng::with_seed(0);
    let mut value = |bytes| Vec::from_iter(std::iter::repeat_with(|| random.u8(..)).take(bytes));
    let shared = disk_with(&blocks(3));
    let shared_bytes = shared.contents()[&log_files(&shared)[0]].len();
    let with = |own: &[Vec<u8>]| disk_with(&[&blocks(3), own].concat());
    let mark = mark_of_all(&with(&[value(LAST_VALUE_BYTES)]));
    for bytes in 1..LAST_VALUE_BYTES {
        let clone = with(&[value(bytes), value(LAST_VALUE_BYTES)]);
        clone.flip_bits(&log_files(&clone)[0], shared_bytes, 0x10);
        assert!(!holds(&mark, &clone), "after a value of {bytes} bytes");
    }
}
