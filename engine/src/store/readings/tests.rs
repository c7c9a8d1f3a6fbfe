use std::collections::BTreeSet;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use sdp_formats::point::{Points, forget_reading, read_of};
use sdp_formats::provenance::{Provenance, Read, ReadingId};
use sdp_storage::{Arrival, Cursor, Damage, Log, Placement, Record, Writer};

use super::{Place, Readings};
use crate::host::Host;
use crate::progress::Progress;
use crate::store::durable_table::MAX_UNSAVED_FILES;
use crate::store::{Shared, Store};
use crate::test_disk::{Fault, SimulatedDisk};
use crate::test_host::BareHost;
use crate::walk::{Found, Walk};

const READING: ReadingId = ReadingId(7);
/// A point's number is its offset times this, and its index in the batch there.
const BATCH: u64 = 3;

/// One process's view of a queue that a source feeds.
struct Process {
    log: Arc<Log>,
    writer: Writer,
    readings: Readings,
}

impl Process {
    fn start(disk: &SimulatedDisk) -> Self {
        let disk = Arc::new(disk.clone());
        let log = Log::open(disk.clone(), Path::new("/q"), None).unwrap();
        Self {
            writer: Writer::new(log.clone(), 400).unwrap(),
            readings: Readings::open(&log, disk),
            log,
        }
    }

    /// Two points fill a block, so a crash can come in the midst of a batch.
    fn append(&mut self, offsets: Range<u64>, is_from_source: bool) -> sdp_storage::Result<()> {
        let mut points = Points::default();
        for number in offsets.start * BATCH..offsets.end * BATCH {
            let read = Some(Read {
                offset: number / BATCH,
                index: Some((number % BATCH) as u32),
                reading: Some(READING),
                ..Read::default()
            });
            points.set_provenance(Some(&Provenance {
                read,
                ..Provenance::default()
            }));
            points.push_json(&[b' '; 50_000]);
        }
        let arrival = Arrival {
            at: Instant::now(),
            unix_ms: 1,
        };
        for record in points.records() {
            let mut meta = record.meta.to_vec();
            if !is_from_source {
                forget_reading(&mut meta);
            }
            let meta = &meta;
            (self.writer).append(Record { meta, ..record }, Placement::Single, arrival)?;
        }
        Ok(())
    }

    fn store(&mut self, offsets: Range<u64>) -> sdp_storage::Result<()> {
        self.readings.durable.prepare(true);
        self.append(offsets.clone(), true)?;
        (self.readings).commit(&[(READING, offsets.end)], || self.writer.commit())
    }

    fn store_from_listener(&mut self, offsets: Range<u64>) {
        self.readings.durable.prepare(false);
        self.append(offsets, false).unwrap();
        self.readings.commit(&[], || self.writer.commit()).unwrap();
    }

    fn delete_all(&mut self) -> sdp_storage::Result<()> {
        self.readings.durable.save();
        self.log.release(Cursor::at(self.log.end()))?;
        self.writer.close_if_drained()
    }

    fn next_number(&self) -> u64 {
        let next = self.readings.next(READING).unwrap_or_default();
        next.offset * BATCH + u64::from(next.index)
    }

    /// Those that can be read.
    fn numbers(&self) -> BTreeSet<u64> {
        let (mut walk, mut numbers) = (Walk::whole(&self.log), BTreeSet::new());
        let number = |read: Read<'_>| read.offset * BATCH + u64::from(read.index.unwrap());
        while let Some(found) = walk.step().unwrap() {
            if let Found::Records(records) = found {
                numbers.extend(records.into_iter().filter_map(read_of).map(number));
            }
        }
        numbers
    }
}

#[test]
fn after_a_crash_at_any_step_the_mark_is_at_the_first_point_that_the_queue_never_had() {
    for fault in [Fault::Kill, Fault::PowerCut] {
        for step in 1.. {
            let disk = SimulatedDisk::new(step);
            let (mut process, mut delivered) = (Process::start(&disk), 0);
            disk.strike_after(step, fault);
            let _ = (0..8).try_for_each(|chunk| {
                process.store(chunk * 2..chunk * 2 + 2)?;
                if chunk == 1 || chunk == 7 {
                    delivered = (chunk * 2 + 2) * BATCH;
                    process.delete_all()?;
                }
                sdp_storage::Result::Ok(())
            });
            if disk.state().struck.is_empty() {
                assert!(step > 50, "{step}");
                break;
            }
            disk.restart();
            let next = Process::start(&disk).next_number();
            // What the mark covers must be durable, even if its writer never synced it.
            disk.state().down = Some(Fault::PowerCut);
            disk.restart();
            let numbers = Process::start(&disk).numbers();
            let first_lacking = (delivered..).find(|it| !numbers.contains(it));
            assert_eq!(Some(next), first_lacking, "{fault:?} at step {step}");
        }
    }
}

#[test]
fn a_point_that_is_moved_or_retried_into_the_queue_moves_no_mark() {
    let disk = SimulatedDisk::new(0);
    let mut process = Process::start(&disk);
    process.store(0..1).unwrap();
    process.append(50..51, false).unwrap();
    process.writer.commit().unwrap();
    let process = Process::start(&disk);
    assert_eq!(process.numbers().len(), 6);
    assert_eq!(
        process.readings.next(READING),
        Some(Place {
            offset: 0,
            index: 3
        })
    );
}

#[test]
fn dropped_points_are_taken_again_after_a_crash_unless_the_group_is_past_them() {
    for (is_disk_full, committed, expected) in [(false, 1, 0), (false, 2, 12), (true, 1, 0)] {
        let disk = SimulatedDisk::new(0);
        let mut process = Process::start(&disk);
        process.store(0..2).unwrap();
        let end = process.log.end();
        process.store(2..4).unwrap();
        disk.state().full = is_disk_full;
        (process.readings).note_discard(Arc::new(Progress::default()), end);
        assert_eq!(process.readings.dropped(), [(READING, 1)]);
        disk.state().full = false;

        (Process::start(&disk).readings).forget_dropped(&[(READING, committed)]);
        assert_eq!(Process::start(&disk).next_number(), expected);
    }
}

#[test]
fn a_mark_outlasts_a_crash_however_many_other_points_follow_it() {
    for restarts_meanwhile in [false, true] {
        let disk = SimulatedDisk::new(0);
        let mut process = Process::start(&disk);
        process.store(0..1).unwrap();
        while process.log.end().file <= 2 * MAX_UNSAVED_FILES as u64 {
            if restarts_meanwhile {
                process = Process::start(&disk);
            }
            process.store_from_listener(50..52);
        }
        assert_eq!(Process::start(&disk).next_number(), BATCH);
    }
}

#[test]
fn a_queue_without_a_source_saves_no_marks() {
    let disk = SimulatedDisk::new(0);
    let mut process = Process::start(&disk);
    (0..10).for_each(|offset| process.store_from_listener(offset..offset + 1));
    process.readings.durable.close();
    assert!(!disk.contents().contains_key(Path::new("/q/readings")));
}

#[test]
fn damage_to_the_queue_has_its_points_taken_again_once_whoever_comes_upon_it() {
    let (disk, dir) = (SimulatedDisk::new(0), Path::new("/q"));
    Process::start(&disk).store(0..2).unwrap();
    let host: Arc<dyn Host> = Arc::new(BareHost(disk));
    let shared = Shared::new(&*host, Path::new("/"));
    let (store, _) = Store::open("q", "q", dir, &host, &shared).unwrap();
    let note_missing_file = |log: &Log, name: &str| {
        let damage = Damage {
            path: log.dir().join(name),
            offset: 0,
            bytes: 0,
            first_index: 0,
            points: 2,
            at_end: true,
        };
        store.damage.note(log, &damage).unwrap()
    };
    assert!(note_missing_file(&store.dead.log, "letters"));
    assert_eq!(store.readings.dropped(), []);
    assert!(note_missing_file(&store.log, "points"));
    assert_eq!(store.readings.dropped(), [(READING, 1)]);

    store.readings.forget_dropped(&[(READING, 2)]);
    assert!(!note_missing_file(&store.log, "points"));
    assert_eq!(store.readings.dropped(), []);
}
