//! `admin parity`.

use std::fs;

use sdp_harness::{Broker, Config, Forwarder, Kafka, gzip, points};

#[test]
fn equal_outputs_pass_and_one_missing_point_or_one_changed_value_is_named() {
    let mut kafka = Kafka::shared();
    let (direct, batched) = (kafka.create_topic(3), kafka.create_topic(2));
    let config = Config::new()
        .batching(100, 20)
        .sdp("batch-lanes: 2\nbatch-compression: gzip");
    let mut config = config.publish_to("new", &kafka, &batched);
    let mut outputs = vec![
        "new".to_owned(),
        format!("kafka://{}/{direct}", kafka.address()),
    ];
    if cfg!(feature = "parquet") {
        config = config.publisher("lake", "type: parquet\ntopic: sdp\npath: data");
        outputs.push("data".into());
    }
    let (mut forwarder, mut sent) = (Forwarder::run(&config), points(0..1000));
    kafka.produce(&direct, 3, &sent);
    forwarder.send(&sent);
    forwarder.wait_drained("new");
    forwarder.stop();

    let compare = |points: &[String], code, expected: &[&str]| {
        fs::write(forwarder.folder().join("export"), points.join("\r\n")).unwrap();
        for output in &outputs {
            let finished = forwarder.admin(&["parity", output, "export"]);
            assert_eq!(finished.code, Some(code), "{output}: {finished:?}");
            let (_, verdict) = finished.stdout.split_once("\n\n").unwrap();
            assert!(
                verdict
                    .lines()
                    .take(expected.len())
                    .eq(expected.iter().copied()),
                "{verdict}"
            );
        }
    };
    sent.reverse();
    compare(&sent, 0, &["Both hold the same points."]);
    compare(
        &sent[..999],
        1,
        &["rows: B has 1 fewer", "key 1:10: 63 rows in A, 62 in B"],
    );
    sent[999] = sent[999].replace(r#""value":"0""#, r#""value":"1""#);
    compare(
        &sent,
        1,
        &["key 1:10: values differ", "field value: values differ"],
    );
}

#[test]
fn a_compressed_file_is_read_as_run_reads_it() {
    let forwarder = Forwarder::prepare(&Config::new().publish_to_file("out"));
    let text = points(0..100).join("\n");
    let (gzip, zstd) = (gzip(text.as_bytes()), zstd::encode_all(text.as_bytes(), 1));
    fs::write(forwarder.folder().join("plain"), &text).unwrap();
    for (bytes, code, expected) in [
        (&gzip[..], 0, "Both hold the same points."),
        (&zstd.unwrap(), 0, "Both hold the same points."),
        (&gzip[..gzip.len() / 2], 1, "packed"),
    ] {
        fs::write(forwarder.folder().join("packed"), bytes).unwrap();
        let finished = forwarder.admin(&["parity", "plain", "packed"]);
        assert_eq!(finished.code, Some(code), "{finished:?}");
        let said = [&finished.stdout, &finished.stderr][code as usize];
        assert!(said.contains(expected), "{finished:?}");
    }
}

#[test]
fn what_cannot_be_read_is_an_error_and_not_an_empty_output() {
    let forwarder = Forwarder::prepare(&Config::new().publish_to_nobody("down"));
    fs::create_dir(forwarder.folder().join("empty")).unwrap();
    fs::write(forwarder.folder().join("pretty"), "[\n  {}\n]\n").unwrap();
    for (operand, code, cause) in [
        ("empty", 1, "no .parquet"),
        ("typo", 2, "typo"),
        ("pretty", 1, "spans lines"),
        ("down", 1, "refused"),
    ] {
        let finished = forwarder.admin(&["parity", operand, operand]);
        assert_eq!(finished.code, Some(code));
        assert!(finished.stderr.contains(cause), "{finished:?}");
    }
}

#[test]
fn the_days_that_differ_are_named_and_a_period_leaves_the_others_out() {
    let forwarder = Forwarder::prepare(&Config::new().publish_to_file("out"));
    let a = [
        r#"{"time":"2026-09-20T10:00:00Z","in":{"x":1,"y":[2]}}"#,
        r#"{"time":"2026-09-21"}"#,
        r#"{"time":"2026-09-22","v":1}"#,
        "{}",
    ];
    let b = [
        r#"{"in":{"y": [2.0], "x":1},"time":"2026-09-20T10:00:00Z"}"#,
        r#"{"time":"2026-09-22","v":2}"#,
    ];
    fs::write(forwarder.folder().join("a"), a.join("\n")).unwrap();
    fs::write(forwarder.folder().join("b"), b.join("\n")).unwrap();
    let days = |period: &[&str], code| {
        let finished = forwarder.admin(&[&["parity", "a", "b"], period].concat());
        assert_eq!(finished.code, Some(code), "{finished:?}");
        Vec::from_iter(
            finished
                .stdout
                .lines()
                .filter(|it| it.starts_with("day "))
                .map(String::from),
        )
    };
    let differing = [
        "day 2026-09-21: 1 row in A, 0 in B",
        "day 2026-09-22: 1 row in A, 1 in B, and their values differ",
    ];
    assert_eq!(days(&[], 1), differing);
    assert_eq!(
        days(&["--since", "2026-09-22T00:00:00Z"], 1),
        differing[1..]
    );
    assert!(days(&["--until", "2026-09-21"], 0).is_empty());
    days(&["--since", "1h", "--until", "2h"], 2);
    days(&["--since", "5"], 2);
}

#[test]
fn a_period_that_no_row_has_a_time_for_is_no_agreement() {
    let forwarder = Forwarder::prepare(&Config::new().publish_to_file("out"));
    for (name, point) in [("a", r#"{"ts":1}"#), ("b", r#"{"ts":2}"#)] {
        std::fs::write(forwarder.folder().join(name), point).unwrap();
    }
    let compared = forwarder.admin(&["parity", "a", "b", "--until", "15m"]);
    assert!(
        compared.code == Some(1) && compared.stderr.contains("--time-fields"),
        "{compared:?}"
    );
}

#[test]
fn a_comparison_of_no_rows_is_no_agreement() {
    let forwarder = Forwarder::prepare(&Config::new().publish_to_file("out"));
    fs::write(forwarder.folder().join("old"), points(0..5).join("\n")).unwrap();
    fs::write(forwarder.folder().join("empty"), "").unwrap();
    for (arguments, cause) in [
        (
            &["old", "old", "--since", "2999-01-01"][..],
            "all 10 rows are outside",
        ),
        (&["empty", "empty"], "both outputs are empty"),
    ] {
        let finished = forwarder.admin(&[&["parity"], arguments].concat());
        assert_eq!(finished.code, Some(1), "{finished:?}");
        assert!(finished.stderr.contains(cause), "{finished:?}");
        assert!(!finished.stdout.contains("the same points"));
    }
}

#[test]
fn key_fields_may_have_colons_between_them() {
    let forwarder = Forwarder::prepare(&Config::new().publish_to_file("out"));
    fs::write(forwarder.folder().join("a"), points(0..2).join("\n")).unwrap();
    fs::write(forwarder.folder().join("b"), points(0..1).join("\n")).unwrap();
    let finished = forwarder.admin(&["parity", "a", "b", "--key-fields", "deviceId:objectId"]);
    assert!(
        finished.stdout.contains("key 2:20: 1 row in A, 0 in B"),
        "{finished:?}"
    );
}
