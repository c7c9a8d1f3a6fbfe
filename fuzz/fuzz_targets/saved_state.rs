//! The readers of what is kept beside the log: progress, a transaction's mark, and the names of
//! retained and set-aside files.

#![no_main]

use std::path::Path;
use std::sync::Arc;

use sdp_storage::{Cursor, Error, Log, Retained};

#[path = "stand_ins/connection.rs"]
mod connection;
#[allow(dead_code)]
#[path = "../../storage/tests/simulation/disk/mod.rs"]
mod disk;
#[allow(dead_code, unused_imports)]
#[path = "../../engine/src/progress/mod.rs"]
mod progress;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let disk = disk::SimulatedDisk::new(0);
    let names = str::from_utf8(data).unwrap_or_default().split('\n');
    for name in names.filter(|it| !it.contains('/') && !it.trim_matches('.').is_empty()) {
        for folder in ["/q/retained", "/q"] {
            disk.put(&Path::new(folder).join(name), b"");
        }
    }
    let disk = Arc::new(disk);
    let retained = match Retained::open(disk.clone(), Path::new("/q"), Box::new(|| 0)) {
        Err(Error::NewerFormat { .. }) => return,
        retained => retained.unwrap(),
    };
    while retained.delete_oldest().unwrap() {}

    let log = match Log::open(disk, Path::new("/q"), None) {
        Err(Error::NewerFormat { .. }) => return,
        log => log.unwrap(),
    };
    for aside in log.list_set_aside().unwrap() {
        let _ = log.read_set_aside(&aside);
    }
    let start = log.encode(&Cursor::at(log.end()));
    for bytes in [data, &[&start, data].concat()] {
        assert!(
            log.read_mark(bytes).unwrap().is_none(),
            "no mark is of an empty log"
        );
        if let Some(progress) = progress::Progress::decode(bytes, &log) {
            progress.encode(&log);
        }
    }
});
