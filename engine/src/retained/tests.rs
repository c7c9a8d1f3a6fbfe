use std::collections::BTreeSet;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use sdp_storage::{
    Arrival, Batch, BatchLimits, Cursor, Disk, Item, Log, Placement, Reader, Record, Retained,
    Writer,
};

use super::{Count, RetainedCheck, RetainedReader, Selection};
use crate::progress::{Part, Progress};
use crate::test_disk::SimulatedDisk;

const ALL_TIME: Range<u64> = 0..u64::MAX;
const LIMITS: BatchLimits = BatchLimits {
    records: 4,
    bytes: 1 << 20,
    wait: Duration::from_secs(3600),
};

/// One process's view of a queue with retention. Point `n` arrives at `n + 1` ms.
struct Process {
    disk: SimulatedDisk,
    log: Arc<Log>,
    retained: Arc<Retained>,
    writer: Writer,
}

impl Process {
    fn start(disk: &SimulatedDisk) -> Self {
        let (shared, dir) = (Arc::new(disk.clone()), Path::new("/q"));
        let log = Log::open(shared.clone(), dir, None).unwrap();
        let retained = Retained::open(shared, dir, Box::new(|| 1000)).unwrap();
        let retained = Arc::new(retained);
        log.retain_in(retained.clone());
        if !retained.is_on() {
            log.start_retaining(None).unwrap();
        }
        Self {
            disk: disk.clone(),
            // Each commit closes its file.
            writer: Writer::new(log.clone(), 1).unwrap(),
            log,
            retained,
        }
    }

    /// Writes one file, in three lanes whose batches go on into the next.
    fn write(&mut self, serials: Range<u64>) {
        for serial in serials {
            let record = Record {
                meta: &[],
                value: &serial.to_le_bytes(),
            };
            let arrival = Arrival {
                at: Instant::now(),
                unix_ms: serial + 1,
            };
            let placement = Placement::Lane((serial % 3) as u8, LIMITS);
            self.writer.append(record, placement, arrival).unwrap();
        }
        self.writer.commit().unwrap();
    }

    /// Reads the stored batches, and releases them.
    fn deliver(&mut self) -> Vec<Batch> {
        self.writer.seal_all();
        self.writer.commit().unwrap();
        let (mut reader, mut batches) =
            (Reader::new(self.log.clone(), self.log.cursor()), Vec::new());
        while let Some(Item::Batch(batch)) = reader.read().unwrap() {
            batches.push(batch);
        }
        self.log.release(reader.cursor()).unwrap();
        batches
    }

    fn select(&self, delivered: Cursor, arrived_ms: Range<u64>) -> (Arc<Selection>, Count) {
        let made = Selection::make(&self.log, &Progress::at(delivered), arrived_ms, |_| Ok(()));
        let (selection, count) = made.unwrap();
        // Through its stored form, as after a restart.
        let json = serde_json::to_vec(&selection).unwrap();
        (Arc::new(serde_json::from_slice(&json).unwrap()), count)
    }

    fn reader(&self, selection: &Arc<Selection>, from: Cursor) -> RetainedReader {
        RetainedReader::new(self.log.clone(), selection.clone(), from, usize::MAX)
    }

    /// Oldest first, as long as one process wrote them all.
    fn kept_files(&self) -> Vec<PathBuf> {
        let paths = self.disk.contents().into_keys();
        paths
            .filter(|it| it.extension().is_some_and(|it| it == "kept"))
            .collect()
    }
}

fn log_files(disk: &SimulatedDisk) -> Vec<(PathBuf, Vec<u8>)> {
    let files = disk.contents().into_iter();
    files
        .filter(|(path, _)| path.extension().is_some_and(|it| it == "log"))
        .collect()
}

fn rest_of(reader: &mut RetainedReader) -> Vec<Batch> {
    std::iter::from_fn(|| reader.read().unwrap()).collect()
}

fn serials(batches: &[Batch]) -> Vec<u64> {
    let records = batches.iter().flat_map(|it| it.records.iter());
    let mut serials: Vec<_> = records
        .map(|it| u64::from_le_bytes(it.value.try_into().unwrap()))
        .collect();
    serials.sort_unstable();
    serials
}

/// Three files of ten points each, all delivered.
fn three_files() -> Process {
    let mut process = Process::start(&SimulatedDisk::new(0));
    [0..10, 10..20, 20..30]
        .into_iter()
        .for_each(|it| process.write(it));
    process.deliver();
    process
}

#[test]
fn the_stored_batches_come_back_and_a_reader_can_start_from_any_cursor_after_a_restart() {
    let (disk, mut stored) = (SimulatedDisk::new(0), Vec::new());
    // Each process finds the log empty, and so numbers its files from 1.
    for first in [0, 30] {
        let mut process = Process::start(&disk);
        (0..3).for_each(|it| process.write(first + it * 10..first + it * 10 + 10));
        stored.extend(process.deliver());
    }
    let process = Process::start(&disk);
    let (selection, count) = process.select(Cursor::default(), ALL_TIME);
    let all = rest_of(&mut process.reader(&selection, Cursor::default()));
    let ids = |batches: &[Batch]| {
        BTreeSet::from_iter(
            batches
                .iter()
                .map(|it| (it.stream, it.first, it.records.len())),
        )
    };
    assert_eq!((count.points, ids(&all)), (60, ids(&stored)));

    let (mut reader, mut before) = (
        process.reader(&selection, Cursor::default()),
        Cursor::default(),
    );
    for done in 1..=all.len() {
        reader.read().unwrap().unwrap();
        let cursor = reader.cursor();
        assert!(before.is_within(&cursor));
        let rest = rest_of(&mut Process::start(&disk).reader(&selection, cursor.clone()));
        assert_eq!(rest, all[done..]);
        before = cursor;
    }
}

#[test]
fn what_is_delivered_after_the_order_is_left_out_even_once_its_file_is_retained() {
    let mut process = Process::start(&SimulatedDisk::new(0));
    [0..12, 12..24].into_iter().for_each(|it| process.write(it));
    let (selection, count) = process.select(Cursor::through(1, process.log.end()), ALL_TIME);
    let in_the_log = rest_of(&mut process.reader(&selection, Cursor::default()));
    assert_eq!(
        (count.points, serials(&in_the_log)),
        (8, Vec::from_iter((1..24).step_by(3)))
    );

    process.deliver();
    assert_eq!(process.kept_files().len(), 2);
    assert_eq!(
        rest_of(&mut process.reader(&selection, Cursor::default())),
        in_the_log
    );
}

#[test]
fn a_file_that_is_retained_between_its_lookup_and_its_reading_is_no_damage() {
    let mut process = Process::start(&SimulatedDisk::new(0));
    process.write(0..10);
    let id = process.log.segments()[0];
    let mut segment = process.log.segment(id, Default::default()).unwrap();
    process.deliver();
    assert!(segment.step().unwrap().is_none());
}

#[test]
fn any_files_that_another_program_deletes_are_counted_before_and_after_a_restart() {
    for deleted in [&[0][..], &[1], &[2], &[0, 1, 2]] {
        let process = three_files();
        let (earlier, _) = process.select(Cursor::default(), ALL_TIME);
        let files = process.kept_files();
        deleted
            .iter()
            .for_each(|&at| process.disk.remove(&files[at]).unwrap());
        let left = Vec::from_iter((0..30).filter(|it| !deleted.contains(&(*it as usize / 10))));
        for process in [&process, &Process::start(&process.disk)] {
            let expected = Count {
                points: left.len() as u64,
                missing_points: 30 - left.len() as u64,
                has_gaps: true,
            };
            assert_eq!(process.select(Cursor::default(), ALL_TIME).1, expected);
            assert_eq!(
                serials(&rest_of(&mut process.reader(&earlier, Cursor::default()))),
                left
            );
            let mut check = RetainedCheck::new(&process.log);
            let found = std::iter::from_fn(|| check.next_file().unwrap()).flatten();
            assert_eq!(
                found.map(|it| it.points).sum::<u64>(),
                expected.missing_points
            );
        }
    }
}

#[test]
fn a_missing_file_outside_the_period_is_no_gap() {
    let process = three_files();
    process.disk.remove(&process.kept_files()[0]).unwrap();
    let (selection, count) = Process::start(&process.disk).select(Cursor::default(), 11..21);
    assert_eq!((count.points, count.has_gaps), (10, false));
    let read = rest_of(&mut process.reader(&selection, Cursor::default()));
    assert_eq!(serials(&read), Vec::from_iter(10..20));
}

#[test]
fn the_order_and_the_place_of_version_0_1_give_the_rest_of_its_replay() {
    let process = three_files();
    let ids = process.log.segments();
    let selection = Selection::ending_at(
        &process.log,
        &Progress::default(),
        ALL_TIME,
        (ids[2].identity, 5),
    );
    let mut first = process.log.segment(ids[0], Default::default()).unwrap();
    first.step().unwrap();
    let place = (
        ids[0].identity,
        (first.position().index, first.position().offset),
    );
    let (cursor, selection) = (selection.cursor_at(place), Arc::new(selection));
    assert_eq!(
        serials(&rest_of(&mut process.reader(&selection, cursor))),
        Vec::from_iter(10..25)
    );
}

#[test]
fn a_write_that_a_power_cut_tore_is_no_gap() {
    let disk = SimulatedDisk::new(0);
    Process::start(&disk).write(0..10);
    let (path, mut bytes) = log_files(&disk).remove(0);
    bytes.extend_from_within(..bytes.len() / 2);
    disk.put(&path, &bytes);

    let log = Process::start(&disk).log;
    let id = log.newest_segment().unwrap();
    log.leave_out_damaged_end(id, Default::default()).unwrap();
    log.release(Cursor::at(log.end())).unwrap();
    let process = Process::start(&disk);
    let (_, count) = process.select(Cursor::default(), ALL_TIME);
    assert_eq!((count.points, count.has_gaps), (10, false));
    let mut check = RetainedCheck::new(&process.log);
    assert_eq!(check.next_file().unwrap(), Some(Vec::new()));

    // Damage to the delivered block before it makes one stretch with it, and that is a gap.
    let path = &process.kept_files()[0];
    disk.flip_bits(path, 60, 1);
    let (_, count) = process.select(Cursor::default(), ALL_TIME);
    assert_eq!((count.missing_points, count.has_gaps), (10, true));
}

#[test]
fn a_last_block_that_is_damaged_after_its_delivery_is_a_gap() {
    let disk = SimulatedDisk::new(0);
    Process::start(&disk).write(0..10);
    disk.flip_bits(&log_files(&disk)[0].0, 60, 1);

    let log = Process::start(&disk).log;
    let id = log.newest_segment().unwrap();
    log.leave_out_damaged_end(id, log.end()).unwrap();
    log.release(Cursor::at(log.end())).unwrap();
    let (_, count) = Process::start(&disk).select(Cursor::default(), ALL_TIME);
    assert_eq!((count.missing_points, count.has_gaps), (10, true));
}

#[test]
fn a_file_that_a_crash_has_retained_twice_still_leaves_out_its_dead_letter() {
    let disk = SimulatedDisk::new(0);
    let mut process = Process::start(&disk);
    process.write(0..10);
    process.log.leave_out(process.log.end().file, 3..4).unwrap();
    let (path, bytes) = log_files(&disk).remove(0);
    process.deliver();
    // As after a crash between the file's keeping and its deletion.
    disk.put(&path, &bytes);

    let mut process = Process::start(&disk);
    assert!(process.retained.delete_oldest().unwrap());
    process.deliver();
    let (selection, _) = process.select(Cursor::default(), ALL_TIME);
    let replayed = rest_of(&mut process.reader(&selection, Cursor::default()));
    assert_eq!(serials(&replayed), [0, 1, 2, 4, 5, 6, 7, 8, 9]);
}

#[test]
fn a_file_that_could_not_be_counted_is_retained_though_its_first_point_is_a_dead_letter() {
    let disk = SimulatedDisk::new(0);
    Process::start(&disk).write(0..10);
    let (path, bytes) = log_files(&disk).remove(0);
    // The file gives no count at this start, and can be read later.
    disk.put(&path, &vec![0; bytes.len()]);
    let mut process = Process::start(&disk);
    disk.put(&path, &bytes);
    process.log.leave_out(process.log.end().file, 0..1).unwrap();
    process.deliver();
    let (_, count) = process.select(Cursor::default(), ALL_TIME);
    assert_eq!((count.points, count.has_gaps), (9, false));
}

#[test]
fn a_backlog_that_new_points_have_overtaken_is_not_read() {
    let mut process = Process::start(&SimulatedDisk::new(0));
    (0..5).for_each(|it| process.write(it * 10..it * 10 + 10));
    let ends = process.log.file_ends();
    let mut delivered = Progress::at(Cursor::at(ends[0]));
    delivered.split_at(ends[3]);
    (delivered.of_part_mut(Part::Live)).advance(&Cursor::at(ends[4]));
    let (in_the_backlog, _) = log_files(&process.disk).remove(2);
    process.disk.remove(&in_the_backlog).unwrap();

    let mut counts = Vec::new();
    let made = Selection::make(&process.log, &delivered, ALL_TIME, |points| {
        counts.push(points);
        Ok(())
    });
    assert!(!made.unwrap().1.has_gaps);
    assert_eq!(counts, [10, 10, 10, 10, 20]);
}

#[test]
fn a_backlog_does_not_count_as_deleted_when_the_files_around_it_are() {
    let mut process = Process::start(&SimulatedDisk::new(0));
    process.write(0..10);
    // Two files of backlog, and then more files than there can be spans, with idle time between.
    (1..30).for_each(|it| process.write(it * 100..it * 100 + 10));
    let (log, ends) = (&process.log, process.log.file_ends());
    log.release(Cursor::at(ends[0])).unwrap();
    log.free_within(&(ends[2]..ends[29])).unwrap();
    let delete = |files| {
        let retained = Process::start(&process.disk).retained;
        (0..files).for_each(|_| assert!(retained.delete_oldest().unwrap()));
        let retained = Process::start(&process.disk).retained;
        [1..2, 101..211, 301..302].map(|it| retained.has_deleted_within(&it))
    };
    assert_eq!(delete(25), [true, false, true]);
    let log = Process::start(&process.disk).log;
    log.release(Cursor::at(log.end())).unwrap();
    assert_eq!(delete(2), [true, false, true]);
    assert_eq!(delete(1), [true, true, true]);
}
