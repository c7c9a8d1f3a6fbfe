//! A lake that commit 30756e9 wrote, kept in `tests/stored/lake-1`.

use std::fs::{self, File};
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use sdp_harness::{Forwarder, copy_files};

use super::{feed, files, lake, query};

const STORED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stored/lake-1");
/// Its streams, oldest first. The first has `v` and `w` as longs, and the second as a double and a
/// string. `n` is a long there, and only null in the others. The last is still in the queue.
const STREAMS: [&str; 3] = ["379f89c66c250868", "0dc8acb26384456e", "7747489e0cabaa63"];

fn on_the_stored_lake(settings: &str) -> Forwarder {
    let forwarder = Forwarder::prepare(&lake(settings));
    copy_files(Path::new(STORED), forwarder.folder());
    for file in files(&forwarder) {
        let age = STREAMS
            .iter()
            .position(|it| file.to_str().unwrap().contains(it))
            .unwrap();
        File::open(file)
            .unwrap()
            .set_modified(UNIX_EPOCH + Duration::from_secs(age as u64))
            .unwrap();
    }
    forwarder
}

#[test]
fn new_files_take_its_types_and_a_resend_repeats_only_a_point_whose_day_was_wrong() {
    let forwarder = on_the_stored_lake("columns: {w: long}");
    let log = feed(
        &forwarder,
        r#"{"id":6,"time":1790000000,"n":10,"v":2,"w":3}"#,
    );
    assert!(
        log.contains("disagree on the type of v") && !log.contains("misfits"),
        "{log}"
    );
    assert_eq!(
        query(
            &forwarder,
            "SELECT id, year FROM lake WHERE id > 2 ORDER BY ALL"
        ),
        "3 2026\n4 1970\n4 2026\n5 2026\n6 2026"
    );
    let new = files(&forwarder)
        .into_iter()
        .find(|file| !STREAMS.iter().any(|it| file.to_str().unwrap().contains(it)));
    let types = format!(
        "SELECT typeof(n), typeof(v), typeof(w) FROM '{}'",
        new.unwrap().display()
    );
    assert_eq!(query(&forwarder, &types), "BIGINT DOUBLE BIGINT");
}

#[test]
fn feeding_its_files_to_an_empty_lake_mends_it() {
    let forwarder = on_the_stored_lake("columns: {v: double}");
    fs::remove_dir_all(forwarder.queue_dir()).unwrap();
    let old: Vec<_> = files(&forwarder)
        .iter()
        .map(|it| it.to_str().unwrap().replace("/lake/sdp/", "/lake/old/"))
        .collect();
    fs::rename(
        forwarder.folder().join("lake/sdp"),
        forwarder.folder().join("lake/old"),
    )
    .unwrap();
    let arguments: Vec<_> = ["run", "--input"]
        .into_iter()
        .chain(old.iter().map(|it| &**it))
        .collect();
    assert_eq!(forwarder.execute(&arguments).code, Some(0));
    assert_eq!(
        query(
            &forwarder,
            "SELECT count(*), min(year), max(n + 1), sum(v), max(_sdp_year) FROM lake"
        ),
        "5 2026 10 2.5 1999"
    );
    let parity = forwarder.admin(&["parity", "lake/old", "lake/sdp"]);
    assert_eq!(parity.code, Some(0), "{parity:?}");
}
