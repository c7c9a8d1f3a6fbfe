//! The lake's rows tell what it holds, whatever has happened to its files.

use std::fs;

use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use sdp_harness::{Broker, Forwarder, Kafka, PATIENCE};

use super::{QUICK, dated, files, lake, query, replay_all, run_python, wait_read};
use crate::source::reading;

const COUNT: &str = "SELECT count(*), count(DISTINCT indicatorId), count(DISTINCT (_sdp_stream, _sdp_number)) FROM lake";

/// Leaves a file for each day, sorted by device. With `in_place`, it has the name of one that it replaces.
pub fn compact(forwarder: &Forwarder, in_place: bool) {
    let code = "import duckdb, pathlib, sys
for day in pathlib.Path('lake/sdp').glob('*/*/*'):
    old = sorted(day.glob('*.parquet'))
    rows = f\"read_parquet('{day}/*.parquet', hive_partitioning = false, union_by_name = true)\"
    duckdb.sql(f\"COPY (FROM {rows} ORDER BY deviceId) TO 'new' (FORMAT parquet)\")
    for file in old: file.unlink()
    pathlib.Path('new').rename(old[0] if IN_PLACE else day / 'compacted.parquet')";
    run_python(
        forwarder,
        &code.replace("IN_PLACE", if in_place { "True" } else { "False" }),
    );
}

#[test]
fn a_replay_adds_no_row_after_other_time_fields_new_names_or_a_compaction() {
    let config =
        |more| lake(&format!("{QUICK}\nflush-size: 300\n{more}")).queue("retain-ms: 3600000");
    let mut forwarder = Forwarder::run(&config(""));
    for serials in [0..500, 500..1000] {
        serials
            .step_by(100)
            .for_each(|it| forwarder.send(&dated(it..it + 100)));
        forwarder.wait_drained("lake");
        forwarder.restart();
    }
    forwarder.configure(&config("time-fields: [polled, time]"));
    forwarder.restart();
    let changes: [&dyn Fn(); 4] = [
        &|| {},
        &|| compact(&forwarder, true),
        &|| {
            files(&forwarder)
                .iter()
                .for_each(|it| fs::rename(it, it.with_file_name("a.parquet")).unwrap())
        },
        &|| compact(&forwarder, false),
    ];
    for change in changes {
        change();
        let before = files(&forwarder);
        replay_all(&forwarder);
        assert_eq!(files(&forwarder), before);
    }
    fs::remove_file(&files(&forwarder)[1]).unwrap();
    replay_all(&forwarder);
    assert_eq!(query(&forwarder, COUNT), "1000 1000 1000");
}

#[test]
fn a_reset_of_the_group_adds_no_row_after_a_compaction_with_or_without_the_claims() {
    let mut kafka = Kafka::shared();
    let topic = kafka.create_topic(3);
    let config = lake(&format!("{QUICK}\nflush-size: 200"));
    let mut forwarder = Forwarder::run(&reading(config, &kafka, &topic));
    kafka.produce(&topic, 3, &dated(0..500));
    kafka.produce(&topic, 2, &dated(500..1000));
    wait_read(&forwarder, 1000);
    for (total, in_place, loses_claims) in [
        (1100, false, false),
        (1200, true, false),
        (1300, false, true),
        (1400, false, false),
    ] {
        forwarder.stop();
        compact(&forwarder, in_place);
        // Version 0.1 gave its files such names.
        for file in files(&forwarder).iter().filter(|_| total == 1400) {
            fs::rename(file, file.with_file_name("p0-0-0-0-0.parquet")).unwrap();
        }
        if loses_claims {
            fs::remove_dir_all(forwarder.folder().join("lake/.sdp")).unwrap();
        }
        kafka.produce(&topic, 3, &dated(total - 100..total));
        kafka.rewind(&topic);
        forwarder.start();
        wait_read(&forwarder, total);
        assert_eq!(query(&forwarder, COUNT), format!("{total} {total} {total}"));
    }
}

#[test]
fn a_sources_row_has_its_records_key_and_keeps_that_and_its_id_through_a_rewrite() {
    let mut kafka = Kafka::shared();
    let topic = kafka.create_topic(1);
    let mut client = rdkafka::ClientConfig::new();
    let producer: BaseProducer = client
        .set("bootstrap.servers", kafka.address().to_string())
        .create()
        .unwrap();
    let records: [(&[u8], _); 3] = [
        (b"a", r#"{"id":0}"#),
        (b"b", r#"[{"id":1},{"id":2}]"#),
        (b"\xff\0", r#"{"id":3}"#),
    ];
    for (key, body) in records {
        producer
            .send(BaseRecord::to(&topic).key(key).payload(body))
            .unwrap();
    }
    producer.flush(PATIENCE).unwrap();
    kafka.produce(&topic, 1, &[r#"{"id":4}"#]);
    let mut forwarder = Forwarder::run(&reading(lake(QUICK), &kafka, &topic));
    wait_read(&forwarder, 5);
    forwarder.stop();
    let rows = "SELECT _sdp_number, _sdp_key, _sdp_key_hex FROM lake ORDER BY id";
    let expected = "0 a None\n1000000 b None\n1000001 b None\n2000000 None ff00\n3000000 None None";
    assert_eq!(query(&forwarder, rows), expected);

    let stream = query(&forwarder, "SELECT DISTINCT _sdp_stream FROM lake");
    let old = Vec::from_iter(
        files(&forwarder)
            .iter()
            .map(|it| it.to_str().unwrap().replace("/lake/", "/old/")),
    );
    fs::rename(
        forwarder.folder().join("lake"),
        forwarder.folder().join("old"),
    )
    .unwrap();
    forwarder.configure(&lake(""));
    for file in old.iter().chain(&old) {
        assert_eq!(forwarder.execute(&["run", "--input", file]).code, Some(0));
    }
    assert_eq!(query(&forwarder, rows), expected);
    assert_eq!(
        query(&forwarder, "SELECT DISTINCT _sdp_stream FROM lake"),
        stream
    );
}
