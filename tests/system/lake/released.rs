//! Lakes whose rows have no ids: commit 30756e9 wrote `tests/stored/lake-1`, and a1d8fdc `lake-3`.

use std::fs::{self, File};
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use sdp_harness::{Forwarder, copy_files};

use super::delta::query_table;
use super::{QUICK, dated, feed, files, lake, query, replay_all};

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
fn new_files_take_its_types_and_a_resend_adds_no_row_though_a_day_was_wrong() {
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
        "3 2026\n4 1970\n5 2026\n6 2026"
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
        "5 2026 10.0 2.5 1999.0"
    );
    let parity = forwarder.admin(&["parity", "lake/old", "lake/sdp"]);
    assert_eq!(parity.code, Some(0), "{parity:?}");
}

#[test]
fn a_lake_whose_files_disagree_on_a_type_is_not_made_a_table() {
    let mut forwarder = on_the_stored_lake("table-format: delta\nflush-max-wait-ms: 10");
    forwarder.start();
    let error = forwarder.wait_error("lake");
    assert!(error.contains("rewrite the lake"), "{error}");
    assert!(!forwarder.folder().join("lake/sdp/_delta_log").exists());
}

/// It has `dated(0..90)` in two flushes, and its queue retains them.
fn on_the_released_lake(settings: &str) -> Forwarder {
    let forwarder = Forwarder::prepare(&lake(settings).queue("retain-ms: 315360000000"));
    copy_files(
        &Path::new(STORED).with_file_name("lake-3"),
        forwarder.folder(),
    );
    forwarder
}

const ROWS: &str = "SELECT count(*), count(DISTINCT indicatorId), count(_sdp_number), max(typeof(value)) FROM lake";

#[test]
fn a_released_lake_goes_on_and_a_replay_adds_only_what_it_has_lost_whatever_the_time_fields() {
    for time_fields in ["[time, timestamp]", "[polled]"] {
        let mut forwarder = on_the_released_lake(&format!("{QUICK}\ntime-fields: {time_fields}"));
        forwarder.start();
        let before = files(&forwarder);
        replay_all(&forwarder);
        assert_eq!(files(&forwarder), before);
        forwarder.send(&dated(90..100));
        forwarder.wait_drained("lake");
        assert_eq!(query(&forwarder, ROWS), "100 100 10 VARCHAR");
        fs::remove_file(&before[2]).unwrap();
        replay_all(&forwarder);
        assert_eq!(query(&forwarder, ROWS), "100 100 25 VARCHAR");
    }
}

#[test]
fn a_released_lake_becomes_a_table_in_place_and_a_replay_adds_no_row() {
    let mut forwarder = on_the_released_lake(&format!("{QUICK}\ntable-format: delta"));
    let before = files(&forwarder);
    forwarder.start();
    replay_all(&forwarder);
    assert_eq!(files(&forwarder), before);
    forwarder.send(&dated(90..100));
    forwarder.wait_drained("lake");
    replay_all(&forwarder);
    assert_eq!(query_table(&forwarder, "sdp", ROWS), "100 100 10 VARCHAR");
    let of_a_day = "SELECT count(*), max(counter) FROM lake WHERE day = 21";
    assert_eq!(
        query_table(&forwarder, "sdp", of_a_day),
        format!("34 {}", u64::MAX)
    );
}

#[test]
fn check_says_that_a_released_lake_has_its_readings_as_text_and_the_rewrite_makes_them_numbers() {
    let forwarder = on_the_released_lake("");
    let warns = |arguments: &[&str]| {
        forwarder
            .execute(arguments)
            .stdout
            .contains("`value` as text")
    };
    assert!(warns(&["check"]) && warns(&["check", "--connect"]));
    let old = Vec::from_iter(
        files(&forwarder)
            .iter()
            .map(|it| it.to_str().unwrap().replace("/lake/sdp/", "/old/")),
    );
    fs::rename(
        forwarder.folder().join("lake/sdp"),
        forwarder.folder().join("old"),
    )
    .unwrap();
    fs::remove_dir_all(forwarder.folder().join("lake/.sdp/sdp")).unwrap();
    let inputs = ["run", "--input"]
        .into_iter()
        .chain(old.iter().map(|it| &**it));
    assert_eq!(forwarder.execute(&Vec::from_iter(inputs)).code, Some(0));
    assert_eq!(query(&forwarder, ROWS), "90 90 90 DOUBLE");
    let parity = forwarder.admin(&["parity", "old", "lake/sdp"]);
    assert!(parity.code == Some(0) && !warns(&["check"]), "{parity:?}");
}
