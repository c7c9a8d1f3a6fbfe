//! What an analyst's first queries give.

use std::fs;

use sdp_harness::{Broker, Forwarder, Kafka, point, run_ok};
use serde_json::json;

use super::{QUICK, feed, lake, python, query, run_python, script, wait_read};
use crate::listener::clients::Client;
use crate::manual::example;
use crate::source::reading;

/// SDP's points over two hours, with counters, gauges and floats as various programs print them.
fn readings(count: u64) -> Vec<String> {
    let mut rng = fastrand::Rng::with_seed(23);
    let reading = |serial: u64| {
        let value = match serial % 4 {
            0 => rng.u32(..200_000).to_string(),
            1 => f64::from(rng.f32() * 1000.0).to_string(),
            2 => format!("{:.15}", 10.0 + f64::from(rng.u16(..9000)) / 100.0),
            _ => format!("{:.2}", rng.f64() * 100.0),
        };
        let mut point: serde_json::Value = serde_json::from_str(&point(serial)).unwrap();
        point["value"] = value.into();
        point["time"] = (1_789_999_200 + serial * 7200 / count).into();
        point.to_string()
    };
    (0..count).map(reading).collect()
}

/// An example of the manual, for the lake in a forwarder's own folder.
fn on_our_lake(example: &str) -> String {
    example.replace("/data/lake", "lake")
}

#[test]
fn by_default_each_engine_gives_the_right_aggregates_of_sdps_json_and_avro() {
    for options in ["", "-avro sdp.avsc"] {
        let (mut forwarder, sent) = (Forwarder::run(&lake("")), readings(8000));
        Client::Sarama.send(forwarder.kafka_address(), "sdp", &sent, options);
        forwarder.stop();
        fs::write(forwarder.folder().join("sent"), sent.join("\n")).unwrap();
        let mut check = script(python(), "aggregates");
        run_ok(
            check
                .args(["lake/sdp", "sent"])
                .current_dir(forwarder.folder()),
        );
        assert!(!forwarder.log().contains("misfit"), "{}", forwarder.log());
        let types = "SELECT DISTINCT typeof(deviceId), typeof(value), typeof(time) FROM lake";
        assert_eq!(query(&forwarder, types), "BIGINT DOUBLE DOUBLE");
    }
}

#[test]
fn the_manuals_hourly_percentile_is_that_of_each_devices_readings_in_files_and_in_a_table() {
    let mut forwarder = Forwarder::prepare(&lake(""));
    let reading = |n: u64| {
        let (device, time) = (n % 2, 1_789_999_200 + n / 202 * 3600);
        let value = n % 202 / 2 * (device + 1) * 100;
        json!({"deviceName": format!("d{device}"), "indicatorName": "ifHCInOctets", "time": time, "value": value.to_string()})
    };
    let lines = Vec::from_iter((0..404).map(|n| reading(n).to_string()));
    feed(&forwarder, &lines.join("\n"));
    let sql = example("docs/lake.md", "sql", "quantile_cont").text;
    assert_eq!(
        query(&forwarder, &on_our_lake(&sql)),
        "d0 2026-09-21 14:00:00 9500.0\nd0 2026-09-21 15:00:00 9500.0\n\
         d1 2026-09-21 14:00:00 19000.0\nd1 2026-09-21 15:00:00 19000.0"
    );

    forwarder.configure(&lake("table-format: delta"));
    feed(&forwarder, "{}");
    let compact = example("docs/delta.md", "python", "optimize.compact").text;
    let percentile = example("docs/delta.md", "python", "quantile_cont").text;
    let rows = [("d0", 9500), ("d1", 19000)].map(|(device, p95)| {
        [14, 15]
            .map(|hour| format!("('{device}', datetime.datetime(2026, 9, 21, {hour}, 0), {p95}.0)"))
    });
    // PyArrow's threads may still hold delta-rs's files, and then abort an ordinary exit.
    let exit = "import os, sys; sys.stdout.flush(); os._exit(0)";
    let printed = run_python(&forwarder, &on_our_lake(&(compact + &percentile + exit)));
    assert_eq!(printed, format!("[{}]", rows.concat().join(", ")));
}

#[test]
fn the_manuals_orders_have_lines_times_dates_and_money() {
    let schema = example("docs/lake.md", "json", "properties").text;
    let order = example("docs/lake.md", "json", "Lyon").text;
    let sql = example("docs/lake.md", "sql", "days_to_pay").text;
    let config = lake("topic: orders\ncolumns: {total: 'decimal(12,2)'}\ntime-fields: [created]");
    let forwarder = Forwarder::prepare(&config.forwarder("schema: {file: order.json}"));
    fs::write(forwarder.folder().join("order.json"), schema).unwrap();
    feed(&forwarder, &order);
    // `query` makes a view of that folder.
    std::os::unix::fs::symlink("orders", forwarder.folder().join("lake/sdp")).unwrap();
    assert_eq!(
        query(&forwarder, &on_our_lake(&sql)),
        "7 Lyon 9 19.90 2 bolt 4\n7 Lyon 9 19.90 2 nut 10"
    );
}

#[test]
fn a_double_takes_every_number_whenever_and_however_it_is_written() {
    let forwarder = Forwarder::prepare(&lake("columns: {declared: double}"));
    feed(
        &forwarder,
        r#"{"first":969.3574829101562,"whole":0,"declared":"108144"}"#,
    );
    let log = feed(
        &forwarder,
        r#"{"first":80.920000000000002,"whole":89.1,"declared":"9232"}"#,
    );
    let asked = "SELECT min(first), max(first), sum(whole), max(declared) FROM lake";
    assert_eq!(
        query(&forwarder, asked),
        "80.92 969.3574829101562 89.1 108144.0"
    );
    assert!(!log.contains("misfit"), "{log}");

    feed(&forwarder, r#"{"declared":"18446744073709551615"}"#);
    let asked = "SELECT max(declared), max(declared__string) FROM lake";
    assert_eq!(
        query(&forwarder, asked),
        "1.8446744073709552e+19 18446744073709551615"
    );
}

#[test]
fn avros_decimals_dates_and_times_are_their_values_in_the_lake_and_in_json() {
    let mut kafka = Kafka::shared();
    let topic = kafka.create_topic(1);
    let fields = json!([
        {"name": "total", "type": {"type": "bytes", "logicalType": "decimal", "precision": 12, "scale": 2}},
        {"name": "due", "type": {"type": "int", "logicalType": "date"}},
        {"name": "seen", "type": {"type": "array", "items": {"type": "long", "logicalType": "timestamp-millis"}}},
    ]);
    let config = lake(&format!("{QUICK}\ntime-fields: [due]"))
        .publish_to_file("copy")
        .batching(1, 10);
    let config = reading(config, &kafka, &topic).kafka_listener("avro-schema: o.avsc");
    let mut forwarder = Forwarder::prepare(&config);
    let schema = json!({"type": "record", "name": "o", "fields": fields});
    fs::write(forwarder.folder().join("o.avsc"), schema.to_string()).unwrap();
    forwarder.start();
    kafka.produce(&topic, 1, &[b"\x04\x07\xc6\xda\xc3\x02\x02\xd0\x0f\x00"]);
    wait_read(&forwarder, 1);
    forwarder.wait_drained("copy");
    let asked = "SELECT total, typeof(total), due + 1, epoch(seen[1]), year FROM lake";
    assert_eq!(
        query(&forwarder, asked),
        "19.90 DECIMAL(12,2) 2026-09-22 1.0 2026"
    );
    let json = r#"{"total":19.90,"due":"2026-09-21","seen":[1000]}"#;
    assert!(forwarder.written("copy")[0].contains(json));
}

#[test]
fn an_implausible_or_ambiguous_time_picks_no_day() {
    let forwarder = Forwarder::prepare(&lake(""));
    let times = ["0.25", "2026092114", r#""2026-09-23 10:00:00 CST""#];
    let lines = times.map(|time| format!(r#"{{"time":{time},"timestamp":1790000000}}"#));
    feed(&forwarder, &lines.join("\n"));
    assert_eq!(
        query(&forwarder, "SELECT DISTINCT epoch(_sdp_time) FROM lake"),
        "1790000000.0"
    );
}

#[test]
fn parquet_is_read_as_input_whatever_its_codec() {
    let forwarder = Forwarder::prepare(&lake(""));
    for codec in ["gzip", "brotli", "lz4", "snappy"] {
        let copy =
            format!("COPY (SELECT '{codec}' AS codec) TO 'in.parquet' (COMPRESSION {codec})");
        run_python(&forwarder, &format!("import duckdb; duckdb.sql({copy:?})"));
        let fed = forwarder.execute(&["run", "--input", "in.parquet"]);
        assert_eq!(fed.code, Some(0), "{fed:?}");
    }
    assert_eq!(
        query(&forwarder, "SELECT count(DISTINCT codec) FROM lake"),
        "4"
    );
}
