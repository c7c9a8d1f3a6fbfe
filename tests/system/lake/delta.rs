//! `table-format: delta`, read and tended by delta-rs.

use std::fs;
use std::path::Path;

use sdp_harness::{Config, Forwarder, files_under, flip_byte, run_ok};
use serde_json::Value;

use super::ids::compact;
use super::{QUICK, dated, feed, files, lake, python, replay_all, run_python, script};

pub const COUNT: &str = "SELECT count(*), count(DISTINCT indicatorId) FROM lake";

pub fn table(settings: &str) -> Config {
    lake(&format!("table-format: delta\n{QUICK}\n{settings}")).queue("retain-ms: 3600000")
}

/// One of the tasks of `delta.py`.
#[track_caller]
pub fn delta_rs(folder: &Path, arguments: &[&str]) -> String {
    let mut command = script(python(), "delta");
    command
        .env("NO_PROXY", "127.0.0.1")
        .env("AWS_EC2_METADATA_DISABLED", "true");
    run_ok(command.args(arguments).current_dir(folder))
        .trim()
        .into()
}

#[track_caller]
pub fn query_table(forwarder: &Forwarder, topic: &str, sql: &str) -> String {
    delta_rs(
        forwarder.folder(),
        &["query", &format!("lake/{topic}"), sql],
    )
}

fn commits(forwarder: &Forwarder) -> Vec<Vec<Value>> {
    let mut all = files_under(&forwarder.folder().join("lake/sdp/_delta_log"));
    all.retain(|it| it.extension().is_some_and(|it| it == "json"));
    let actions = |text: String| text.lines().map(|it| it.parse().unwrap()).collect();
    all.iter()
        .map(|it| actions(fs::read_to_string(it).unwrap()))
        .collect()
}

#[test]
fn a_flush_is_one_commit_with_its_new_columns_and_statistics_by_which_readers_find_rows() {
    let forwarder = Forwarder::prepare(&table("flush-max-wait-ms: 60000"));
    feed(&forwarder, &dated(0..90).join("\n"));
    feed(
        &forwarder,
        r#"{"time":1790000000.0005,"value":"-1.5","new name":"x"}"#,
    );
    let commits = commits(&forwarder);
    let count = |kind| {
        Vec::from_iter(
            commits
                .iter()
                .map(|all| all.iter().filter(|it| it[kind].is_object()).count()),
        )
    };
    assert_eq!(
        (count("add"), count("metaData")),
        (vec![0, 3, 1], vec![1, 0, 1])
    );
    let statistics: Value = commits[2].last().unwrap()["add"]["stats"]
        .as_str()
        .unwrap()
        .parse()
        .unwrap();
    assert_eq!(statistics["numRecords"], 1);
    assert_eq!(statistics["minValues"]["value"], -1.5);
    assert_eq!(statistics["nullCount"]["deviceId"], 1);
    let asked = "SELECT \"new name\", year, month, day FROM lake WHERE value < 0 \
                 AND _sdp_time > TIMESTAMPTZ '2026-09-21 14:13:20.0001Z'";
    assert_eq!(query_table(&forwarder, "sdp", asked), "x 2026 9 21");
    feed(&forwarder, r#"{"new name":"y"}"#);
}

#[test]
fn a_replay_restores_deleted_rows_and_adds_no_other_after_compaction_vacuum_and_log_cleanup() {
    let mut forwarder = Forwarder::run(&table(""));
    for first in (0..120).step_by(10) {
        forwarder.send(&dated(first..first + 10));
        forwarder.wait_drained("lake");
    }
    let log = forwarder.folder().join("lake/sdp/_delta_log");
    assert!(log.join("00000000000000000010.checkpoint.parquet").exists());
    (0..10).for_each(|it| fs::remove_file(log.join(format!("{it:020}.json"))).unwrap());
    fs::write(forwarder.folder().join("sent"), dated(0..120).join("\n")).unwrap();
    let tables = "from deltalake import DeltaTable; table = DeltaTable('lake/sdp')";
    run_python(&forwarder, &format!("{tables}; table.optimize.compact()"));
    assert_eq!(forwarder.admin(&["parity", "lake", "sent"]).code, Some(0));
    assert_eq!(delta_rs(forwarder.folder(), &["tend", "lake"]), "36");

    forwarder.configure(&table("time-fields: [polled]"));
    forwarder.restart();
    let before = commits(&forwarder).len();
    replay_all(&forwarder);
    assert_eq!(commits(&forwarder).len(), before);
    run_python(
        &forwarder,
        &format!("{tables}; table.delete('\"indicatorId\" % 4 = 1')"),
    );
    assert_eq!(query_table(&forwarder, "sdp", COUNT), "90 90");
    replay_all(&forwarder);
    assert_eq!(query_table(&forwarder, "sdp", COUNT), "120 120");
}

#[test]
fn a_replay_takes_a_damaged_or_missing_file_out_of_the_table_and_restores_its_rows() {
    let forwarder = Forwarder::run(&table(""));
    forwarder.send(&dated(0..90));
    forwarder.wait_drained("lake");
    let written = files(&forwarder);
    flip_byte(&written[0], 40);
    fs::remove_file(&written[1]).unwrap();
    replay_all(&forwarder);
    assert_eq!(query_table(&forwarder, "sdp", COUNT), "90 90");
    assert_eq!(forwarder.log().matches("taken out of the table").count(), 2);
    assert_eq!(forwarder.admin(&["health"]).code, Some(1));
}

#[test]
fn forwarders_share_a_table_through_kills_though_each_brings_other_types() {
    let (folder, mut rng) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(3));
    let config = || {
        table(&format!(
            "path: {}/lake\nflush-size: 10",
            folder.path().display()
        ))
    };
    let mut all = [(); 3].map(|()| Forwarder::run(&config()));
    for round in 0..15 {
        for (at, value) in ["1.5", "true", "\"a\""].into_iter().enumerate() {
            let first = (round * 3 + at as u64) * 20;
            let with_field =
                |point: &String| point.replacen('{', &format!("{{\"f{round}\":{value},"), 1);
            all[at].send(&Vec::from_iter(
                dated(first..first + 20).iter().map(with_field),
            ));
        }
        std::thread::sleep(std::time::Duration::from_millis(rng.u64(..60)));
        let one = &mut all[rng.usize(..3)];
        one.kill();
        one.lose_cursors_if_saved();
        one.start();
    }
    all.iter().for_each(|it| it.wait_drained("lake"));
    assert_eq!(
        delta_rs(folder.path(), &["query", "lake/sdp", COUNT]),
        "900 900"
    );
    let values = "SELECT sum(n) FROM (UNPIVOT (SELECT count(COLUMNS('^f[0-9]')) FROM lake) ON COLUMNS(*) INTO NAME f VALUE n)";
    assert_eq!(
        delta_rs(folder.path(), &["query", "lake/sdp", values]),
        "900"
    );
}

#[test]
fn a_lake_with_ids_is_adopted_and_then_takes_no_plain_files_nor_any_that_break_its_rules() {
    let plain = lake(QUICK).queue("retain-ms: 3600000");
    let mut forwarder = Forwarder::run(&plain);
    forwarder.send(&dated(0..30));
    forwarder.wait_drained("lake");
    forwarder.configure(&table(""));
    forwarder.restart();
    replay_all(&forwarder);
    assert_eq!(query_table(&forwarder, "sdp", COUNT), "30 30");

    forwarder.configure(&plain);
    forwarder.restart();
    forwarder.send(&dated(30..60));
    assert!(
        forwarder
            .wait_error("lake")
            .contains("set `table-format: delta`")
    );
    assert_eq!(forwarder.execute(&["check", "--connect"]).code, Some(1));

    let alter = "from deltalake import DeltaTable; alter = DeltaTable('lake/sdp').alter; alter";
    run_python(
        &forwarder,
        &format!("{alter}.add_constraint({{'small': 'value >= 0'}})"),
    );
    forwarder.configure(&table(""));
    forwarder.restart();
    assert!(forwarder.wait_error("lake").contains("delta.constraints."));
    run_python(&forwarder, &format!("{alter}.drop_constraint('small')"));
    forwarder.wait_drained("lake");
    assert_eq!(query_table(&forwarder, "sdp", COUNT), "60 60");
}

#[test]
fn a_lake_that_other_tools_have_rewritten_is_adopted_with_true_statistics_and_takes_no_row_again() {
    let mut forwarder = Forwarder::run(&lake(QUICK).queue("retain-ms: 3600000"));
    for serials in [0..30, 30..60] {
        forwarder.send(&dated(serials));
        forwarder.restart();
    }
    compact(&forwarder, true);
    let in_milliseconds = "import glob, pyarrow.parquet as pq
for file in glob.glob('lake/sdp/*/*/*/*.parquet'):
    pq.write_table(pq.ParquetFile(file).read(), file, coerce_timestamps='ms')";
    run_python(&forwarder, in_milliseconds);
    forwarder.configure(&table("flush-size: 10"));
    forwarder.restart();
    replay_all(&forwarder);
    let recent = format!("{COUNT} WHERE _sdp_time > TIMESTAMPTZ '2026-01-01 00:00:00Z'");
    assert_eq!(query_table(&forwarder, "sdp", &recent), "60 60");
}

#[test]
fn what_a_forwarder_without_the_setting_acks_during_an_adoption_is_in_the_table() {
    let folder = tempfile::tempdir().unwrap();
    let path = format!("path: {}/lake", folder.path().display());
    let mut plain = Forwarder::run(&lake(&format!("{path}\nflush-max-wait-ms: 0")));
    plain.send(&dated(0..1));
    plain.wait_drained("lake");
    // Reading many footers keeps the adoption busy.
    let file = &files_under(&folder.path().join("lake/sdp"))[0];
    (0..1000)
        .for_each(|it| fs::hard_link(file, file.with_file_name(format!("{it}.parquet"))).unwrap());
    let (adopting, mut sent) = (Forwarder::run(&table(&path)), 2);
    adopting.send(&dated(1..2));
    while adopting.status("lake").delivered_points == 0 {
        assert!(sent < 5000, "the table is not made");
        plain.send(&dated(sent..sent + 1));
        sent += 1;
    }
    plain.configure(&table(&path));
    plain.restart();
    plain.wait_drained("lake");
    let found = delta_rs(folder.path(), &["query", "lake/sdp", COUNT]);
    assert_eq!(found, format!("{} {sent}", sent + 1000));
}
