//! With default settings, a query gives what the points say.

use std::collections::BTreeMap;
use std::fs;

use sdp_harness::{Forwarder, Search, point};
use serde_json::{Value, json};

use super::{OUT, ask, straight_to};
use crate::listener::clients::Client;
use crate::manual::example;

on_both_servers!(
    sdps_points_in_json_and_in_avro_give_the_numbers_of_the_input,
    every_form_of_a_time_gives_its_instant,
    other_fields_keep_their_fractions_and_their_ids,
);

/// 2026-09-21, 14:00 UTC.
const FIRST_HOUR: u64 = 1_789_999_200;
const INDICATORS: [&str; 2] = ["ifHCInOctets", "temperature"];

struct Reading {
    device: String,
    indicator: &'static str,
    time: u64,
    value: String,
}

impl Reading {
    /// Two hours of three devices. The values have every length, so that text sorts otherwise, and
    /// more digits than a float holds.
    fn all() -> Vec<Self> {
        let mut rng = fastrand::Rng::with_seed(1);
        let reading = |serial: u64| Self {
            device: format!("ams-edge-{}.example.net", serial % 3),
            indicator: INDICATORS[serial as usize % 2],
            time: FIRST_HOUR + serial,
            value: match (serial % 2, rng.u32(4..48)) {
                (0, bits) => rng.u64(..1 << bits).to_string(),
                _ => format!("{:.15}", rng.f64() * 1000.0 - 40.0),
            },
        };
        (0..7200).map(reading).collect()
    }

    fn point(&self) -> String {
        let mut point: Value = serde_json::from_str(&point(self.time - FIRST_HOUR)).unwrap();
        point["deviceName"] = json!(self.device);
        point["indicatorName"] = json!(self.indicator);
        point["time"] = json!(self.time);
        point["value"] = json!(self.value);
        point.to_string()
    }

    fn number(&self) -> f64 {
        self.value.parse().unwrap()
    }
}

/// The servers estimate a percentile, and state an error of under 1% in its rank.
#[track_caller]
fn assert_95th_percentile(found: &Value, values: &[f64]) {
    let found = found["values"]["95.0"].as_f64().unwrap();
    let rank = values.iter().filter(|it| **it <= found).count() as f64 / values.len() as f64;
    assert!((0.94..=0.96).contains(&rank), "{found} has the rank {rank}");
}

fn sdps_points_in_json_and_in_avro_give_the_numbers_of_the_input(search: &Search) {
    let readings = Reading::all();
    let points = Vec::from_iter(readings.iter().map(Reading::point));
    for encoding in ["", "-avro sdp.avsc"] {
        let name = search.unique_name();
        let forwarder = Forwarder::run(&straight_to(search, &format!("{name}-%Y.%m.%d")));
        Client::Sarama.send(forwarder.kafka_address(), OUT, &points, encoding);
        forwarder.wait_drained(OUT);
        assert!(forwarder.is_healthy());

        let index = format!("{name}-*");
        for indicator in INDICATORS {
            let own = readings.iter().filter(|it| it.indicator == indicator);
            let values = Vec::from_iter(own.map(Reading::number));
            assert_statistics(search, &index, indicator, &values);
        }
        assert_the_manuals_query(search, &index, &readings);
    }
}

fn assert_statistics(search: &Search, index: &str, indicator: &str, values: &[f64]) {
    let query = json!({
        "size": 0,
        "query": {"term": {"indicatorName": indicator}},
        "aggs": {
            "all": {"stats": {"field": "value"}},
            "p95": {"percentiles": {"field": "value", "percents": [95]}},
            "above": {"filter": {"range": {"value": {"gt": 90}}}},
        },
    });
    let found = &ask(search, index, query)["aggregations"];
    let sum: f64 = values.iter().sum();
    for (statistic, expected) in [
        ("count", values.len() as f64),
        ("max", values.iter().copied().fold(f64::MIN, f64::max)),
        ("sum", sum),
        ("avg", sum / values.len() as f64),
    ] {
        // Only the order of the additions may differ. A float would be off by 1e-8.
        let error = found["all"][statistic].as_f64().unwrap() / expected - 1.0;
        assert!(error.abs() < 1e-13, "{statistic} is {expected}: {found}");
    }
    assert_95th_percentile(&found["p95"], values);
    let above = values.iter().filter(|it| **it > 90.0).count();
    assert_eq!(found["above"]["doc_count"], above);
}

fn assert_the_manuals_query(search: &Search, index: &str, readings: &[Reading]) {
    let query = example("docs/elasticsearch.md", "json", "percentiles").text;
    let query = serde_json::from_str(&query).unwrap();
    let mut expected = BTreeMap::<_, Vec<f64>>::new();
    for reading in readings.iter().filter(|it| it.indicator == INDICATORS[0]) {
        let key = (&*reading.device, reading.time / 3600);
        expected.entry(key).or_default().push(reading.number());
    }
    let found = ask(search, index, query);
    let buckets = found["aggregations"]["hourly"]["buckets"]
        .as_array()
        .unwrap();
    assert_eq!(buckets.len(), expected.len());
    for (bucket, ((device, hour), values)) in buckets.iter().zip(expected) {
        let hour = format!("2026-09-21 {}:00", hour % 24);
        assert_eq!(bucket["key"], json!({"device": device, "hour": hour}));
        assert_95th_percentile(&bucket["p95"], &values);
    }
}

fn every_form_of_a_time_gives_its_instant(search: &Search) {
    let (whole, half) = ("2026-09-21T14:13:20.000Z", "2026-09-21T14:13:20.500Z");
    let forms = [
        (r#""time":1790000000"#, whole),
        (r#""time":1790000000.5"#, half),
        (r#""time":1790000000500"#, half),
        (r#""time":"1790000000500000000""#, half),
        (r#""time":1.79E9"#, whole),
        (r#""time":20260921141320"#, whole),
        (r#""time":"2026-09-21T16:13:20.5+02:00""#, half),
        (r#""time":"Mon, 21 Sep 2026 14:13:20 GMT""#, whole),
        (r#""time":"1900-01-01""#, "1900-01-01T00:00:00.000Z"),
        (r#""timestamp":1790000000"#, whole),
        (r#""timestamp":"21/Sep/2026:16:13:20 CEST""#, whole),
        (r#""@timestamp":1790000000.5"#, half),
        (r#""time":0.25,"timestamp":1790000000"#, whole),
        (r#""time":2089092114,"timestamp":1790000000"#, whole),
        (
            r#""time":"2026-09-21 22:13:20 CST","timestamp":1790000000"#,
            whole,
        ),
    ];
    let points = (forms.iter().enumerate()).map(|(id, it)| format!(r#"{{"id":{id},{}}}"#, it.0));
    let mut lines = Vec::from_iter(points);
    lines.push(json!({"Timestamp": half, "Events": [{"id": forms.len()}]}).to_string());
    let expected = Vec::from_iter(forms.iter().map(|it| it.1).chain([half]));

    // The first document decides a field's type, so the number goes first once, and then the text.
    for first in [0, 6] {
        let index = search.unique_name();
        let forwarder = Forwarder::prepare(&straight_to(search, &index));
        lines.rotate_left(first);
        fs::write(forwarder.folder().join("input"), lines.join("\n")).unwrap();
        let finished = forwarder.execute(&["run", "--input", "input"]);
        assert_eq!(finished.code, Some(0), "{finished:?}");

        let query = json!({"size": 100, "sort": ["id"], "fields": ["*"], "docvalue_fields": ["@timestamp"]});
        let found = ask(search, &index, query);
        let hits = found["hits"]["hits"].as_array().unwrap().iter();
        let instants = hits.map(|it| it["fields"]["@timestamp"][0].as_str().unwrap());
        assert_eq!(Vec::from_iter(instants), expected);
    }
}

fn other_fields_keep_their_fractions_and_their_ids(search: &Search) {
    let index = search.unique_name();
    let forwarder = Forwarder::run(&straight_to(search, &index));
    for point in [
        r#"{"order_id":9007199254740992,"total":0,"format":"pdf"}"#,
        r#"{"order_id":9007199254740993,"total":89.1,"format":1}"#,
    ] {
        forwarder.send(&[point.into()]);
        forwarder.wait_drained(OUT);
    }
    let query = json!({
        "query": {"term": {"order_id": 9_007_199_254_740_993_u64}},
        "aggs": {"total": {"sum": {"field": "total"}}},
    });
    let found = ask(search, &index, query);
    assert_eq!(found["hits"]["total"]["value"], 1);
    assert_eq!(found["aggregations"]["total"]["value"], 89.1);
    assert_eq!(search.count(&index), 2);
}
