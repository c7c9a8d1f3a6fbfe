//! Files that are delivered, and deleted, ahead of the cursor.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use sdp_storage::{Blocks, Cursor, Log, Position, Retained, Step, Writer};

use crate::disk::{Fault, SimulatedDisk};
use crate::folder::{DIR, commit, crash, log_files, open};
use crate::for_each_seed;

/// Five files, each of one record: its own index. Returns the range of the middle three.
fn fill(log: &Arc<Log>) -> Range<Position> {
    let mut writer = Writer::new(log.clone(), 1).unwrap();
    for index in 0..5 {
        commit(&mut writer, &[vec![index]]).unwrap();
        log.mark_ends();
    }
    let ends = log.file_ends();
    ends[0]..ends[3]
}

/// Returns `None` at the end, and fails at damage.
fn next_record(blocks: &mut Blocks) -> Option<u8> {
    match blocks.step().unwrap() {
        Step::Block(block) => Some(block.entries().next().unwrap().record.value[0]),
        Step::Damage(damage) => panic!("{damage}"),
        Step::End { .. } => None,
    }
}

fn records(log: &Arc<Log>) -> Vec<u8> {
    let mut blocks = Blocks::new(log.clone(), Position::default());
    std::iter::from_fn(|| next_record(&mut blocks)).collect()
}

fn open_retaining(disk: &SimulatedDisk) -> Arc<Log> {
    let retained = Retained::open(Arc::new(disk.clone()), Path::new(DIR), Box::new(|| 1)).unwrap();
    let (log, was_on) = (open(disk), retained.is_on());
    log.retain_in(Arc::new(retained));
    if !was_on {
        log.start_retaining(None).unwrap();
    }
    log
}

#[test]
fn freed_files_take_no_room_and_no_reader_or_saved_cursor_misses_them() {
    let disk = SimulatedDisk::new(0);
    let log = open(&disk);
    let middle = fill(&log);
    let (bytes, saved) = (log.usage().disk_bytes, log.encode(&Cursor::at(middle.end)));
    let mut under_way = Blocks::new(log.clone(), Position::default());
    assert_eq!(next_record(&mut under_way), Some(0));

    // The range takes in the newest file too, which must stay.
    log.free_within(&(middle.start..log.end())).unwrap();
    assert_eq!(next_record(&mut under_way), Some(4));
    for log in [log, open(&disk)] {
        let usage = log.usage();
        assert_eq!((usage.queued_points, usage.disk_bytes), (2, bytes / 5 * 2));
        assert_eq!((records(&log), log_files(&disk).len()), (vec![0, 4], 2));
        assert!(log.decode(&saved).is_some() && !log.has_file_within(&middle));
    }
}

#[test]
fn a_file_with_a_record_outside_the_range_stays() {
    let log = open(&SimulatedDisk::new(0));
    let mut writer = Writer::new(log.clone(), u64::MAX).unwrap();
    commit(&mut writer, &[vec![0]]).unwrap();
    let after_one = log.end();
    commit(&mut writer, &[vec![1]]).unwrap();
    let after_two = log.end();
    commit(&mut Writer::new(log.clone(), 1).unwrap(), &[vec![2]]).unwrap();
    assert!(!log.has_file_within(&(Position::default()..after_one)));
    assert!(!log.has_file_within(&(after_one..log.end())));
    assert!(log.has_file_within(&(Position::default()..after_two)));
}

#[test]
fn a_fault_at_any_step_leaves_no_damage_and_no_file_and_retains_each_file_once() {
    for_each_seed(3, |seed| {
        for fault in [Fault::PowerCut, Fault::Kill, Fault::Io] {
            for step in 1..90 {
                let disk = SimulatedDisk::new(seed);
                let log = open_retaining(&disk);
                let middle = fill(&log);
                disk.strike_after(step, fault);
                let is_freed = log.free_within(&middle).is_ok();
                let _ = is_freed && log.release(Cursor::at(middle.end)).is_ok();
                disk.state().plan.clear();
                disk.restart();
                crash(&disk, Fault::PowerCut);

                let log = open_retaining(&disk);
                let left = records(&log);
                assert!(
                    left.ends_with(&[4]) && (is_freed || left[0] == 0),
                    "{left:?}"
                );
                assert_eq!(log.usage().queued_points, left.len() as u64);
                log.release(Cursor::at(log.end())).unwrap();
                let in_the_log = |path: &&std::path::PathBuf| path.parent() == Some(Path::new(DIR));
                assert_eq!(disk.contents().keys().find(in_the_log), None);
                // After an error a file may count as deleted in place of being retained.
                let retained = log.retained_segments().len();
                assert!(
                    retained == 5 || fault == Fault::Io && retained == 4,
                    "{retained}"
                );
            }
        }
    });
}

#[test]
fn passing_freed_files_takes_no_sync_for_each() {
    const FREED: u8 = 200;
    let disk = SimulatedDisk::new(0);
    let log = open(&disk);
    let mut writer = Writer::new(log.clone(), 1).unwrap();
    for index in 0..FREED + 2 {
        commit(&mut writer, &[vec![index]]).unwrap();
        log.mark_ends();
    }
    let ends = log.file_ends();
    log.free_within(&(ends[0]..log.end())).unwrap();
    let before = disk.state().steps;
    log.release(Cursor::at(ends[usize::from(FREED)])).unwrap();
    // Each costs an unlink of its marker, and one of its file in case that is still there.
    let calls = disk.state().steps - before;
    assert!(calls < 2 * u64::from(FREED) + 20, "{calls}");
    crash(&disk, Fault::PowerCut);
    assert_eq!(open(&disk).file_ends(), [log.end()]);
}
