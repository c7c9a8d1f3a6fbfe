//! The Parquet lake, read back by DuckDB and PyArrow.

mod answers;
mod azure;
mod buckets;
mod damage;
mod delta;
mod drift;
mod full_disk;
mod ids;
mod released;
mod replay;
mod s3;
mod sizes;
mod topics;
mod types;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use sdp_harness::{
    Config, Forwarder, files_under, maven_jars, point, points, python_with, run_ok, wait_until,
};
use serde_json::{Value, json};

const SCRIPTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/lake");
const QUICK: &str = "flush-max-wait-ms: 50";

fn lake(settings: &str) -> Config {
    Config::new().publisher(
        "lake",
        &format!("type: parquet\ntopic: sdp\npath: lake\n{settings}"),
    )
}

fn files(forwarder: &Forwarder) -> Vec<PathBuf> {
    let all = files_under(&forwarder.folder().join("lake"));
    all.into_iter()
        .filter(|file| file.extension().is_some_and(|it| it == "parquet"))
        .collect()
}

fn python() -> Command {
    Command::new(python_with(
        "lake",
        include_str!("../../lake/requirements.txt"),
    ))
}

/// A Python that has Spark, with Delta's own reader.
fn spark() -> Command {
    let jars = maven_jars("delta-spark", include_str!("../../lake/pom.xml"));
    let mut python = Command::new(python_with(
        "spark",
        include_str!("../../lake/spark-requirements.txt"),
    ));
    // Spark brings its own versions of the libraries that they need.
    let jars = files_under(&jars);
    let jars = jars.iter().filter(|it| {
        it.file_name()
            .unwrap()
            .to_str()
            .unwrap()
            .starts_with("delta-")
    });
    let jars = std::env::join_paths(jars).unwrap();
    let options = format!("--driver-class-path '{}' pyspark-shell", jars.display());
    python
        .env("SPARK_LOCAL_IP", "127.0.0.1")
        .env("PYSPARK_SUBMIT_ARGS", options);
    python
}

/// Runs one of `tests/lake`.
fn script(mut python: Command, name: &str) -> Command {
    python.arg("-B").arg(format!("{SCRIPTS}/{name}.py"));
    python
}

/// Runs Python in the forwarder's folder.
#[track_caller]
fn run_python(forwarder: &Forwarder, code: &str) -> String {
    let mut python = python();
    run_ok(python.args(["-c", code]).current_dir(forwarder.folder()))
        .trim()
        .into()
}

#[track_caller]
fn replay_all(forwarder: &Forwarder) {
    let replayed = forwarder.admin(&["replay", "lake", "--since", "2020-01-01"]);
    assert_eq!(replayed.code, Some(0), "{replayed:?}");
}

/// Until this run has stored so many points, and the lake has them.
#[track_caller]
fn wait_read(forwarder: &Forwarder, points: u64) {
    wait_until("the points", || {
        forwarder.metric(&["stored_points_total", "\"lake\""]) >= points as f64
    });
    forwarder.wait_drained("lake");
}

/// DuckDB's answer: a line a row, with spaces between its values. `lake` is the topic's table.
#[track_caller]
fn query(forwarder: &Forwarder, sql: &str) -> String {
    const RUN: &str = "import duckdb, sys
duckdb.sql('SET enable_progress_bar = false')
duckdb.sql(\"CREATE VIEW lake AS FROM read_parquet('lake/sdp/**/*.parquet', hive_partitioning = true, union_by_name = true)\")
for row in duckdb.sql(sys.argv[1]).fetchall(): print(*row)";
    run_ok(
        python()
            .args(["-c", RUN, sql])
            .current_dir(forwarder.folder()),
    )
    .trim()
    .into()
}

/// One run, and so one flush.
#[track_caller]
fn feed(forwarder: &Forwarder, lines: &str) -> String {
    fs::write(forwarder.folder().join("in.json"), lines).unwrap();
    let fed = forwarder.execute(&["run", "--input", "in.json"]);
    assert_eq!(fed.code, Some(0), "{fed:?}");
    fed.stderr
}

/// Points of three days in turn, with a counter that only 64 unsigned bits hold.
fn dated(serials: std::ops::Range<u64>) -> Vec<String> {
    let dated = |serial: u64| {
        let time = format!(
            "\"counter\":{},\"time\":{}",
            u64::MAX - serial,
            1_790_000_000 + serial % 3 * 86_400
        );
        point(serial).replace("\"time\":", &format!("{time},\"polled\":"))
    };
    serials.map(dated).collect()
}

/// `folder` must hold `dated(0..count)`, each once.
#[track_caller]
fn assert_read_back(folder: &Path, count: u64) {
    let found: Value =
        serde_json::from_str(&run_ok(script(python(), "read_back").arg(folder))).unwrap();
    let sum = count * (count - 1) / 2;
    assert_eq!(
        found,
        json!({
            "duckdb": {"rows": count, "distinct": count, "sum": sum, "days": 3, "misplaced": 0, "counter": u64::MAX},
            "pyarrow": {"rows": count, "distinct": count, "counter": u64::MAX},
        })
    );
}

#[test]
fn a_million_points_sent_through_sigkills_are_each_read_back_once_in_their_day() {
    let mut rng = fastrand::Rng::with_seed(8);
    let mut forwarder = Forwarder::prepare(&lake(""));
    for round in 0..20 {
        // Each run cuts its files elsewhere, and some lose their cursor too.
        forwarder.configure(&lake(&format!("flush-size: {}", rng.u64(5_000..40_000))));
        forwarder.start();
        for first in (round * 50_000..(round + 1) * 50_000).step_by(5000) {
            forwarder.send(&dated(first..first + 5000));
        }
        std::thread::sleep(Duration::from_millis(rng.u64(..150)));
        forwarder.kill();
        if rng.u8(..3) == 0 {
            forwarder.lose_cursors_if_saved();
        }
    }
    forwarder.configure(&lake("flush-max-wait-ms: 100"));
    forwarder.start();
    forwarder.wait_drained("lake");
    assert_read_back(&forwarder.folder().join("lake/sdp"), 1_000_000);
}

#[test]
fn files_are_written_by_count_and_at_shutdown_whatever_the_batching() {
    let mut forwarder = Forwarder::run(&lake("flush-size: 2000").sdp("enable-batching: false"));
    forwarder.send(&points(0..2500));
    wait_until("the first file", || {
        forwarder.status("lake").queued_points == 500
    });
    assert_eq!(files(&forwarder).len(), 1);
    forwarder.stop();
    assert_eq!(
        (
            files(&forwarder).len(),
            forwarder.status("lake").queued_points
        ),
        (2, 0)
    );
}

#[test]
fn a_queue_that_fills_before_the_flush_is_due_writes_early_and_drops_nothing() {
    let forwarder = Forwarder::run(&lake("max-bytes: 16MiB\nflush-max-wait-ms: 86400000"));
    for serial in 0..60 {
        let point = sdp_harness::bulky_point(serial, 500_000);
        wait_until("room", || {
            forwarder.http().post("", point.clone()).status == 200
        });
    }
    assert!(!files(&forwarder).is_empty());
}

#[test]
fn points_stay_queued_while_the_lake_cannot_be_written() {
    let forwarder = Forwarder::run(&lake("flush-max-wait-ms: 50"));
    let blocker = forwarder.folder().join("lake");
    fs::write(&blocker, "a file where the folder should be").unwrap();
    forwarder.send(&dated(0..30));
    // It is the write's or, from the next try on, that of the look before it.
    let error = forwarder.wait_error("lake");
    assert!(error.contains(blocker.to_str().unwrap()), "{error}");
    assert!(error.contains("Not a directory"), "{error}");
    assert_eq!(forwarder.status("lake").queued_points, 30);
    assert_eq!(forwarder.execute(&["check", "--connect"]).code, Some(1));
    fs::remove_file(&blocker).unwrap();
    forwarder.wait_drained("lake");
    assert_read_back(&blocker.join("sdp"), 30);
}
