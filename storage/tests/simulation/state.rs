//! The cursor store, on the real file system: sled does its own I/O.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use fastrand::Rng;
use sdp_storage::State;

use crate::{OnFailure, for_each_seed, scaled};

const PATIENCE: Duration = Duration::from_secs(60);

fn save(dir: &Path, value: &[u8]) {
    let state = State::open(dir);
    state.put("cursor", value.into());
    assert!(state.flush(PATIENCE));
}

fn load(dir: &Path) -> Option<Vec<u8>> {
    State::open(dir).get("cursor")
}

fn files(dir: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(dir)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let mut files: Vec<_> = paths.filter(|path| path.is_file()).collect();
    files.sort();
    files
}

#[test]
fn a_value_survives_a_restart_and_reading_alone_creates_nothing() {
    let temporary = tempfile::tempdir().unwrap();
    let dir = temporary.path().join("state");
    assert_eq!(load(&dir), None);
    assert!(!dir.exists());
    save(&dir, b"flushed");
    assert_eq!(load(&dir).unwrap(), b"flushed");
}

#[test]
fn a_harmed_store_gives_an_old_value_or_none_and_then_works_again() {
    let harms: [fn(&mut Vec<u8>, &mut Rng); 5] = [
        |bytes, _| bytes.fill(0),
        |bytes, _| bytes.clear(),
        |bytes, rng| rng.fill(bytes),
        |bytes, rng| bytes.truncate(rng.usize(..=bytes.len().min(400))),
        |bytes, rng| {
            let at = rng.usize(..bytes.len().min(400));
            bytes[at] ^= rng.u8(1..);
        },
    ];
    for_each_seed(2, |seed| {
        let mut rng = Rng::with_seed(seed);
        // sled keeps a configuration, a database and a snapshot. Past the last harm is deletion.
        for (file, harm) in (0..3).flat_map(|file| (0..=harms.len()).map(move |harm| (file, harm)))
        {
            let temporary = tempfile::tempdir().unwrap();
            let dir = temporary.path().join("state");
            save(&dir, b"old");
            save(&dir, b"old too");
            let path = &files(&dir)[file];
            let _note = OnFailure(format!("harm {harm} to {}", path.display()));
            let mut bytes = fs::read(path).unwrap();
            fs::remove_file(path).unwrap();
            if let Some(harm) = harms.get(harm) {
                harm(&mut bytes, &mut rng);
                fs::write(path, bytes).unwrap();
            }
            let state = State::open(&dir);
            assert!(
                state
                    .get("cursor")
                    .is_none_or(|value| value.starts_with(b"old"))
            );
            state.put("cursor", b"new".into());
            assert!(state.flush(PATIENCE));
            drop(state);
            assert_eq!(load(&dir).unwrap(), b"new");
        }
    });
}

#[test]
fn a_store_that_cannot_be_written_still_answers_and_recovers_unaided() {
    let temporary = tempfile::tempdir().unwrap();
    let obstacle = temporary.path().join("queue");
    fs::write(&obstacle, "").unwrap();
    let dir = obstacle.join("state");
    let state = State::open(&dir);
    state.put("cursor", b"value".into());
    assert!(!state.flush(PATIENCE));
    assert_eq!(state.get("cursor").unwrap(), b"value");
    fs::remove_file(obstacle).unwrap();
    assert!(state.flush(PATIENCE));
    drop(state);
    assert_eq!(load(&dir).unwrap(), b"value");
}

#[test]
fn a_flush_does_not_wait_for_values_that_are_put_after_it() {
    let dir = tempfile::tempdir().unwrap();
    let (state, flushed) = (State::open(dir.path()), AtomicBool::new(false));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let counts = (0_u64..).take_while(|_| !flushed.load(Relaxed));
            counts.for_each(|count| state.put("busy", count.to_le_bytes().into()));
        });
        let began = std::time::Instant::now();
        let all_saved = (0..5).all(|round| {
            state.put("cursor", vec![round]);
            state.flush(PATIENCE)
        });
        flushed.store(true, Relaxed);
        assert!(all_saved && began.elapsed() < PATIENCE);
    });
}

/// The service saves at most 864,000 times a day.
#[test]
fn the_store_stays_small_however_often_it_is_saved() {
    let dir = tempfile::tempdir().unwrap();
    let state = State::open(dir.path());
    let (saves, mut largest) = (scaled(1000), 0);
    for save in 0..saves {
        for (key, bytes) in [("cursor/out", 40), ("totals/out", 200)] {
            state.put(key, save.to_le_bytes().repeat(bytes / 8));
        }
        assert!(state.flush(PATIENCE));
        if save % 100 == 0 {
            let lengths = files(dir.path())
                .into_iter()
                .map(|path| path.metadata().unwrap().len());
            largest = largest.max(lengths.sum());
            assert!(largest < 8 << 20, "{largest} bytes after {save} saves");
        }
    }
    println!("at most {largest} bytes over {saves} saves");
}
