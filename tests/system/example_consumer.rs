//! `examples/to_sqlite.py`, against what the forwarder really sends.

use std::process::Command;

use sdp_harness::{Broker, Config, Forwarder, Kafka, points, python_with, run_ok};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/to_sqlite.py");
const COUNT: &str = "import sqlite3, sys; print(*sqlite3.connect(sys.argv[1]).execute(\
                     'SELECT count(*), count(DISTINCT indicator_id) FROM points').fetchone())";

#[test]
fn it_stores_single_points_arrays_lines_and_gzipped_envelopes_drops_resends_and_skips_avro() {
    let python = python_with("example", include_str!("../../examples/requirements.txt"));
    let mut kafka = Kafka::shared();
    let topic = kafka.create_topic(2);
    kafka.produce(&topic, 2, &[&b"\x02\x06\xff"[..], b"\x32"]);
    let single = Config::new().publish_to("out", &kafka, &topic);
    let arrays = single.clone().batching(30, 20);
    let envelopes = arrays
        .clone()
        .sdp("batch-format: envelope\nbatch-compression: gzip");
    let lines = arrays.clone().sdp("batch-format: ndjson");
    let folder = tempfile::tempdir().unwrap();
    for (config, first) in [(single, 0), (arrays, 100), (envelopes, 200), (lines, 300)] {
        let forwarder = Forwarder::run(&config);
        forwarder.send(&points(first..first + 100));
        forwarder.wait_drained("out");
    }
    let database = folder.path().join("points.db");
    // A second group reads every message again, as after a resend.
    for group in ["first", "second"] {
        let mut consumer = Command::new("timeout");
        consumer
            .arg("120")
            .arg(&python)
            .args([SCRIPT, &kafka.address().to_string(), &topic]);
        run_ok(consumer.arg(&database).args([
            "--points",
            "400",
            "--group",
            &format!("{topic}-{group}"),
        ]));
        let counts = run_ok(Command::new(&python).args(["-c", COUNT]).arg(&database));
        assert_eq!(counts.trim(), "400 400");
    }
}
