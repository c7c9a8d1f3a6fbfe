//! Points whose fields come, go and change their kind, read back by each engine.

use std::fs;
use std::process::Command;

use fastrand::Rng;
use sdp_harness::{Forwarder, run_ok};

use super::{feed, lake, python, script, spark};

const NAMES: [&str; 14] = [
    "a",
    "b",
    "c",
    "d",
    "e",
    "Site",
    "site",
    "year",
    "Day",
    "a__long",
    "_sdp_time",
    "é f",
    "",
    "x.y",
];
const ODD: [&str; 12] = [
    "9007199254740993",
    "9007199254740993.0",
    "18446744073709551615",
    "18446744073709551616",
    "-9223372036854775808",
    "1152921504606846976",
    "0.123456789012345678",
    "1e400",
    "2.0",
    r#""""#,
    r#""10""#,
    r#""q\"\u00e9\n""#,
];

fn value(kind: u8, rng: &mut Rng) -> String {
    match kind {
        0 => "null".into(),
        1 => rng.bool().to_string(),
        2 => rng.i64(-20..20).to_string(),
        3 => rng.u64(..).to_string(),
        4 => format!("{:e}", (rng.f64() - 0.5) * 1e6),
        5 => format!("\"{}\"", rng.u8(..)),
        6 => format!(r#"{{"k": [{}, null]}}"#, value(rng.u8(..6), rng)),
        _ => ODD[rng.usize(..ODD.len())].into(),
    }
}

/// Two forwarders share the lake, and are restarted, killed and robbed of their queues.
fn write_and_recover(seed: u64, reader: Command, engines: &[&str]) {
    let (mut rng, folder) = (Rng::with_seed(seed), tempfile::tempdir().unwrap());
    let config = || {
        lake(&format!(
            "path: {}\nflush-max-wait-ms: 10\nflush-size: 20",
            folder.path().display()
        ))
    };
    let (mut forwarders, mut sent) = ([(); 2].map(|()| Forwarder::run(&config())), Vec::new());
    for round in 0..20 {
        for forwarder in &mut forwarders {
            let usual = NAMES.map(|_| rng.u8(..8));
            let first = sent.len();
            for id in first..first + rng.usize(1..50) {
                let mut point = format!(
                    r#"{{"id":{id},"time":{}"#,
                    1_790_000_000 + rng.u64(..200_000)
                );
                for (name, usual) in NAMES.iter().zip(usual).take(3 + round) {
                    let kind = if rng.u8(..10) == 0 {
                        rng.u8(..8)
                    } else {
                        usual
                    };
                    if rng.u8(..4) > 0 {
                        point += &format!(",\"{name}\":{}", value(kind, &mut rng));
                    }
                }
                sent.push(point + "}");
            }
            forwarder.send(&sent[first..]);
        }
        let forwarder = &mut forwarders[rng.usize(..2)];
        if rng.bool() {
            forwarder.kill();
        } else {
            forwarder.wait_drained("lake");
            forwarder.stop();
            fs::remove_dir_all(forwarder.queue_dir()).unwrap();
        }
        forwarder.start();
    }
    forwarders.iter().for_each(|it| it.wait_drained("lake"));
    let (points, topic) = (folder.path().join("points"), folder.path().join("sdp"));
    fs::write(&points, sent.join("\n")).unwrap();
    print!(
        "{}",
        run_ok(
            script(reader, "recover")
                .arg(&topic)
                .arg(&points)
                .args(engines)
        )
    );
    let parity = forwarders[0].admin(&["parity", "lake", points.to_str().unwrap()]);
    assert_eq!(parity.code, Some(0), "{parity:?}");
}

#[test]
fn duckdb_pyarrow_and_polars_each_recover_every_value_exactly() {
    for seed in 1..=3 {
        write_and_recover(seed, python(), &["duckdb", "pyarrow", "polars"]);
    }
}

/// Each round is a run of its own, whose types have more fields than the last one's.
fn write_typed_and_check(seed: u64, format: &str, reader: Command, engines: &[&str]) {
    let (mut forwarder, seed) = (Forwarder::prepare(&lake("")), seed.to_string());
    let folder = forwarder.folder().to_owned();
    run_ok(script(python(), "typed").args([&seed, "make"]).arg(&folder));
    let mut sent = String::new();
    for round in 0..4 {
        let read = |part| fs::read_to_string(folder.join(format!("{round}.{part}"))).unwrap();
        let config = lake(&format!(
            "table-format: {format}\ncolumns: {}",
            read("columns")
        ));
        forwarder.configure(&config.forwarder(&format!("schema: {{file: {round}.schema}}")));
        feed(&forwarder, &read("points"));
        sent += &(read("points") + "\n");
    }
    let mut check = script(reader, "typed");
    print!(
        "{}",
        run_ok(
            check
                .args([&seed, "check"])
                .arg(folder.join("lake/sdp"))
                .args(engines)
        )
    );
    fs::write(folder.join("sent"), sent).unwrap();
    let parity = forwarder.admin(&["parity", "lake/sdp", "sent"]);
    assert_eq!(parity.code, Some(0), "{parity:?}");
}

#[test]
fn under_random_schemas_that_grow_each_typed_value_reads_back_and_each_misfit_is_beside_it() {
    for seed in 1..=4 {
        write_typed_and_check(seed, "none", python(), &["duckdb", "pyarrow", "polars"]);
        write_typed_and_check(seed + 100, "delta", python(), &["delta-rs"]);
    }
}

#[test]
#[ignore = "it fetches Spark; `make test-spark` runs it"]
fn spark_recovers_every_value_exactly_from_files_and_from_a_table() {
    write_and_recover(4, spark(), &["spark"]);
    write_typed_and_check(5, "none", spark(), &["spark"]);
    write_typed_and_check(6, "delta", spark(), &["spark"]);
}
