//! Which type a column gets, and which day a point.

use std::fs;

use sdp_harness::{Broker, Config, Forwarder, Kafka, points, wait_until};
use serde_json::json;

use super::{feed, files, lake, query};
use crate::source::source;

fn types(forwarder: &Forwarder, columns: &str) -> String {
    query(
        forwarder,
        &format!("SELECT column_type FROM (DESCRIBE SELECT {columns} FROM lake)"),
    )
    .replace('\n', " ")
}

#[test]
fn a_column_keeps_its_first_type_and_misfits_are_beside_it_counted_and_logged() {
    let forwarder = Forwarder::prepare(&lake(""));
    feed(
        &forwarder,
        r#"{"n":null,"s":"a","id":1,"Site":1} {"s":5,"wide":1} {"s":"b"}"#,
    );
    fs::remove_dir_all(forwarder.queue_dir()).unwrap();
    let log = feed(
        &forwarder,
        r#"{"n":9,"site":2,"wide":9007199254740993.0} {"n":10,"id":1.5,"year":1999}"#,
    );
    assert!(
        log.contains("misfits: 2") && log.contains("site cannot have its own column"),
        "{log}"
    );
    assert!(
        forwarder
            .admin(&["status"])
            .stdout
            .contains("Misfits: 2 values")
    );

    let all = "max(n), max(s), max(s__long), max(id), max(id__double), max(wide), max(wide__json), max(_sdp_year), max(Site), max(_sdp_rest)";
    assert_eq!(
        query(&forwarder, &format!("SELECT {all} FROM lake")),
        r#"10.0 b 5 1 1.5 9007199254740992.0 9007199254740993.0 1999.0 1.0 {"site":2}"#
    );
    assert_eq!(
        types(&forwarder, "n, s, id, _sdp_time"),
        "DOUBLE VARCHAR BIGINT TIMESTAMP WITH TIME ZONE"
    );
}

#[test]
fn the_lake_goes_before_columns_and_columns_before_the_schema() {
    let mut forwarder = Forwarder::prepare(&lake(""));
    feed(&forwarder, r#"{"a":1}"#);
    let number = json!({"oneOf": [{"type": "null"}, {"$ref": "#/$defs/n"}]});
    let schema = json!({"allOf": [{"properties": {"b": number, "c": number}}], "$defs": {"n": {"type": "number"}}});
    fs::write(forwarder.folder().join("schema.json"), schema.to_string()).unwrap();
    forwarder.configure(
        &lake("columns: {a: long, b: Long, d: json}").forwarder("schema: {file: schema.json}"),
    );
    let log = feed(&forwarder, r#"{"a":1,"b":1,"c":1,"d":"x"}"#);
    assert!(log.contains("but the lake has it as double"), "{log}");
    assert_eq!(types(&forwarder, "a, b, c"), "DOUBLE BIGINT DOUBLE");
    assert_eq!(query(&forwarder, "SELECT max(d) FROM lake"), r#""x""#);
}

#[test]
fn each_way_to_write_a_time_finds_its_day_and_a_fall_back_to_arrival_is_counted() {
    let forwarder = Forwarder::prepare(&lake("time-fields: [time, meta.ts]"));
    let lines = r#"{"time":20260921} {"time":"2026-09-22 01:00:00+0200"} {"time":"2026-09-22 01:00:00 CEST"}
        {"meta":{"ts":1790031600000}} {"time":"soon"}
        {"Timestamp":"2026-09-21T23:00:00.000Z","Events":[{"a":1}]}"#;
    feed(&forwarder, lines);
    let on_the_day = "SELECT epoch(_sdp_time)::LONG, count(*) FROM lake WHERE (year, month::INT, day::INT) = (2026, 9, 21) GROUP BY 1 ORDER BY 1";
    assert_eq!(query(&forwarder, on_the_day), "1789948800 1\n1790031600 4");
    assert!(
        forwarder
            .admin(&["status"])
            .stdout
            .contains("by their arrival: 1.")
    );
}

#[test]
fn points_over_two_thousand_days_make_a_file_a_day() {
    let forwarder = Forwarder::prepare(&lake(""));
    let dated = |(serial, point): (u64, &String)| {
        point.replace(
            "\"time\":",
            &format!(
                "\"time\":{},\"polled\":",
                1_600_000_000 + serial % 2000 * 86_400
            ),
        )
    };
    feed(
        &forwarder,
        &(0..)
            .zip(&points(0..200_000))
            .map(dated)
            .collect::<Vec<_>>()
            .join("\n"),
    );
    assert_eq!(files(&forwarder).len(), 2000);
}

#[test]
fn avro_that_was_queued_as_bytes_becomes_rows_of_its_own_types_with_or_without_a_prefix() {
    let mut kafka = Kafka::shared();
    let topics = [(); 2].map(|()| kafka.create_topic(1));
    let field = |name, kind| json!({"name": name, "type": ["null", kind]});
    let schema = json!({"type": "record", "name": "p", "fields": [field("id", "long"), field("value", "double")]});
    let with_avro = |config: Config| config.kafka_listener("avro-schema: p.avsc");
    let sources = [(&topics[0], "old"), (&topics[1], "lake")]
        .map(|(topic, name)| source(&kafka, topic, &format!("publishers: [{name}]")));
    let config = Config::new()
        .publish_to_nobody("old")
        .publish_to_nobody("lake");
    let mut forwarder = Forwarder::prepare(&with_avro(
        config.forwarder(&format!("sources: [{}]", sources.join(", "))),
    ));
    fs::write(forwarder.folder().join("p.avsc"), schema.to_string()).unwrap();
    forwarder.start();
    let datum = [&[2, 14, 2][..], &3_f64.to_le_bytes()].concat();
    let records = [datum.clone(), [&[0, 0, 0, 0, 9], &*datum].concat()];
    topics
        .iter()
        .for_each(|topic| kafka.produce(topic, 1, &records));
    wait_until("the backlogs", || {
        forwarder.statuses().iter().all(|it| it.queued_points == 2)
    });

    // One backlog stays where it is while its publisher becomes a lake, and the other is moved.
    forwarder.configure(&with_avro(lake("flush-max-wait-ms: 10")));
    forwarder.restart();
    assert_eq!(forwarder.admin(&["move", "old", "lake"]).code, Some(0));
    forwarder.wait_drained("lake");
    assert_eq!(
        query(&forwarder, "SELECT id, value FROM lake"),
        ["7 3.0"; 4].join("\n")
    );
}

#[test]
fn fields_that_can_have_no_column_are_kept_in_the_rest() {
    let forwarder = Forwarder::prepare(&lake(""));
    let odd = r#""a":2,"A":3,"":4,"_sdp_rest":5,"\ud800":6,"b\\":7,"a__json":8"#;
    let many: Vec<String> = (0..3000).map(|n| format!("\"f{n}\":{n}")).collect();
    feed(
        &forwarder,
        &format!("{{\"a\":1,{odd}}}\n{{{}}}\n{{}}", many.join(",")),
    );
    let rest = query(&forwarder, "SELECT _sdp_rest FROM lake");
    assert!(
        rest == format!("{{{odd}}}\n{{{}}}\nNone", many[255..].join(",")),
        "{rest}"
    );
}

#[test]
fn a_file_written_under_other_time_fields_does_not_stand_for_the_points_between_its_own() {
    let mut forwarder = Forwarder::run(&lake("time-fields: [a]"));
    forwarder.admin(&["pause", "lake"]);
    forwarder.send(
        &[
            r#"{"a":1790000000,"b":1790000000}"#,
            r#"{"a":1790086400,"b":1790000000}"#,
            r#"{"a":1790000000,"b":1790000000}"#,
        ]
        .map(String::from),
    );
    let saved = forwarder.folder().join("saved");
    sdp_harness::copy_files(&forwarder.queue_dir().join("queues"), &saved.join("queues"));
    forwarder.admin(&["resume", "lake"]);
    forwarder.stop();
    // As after a crash between the flush's two files.
    fs::remove_file(&files(&forwarder)[1]).unwrap();
    fs::remove_dir_all(forwarder.queue_dir()).unwrap();
    fs::rename(saved, forwarder.queue_dir()).unwrap();
    forwarder.configure(&lake("time-fields: [b]"));
    forwarder.admin(&["resume", "lake"]);
    feed(&forwarder, "");
    assert_eq!(
        query(
            &forwarder,
            "SELECT count(*), count_if(a = 1790086400) FROM lake"
        ),
        "3 1"
    );
}

#[test]
fn what_another_writer_stored_is_read_exactly_or_refused_by_its_column() {
    let forwarder = Forwarder::prepare(&lake(""));
    for (value, code) in [
        ("1.5::double", 0),
        ("{a: [date '2026-09-21']}", 0),
        ("'a'::blob", 1),
        ("'inf'::double", 1),
        ("interval 1 day", 1),
    ] {
        let write = format!(
            "import duckdb; duckdb.sql(\"copy (select {value} as odd) to 'other.parquet'\")"
        );
        sdp_harness::run_ok(
            super::python()
                .args(["-c", &write])
                .current_dir(forwarder.folder()),
        );
        let fed = forwarder.execute(&["run", "--input", "other.parquet"]);
        assert_eq!(
            (fed.code, fed.stderr.contains("\"odd\"")),
            (Some(code), code == 1),
            "{fed:?}"
        );
    }
}
