//! The Parquet lake beside the same points as JSON Lines.

use std::fs;
use std::process::Command;

use sdp_harness::{Config, Forwarder, files_under, python_with, run_ok};

use crate::bench::Bench;
use crate::brokers;
use crate::measure::{Cost, MIB, table};

const QUERY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/query.py");

pub fn run(bench: &Bench) {
    let workload = &bench.workload;
    let settings = format!(
        "type: parquet\ntopic: sdp\npath: lake\nflush-size: {}",
        workload.points()
    );
    let mut last = None;
    let config = || Config::new().publisher("lake", &settings);
    let release = std::env::var_os("RELEASE");
    let (mut ours, mut earlier) = (Vec::new(), Vec::new());
    for _ in 0..bench.runs {
        if let Some(binary) = &release {
            let forwarder = Forwarder::run(&config().run_by(binary.as_ref()));
            earlier.push(brokers::deliver(&forwarder, workload));
        }
        let forwarder = last.insert(Forwarder::run(&config()));
        ours.push(brokers::deliver(forwarder, workload));
    }
    table(
        "Writing the lake",
        &format!("Forwarder | {}", Cost::HEADINGS),
    );
    println!("| This build | {} |", Cost::median(&ours).cells());
    if release.is_some() {
        println!("| The release | {} |", Cost::median(&earlier).cells());
    }

    let folder = last.as_ref().unwrap().folder();
    fs::write(folder.join("points.json"), &workload.text).unwrap();
    let python = python_with("lake", include_str!("../tests/lake/requirements.txt"));
    let said = run_ok(Command::new(python).arg(QUERY).current_dir(folder));
    let [json_seconds, lake_seconds]: [f64; 2] = serde_json::from_str(&said).unwrap();
    let files = files_under(&folder.join("lake"));
    let lake_bytes: u64 = files
        .iter()
        .map(|file| file.metadata().unwrap().len())
        .sum();
    let (json_mib, lake_mib) = (workload.text.len() as f64 / MIB, lake_bytes as f64 / MIB);
    table("Reading it", "Format | MiB | DuckDB query, ms");
    println!("| JSON Lines | {json_mib:.1} | {:.0} |", json_seconds * 1e3);
    println!("| Parquet | {lake_mib:.1} | {:.0} |", lake_seconds * 1e3);
    println!(
        "| Ratio | {:.1} | {:.1} |",
        json_mib / lake_mib,
        json_seconds / lake_seconds
    );
}
