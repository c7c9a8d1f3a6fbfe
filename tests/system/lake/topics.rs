//! `topic: "{topic}"`: a table for each topic that points come on.

use std::fs;

use sdp_harness::Forwarder;

use super::{QUICK, feed, lake, run_python};
use crate::listener::clients::Client;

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
