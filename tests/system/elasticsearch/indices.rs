//! Which index a point goes to, and as what.

use sdp_harness::{Broker, Config, Forwarder, Kafka, OpenSearch, points, wait_until};
use serde_json::{Value, json};

use super::{OUT, expect_check, straight_to, template_for, templated, wait_for_error_with};
use crate::source::{doubled, reading};

#[test]
fn a_point_goes_to_the_index_of_its_own_day_with_its_own_bytes() {
    let search = OpenSearch::shared();
    let name = templated(&search);
    let config = straight_to(&search, &format!("{name}-%Y.%m.%d")).sdp("batch-compression: gzip");
    let forwarder = Forwarder::run(&config);
    let checked = expect_check(&forwarder, 0, "yet; the first point creates it");
    assert!(format!("{checked:?}").contains("set input-topics"));
    let dated = [
        (
            "2026.09.21",
            r#"{"time":1790000000.5,"value":"18446744073709551615","n":1.10}"#,
        ),
        (
            "2026.01.01",
            r#"{"time":"2026-01-02T00:30:00+02:00","value":"NaN","deviceIp":""}"#,
        ),
        (
            "1999.12.31",
            r#"{"timestamp":946684799000,"note":"\n{\"delete\":{\"_id\":\"1\"}}\n"}"#,
        ),
    ];
    forwarder.send(&dated.map(|(_, point)| point.to_owned()));
    forwarder.send(&["{}".into()]);
    forwarder.wait_drained(OUT);

    for (day, point) in dated {
        let documents = search.points(&format!("{name}-{day}"));
        assert_eq!(Vec::from_iter(documents.iter().map(|it| &*it.1)), [point]);
    }
    assert_eq!(search.count(&format!("{name}-*")), 4);
    assert_eq!(forwarder.metric(&["undated_points_total"]), 1.0);
}

#[test]
fn a_data_stream_holds_points_back_until_they_get_a_timestamp() {
    let search = OpenSearch::shared();
    let name = search.unique_name();
    let mut template = template_for(&name);
    template["data_stream"] = json!({});
    search.call("PUT", &format!("/_index_template/{name}"), template);
    search.call("PUT", &format!("/_data_stream/{name}"), Value::Null);
    let config = straight_to(&search, &name).publisher(OUT, "add-timestamp: false");
    let mut forwarder = Forwarder::run(&config);
    expect_check(&forwarder, 0, "is a data stream; set add-timestamp");
    let sent = points(0..1);
    forwarder.send(&sent);
    wait_for_error_with(&forwarder, "set add-timestamp to true");

    forwarder.configure(&config.publisher(OUT, "add-timestamp: true"));
    assert_eq!(forwarder.admin(&["reload"]).code, Some(0));
    forwarder.wait_drained(OUT);
    let expected = format!(
        r#"{{"@timestamp":"2026-09-21T14:13:20.000Z",{}"#,
        &sent[0][1..]
    );
    assert_eq!(search.documents(&name)[0].1, expected);

    // None of these may hold up the queue.
    let deep = format!(r#"{{"{}":1}}"#, ["a"; 30].join("."));
    let bad = [
        r#"{"@timestamp":null}"#,
        r#"{"@timestamp":[1,2]}"#,
        r#"{"a":1,"a.b":2}"#,
        r#"{"c":[1,"x",{}]}"#,
        r#"{"d":1,"d":2}"#,
        r#"{"":1}"#,
        r#"{".":1}"#,
        r#"{"e..f":1}"#,
        r#"{"g":1e999}"#,
        r#"{"h":99999999999999999999999}"#,
        &deep,
    ];
    forwarder.send(&bad.map(String::from));
    forwarder.wait_drained(OUT);
    let dead = forwarder.status(OUT).dead_points;
    assert!(dead >= 5 && dead + search.count(&name) == 1 + bad.len() as u64);
}

#[test]
fn a_replay_makes_no_second_document() {
    let search = OpenSearch::shared();
    let index = templated(&search);
    let forwarder = Forwarder::run(&straight_to(&search, &index).queue("retain-ms: 3600000"));
    forwarder.send(&points(0..2000));
    forwarder.wait_drained(OUT);
    let some = json!({"query": {"term": {"deviceId": 1}}});
    assert_eq!(search.count(&index), 2000);
    let found = search.call("POST", &format!("/{index}/_search?size=1"), some);
    let id = found["hits"]["hits"][0]["_id"].as_str().unwrap();
    search.call("DELETE", &format!("/{index}/_doc/{id}"), Value::Null);
    assert_eq!(search.count(&index), 1999);

    assert_eq!(
        forwarder.admin(&["replay", OUT, "--since", "1h"]).code,
        Some(0)
    );
    assert_eq!(search.count(&index), 2000);
}

#[test]
fn a_day_that_was_deleted_behind_a_source_comes_back_by_a_replay_and_no_other_is_doubled() {
    let (search, mut kafka) = (OpenSearch::shared(), Kafka::shared());
    let (name, topic) = (templated(&search), kafka.create_topic(1));
    let retaining = Config::new().queue("retain-ms: 3600000").batching(7, 10);
    let upstream = Forwarder::run(&retaining.publish_to("out", &kafka, &topic));
    let config = straight_to(&search, &format!("{name}-%d"));
    let forwarder = Forwarder::run(&reading(config, &kafka, &topic));
    let indexed_after = |read: f64| {
        wait_until("the source", || {
            let count = |name| forwarder.metric(&[name]);
            count("accepted_points_total") + count("source_resent_points_total") == read
        });
        forwarder.wait_drained(OUT);
        search.count(&format!("{name}-*"))
    };
    let in_three_days = |serial: u64| {
        let time = 1_790_000_000 + serial % 3 * 86_400;
        format!(r#"{{"deviceId":{serial},"time":{time}}}"#)
    };
    upstream.send(&Vec::from_iter((0..30).map(in_three_days)));
    assert_eq!(indexed_after(30.0), 30);
    let originals = kafka.read(&topic);

    search.call("DELETE", &format!("/{name}-22"), json!(null));
    upstream.wait_drained("out");
    upstream.admin(&["replay", "out", "--since", "1h"]);
    assert_eq!(indexed_after(60.0), 30);

    kafka.produce_again(&topic, &doubled(&originals));
    assert_eq!(indexed_after(120.0), 60);
}
