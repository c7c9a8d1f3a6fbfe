//! `admin parity`.

use std::fs;

use sdp_harness::{Broker, Config, Forwarder, Kafka, points};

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
