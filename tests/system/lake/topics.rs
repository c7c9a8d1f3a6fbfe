//! `topic: "{topic}"`: a table for each topic that points come on.

use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use sdp_harness::{Forwarder, Kafka, SchemaRegistry, point, wait_until, with_schema_id};
use serde_json::json;

use super::delta::delta_rs;
use super::{QUICK, feed, lake, run_python, spark};
use crate::listener::clients::Client;
use crate::source::patterns::matching;

#[test]
fn senders_points_go_to_the_table_of_their_topic_and_those_without_one_to_the_publishers() {
    let config = lake(&format!(
        "{QUICK}\ntopic: 'raw-{{topic}}'\ninput-topics: [a, b]"
    ));
    let mut forwarder = Forwarder::prepare(&config.forwarder("schema: {file: schema.json}"));
    let schema = forwarder.folder().join("schema.json");
    fs::write(&schema, r#"{"properties": {"id": {"maximum": 5}}}"#).unwrap();
    forwarder.start();
    forwarder.admin(&["pause", "lake"]);
    Client::Sarama.send(
        forwarder.kafka_address(),
        "a",
        &[r#"{"id":1}"#.into(), r#"{"id":9}"#.into()],
        "",
    );
    assert_eq!(forwarder.http().post("?topic=b", r#"{"id":2}"#).status, 200);
    forwarder.send(&[r#"{"id":3}"#.into()]);
    forwarder.stop();
    fs::write(&schema, "{}").unwrap();
    assert_eq!(forwarder.admin(&["dead", "retry", "lake"]).code, Some(0));
    forwarder.admin(&["resume", "lake"]);
    feed(&forwarder, r#"{"id":4}"#);
    let rows = "SELECT parse_path(filename)[2], list(id ORDER BY id) FROM 'lake/*/*/*/*/*.parquet' GROUP BY 1 ORDER BY 1";
    assert_eq!(
        run_python(
            &forwarder,
            &format!("import duckdb; print(duckdb.sql({rows:?}).fetchall())")
        ),
        "[('raw-a', [1, 9]), ('raw-b', [2]), ('raw-lake', [3, 4])]"
    );
}

const TOPICS: u64 = 33;
const ROUNDS: u64 = 4;
const RECORDS_A_ROUND: u64 = 600;

/// Each topic has a schema of its own in the registry: every third is Avro, and the others JSON.
/// Returns what makes its record `n`.
fn register(
    registry: &SchemaRegistry,
    topic: &str,
    number: u64,
) -> impl Fn(u64) -> Vec<u8> + use<> {
    let (subject, own) = (format!("{topic}-value"), format!("own{number}"));
    let avro_id = number.is_multiple_of(3).then(|| {
        let days = json!({"type": "array", "items": {"type": "int", "logicalType": "date"}});
        let fields = json!([{"name": "n", "type": "long"}, {"name": own, "type": days}]);
        registry.register_avro(
            &subject,
            &json!({"type": "record", "name": "r", "fields": fields}),
            &[],
        )
    });
    if avro_id.is_none() {
        let days = json!({"type": "array", "items": {"type": "string", "format": "date"}});
        registry.register_json(
            &subject,
            &json!({"properties": {"n": {"type": "integer"}, &own: days}}),
            &[],
        );
    }
    move |n| match avro_id {
        // The long takes two bytes, whatever its size.
        Some(id) => with_schema_id(id, &[(n << 1) as u8 | 0x80, (n >> 6) as u8, 2, 2, 0]),
        None => point(n)
            .replacen('{', &format!(r#"{{"n":{n},"{own}":["1970-01-02"],"#), 1)
            .into(),
    }
}

/// The topics' names are `prefix`, a dot and a number. `folder` gets the lake.
fn fill_tables(prefix: &str, folder: &Path) {
    let (kafka, registry) = (Kafka::shared(), SchemaRegistry::shared());
    let topics = Vec::from_iter((0..TOPICS).map(|it| format!("{prefix}.{it:02}")));
    topics.iter().for_each(|it| kafka.create_named_topic(it, 2));
    let records = Vec::from_iter(
        (0..)
            .zip(&topics)
            .map(|(at, it)| register(&registry, it, at)),
    );
    let source = matching(
        &kafka,
        prefix,
        &format!("schema: {{registry: {{url: '{}'}}}}", registry.url()),
    );
    let settings = format!(
        "path: {}/lake\ntopic: '{{topic}}'\ntable-format: delta\nflush-max-wait-ms: 700",
        folder.display()
    );
    let config = || {
        (lake(&settings).env("NO_PROXY", "127.0.0.1")).forwarder(&format!("sources: [{source}]"))
    };
    let mut pair = [(); 2].map(|()| Forwarder::run(&config()));
    let total =
        |pair: &[Forwarder], metric| pair.iter().map(|it| it.metric(&[metric])).sum::<f64>() as u64;
    let all_once = Vec::from_iter(
        topics
            .iter()
            .map(|it| format!("{it} {0} {0}", ROUNDS * RECORDS_A_ROUND)),
    )
    .join("\n");
    let (mut rng, mut peak, is_done) = (fastrand::Rng::with_seed(33), 0, AtomicBool::new(false));
    let removed = std::thread::scope(|scope| {
        let tending = scope.spawn(|| {
            let (mut removed, deadline) =
                (0, std::time::Instant::now() + 3 * sdp_harness::PATIENCE);
            while !is_done.load(SeqCst) && std::time::Instant::now() < deadline {
                removed += delta_rs(folder, &["tend", "lake"]).parse::<u64>().unwrap();
                std::thread::sleep(Duration::from_secs(1));
            }
            removed
        });
        for round in 0..ROUNDS {
            let before = total(&pair, "stored_points_total");
            for (topic, record) in topics.iter().zip(&records) {
                let numbers = round * RECORDS_A_ROUND..(round + 1) * RECORDS_A_ROUND;
                kafka.produce(topic, 2, &Vec::from_iter(numbers.map(record)));
            }
            wait_until("some reading", || {
                total(&pair, "stored_points_total") > before + 5000
            });
            std::thread::sleep(Duration::from_millis(rng.u64(..700)));
            let one = &mut pair[round as usize % 2];
            peak = peak.max(one.peak_memory_bytes());
            one.kill();
            fs::remove_dir_all(one.queue_dir()).unwrap();
            one.start();
        }
        is_done.store(true, SeqCst);
        tending.join().unwrap()
    });
    assert!(removed > 0, "nothing was compacted meanwhile");
    let count = || delta_rs(folder, &["count", "lake"]);
    let last = format!(" {}", ROUNDS * RECORDS_A_ROUND);
    wait_until("every record", || {
        count().lines().filter(|it| it.ends_with(&last)).count() == topics.len()
    });
    assert_eq!(count(), all_once);

    peak = pair
        .iter()
        .map(Forwarder::peak_memory_bytes)
        .fold(peak, u64::max);
    pair.iter_mut().for_each(Forwarder::stop);
    delta_rs(folder, &["tend", "lake"]);
    // A member that was killed may not have timed out yet.
    std::thread::sleep(Duration::from_secs(6));
    kafka.rewind(prefix);
    pair.iter_mut().for_each(Forwarder::start);
    wait_until("the second reading", || {
        total(&pair, "repeated_points_total") >= TOPICS * ROUNDS * RECORDS_A_ROUND
    });
    pair.iter().for_each(|it| it.wait_drained("lake"));
    assert_eq!(count(), all_once);
    peak = pair
        .iter()
        .map(Forwarder::peak_memory_bytes)
        .fold(peak, u64::max);
    println!(
        "{removed} files were compacted away meanwhile, and the peak was {} MiB",
        peak >> 20
    );
    assert!(peak <= 256 << 20);
    for (table, own) in [(&topics[0], "own0"), (&topics[1], "own1")] {
        let asked = format!("SELECT DISTINCT COLUMNS('^own'), typeof({own}) FROM lake");
        let found = delta_rs(folder, &["query", &format!("lake/{table}"), &asked]);
        assert_eq!(found, "[datetime.date(1970, 1, 2)] DATE[]");
    }
}

#[test]
fn thirty_three_topics_make_as_many_tables_with_each_record_once_through_lost_disks_compaction_and_a_reset()
 {
    fill_tables("tables", tempfile::tempdir().unwrap().path());
}

#[test]
#[ignore = "it fetches Spark; `make test-spark` runs it"]
fn spark_reads_one_of_the_thirty_three_tables() {
    let folder = tempfile::tempdir().unwrap();
    fill_tables("spark", folder.path());
    let code = "import sys, pathlib, engines
rows = engines.by_spark(pathlib.Path(sys.argv[1]))
print(len(rows), len({row['n'] for row in rows}))";
    let mut spark = spark();
    spark
        .args(["-B", "-c", code])
        .arg(folder.path().join("lake/spark.01"))
        .env("PYTHONPATH", super::SCRIPTS);
    assert_eq!(
        sdp_harness::run_ok(&mut spark).trim(),
        format!("{0} {0}", ROUNDS * RECORDS_A_ROUND)
    );
}
