//! Records as Confluent's serializers write them, by every way that a record is read.
//!
//! Apicurio has no contexts, GUIDs or soft deletion, so a stand-in plays Confluent's registry.

use std::fs;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use sdp_harness::{
    Config, Forwarder, Message, PATIENCE, Reply, StandIn, wait_until, with_schema_id,
};
use serde_json::{Value, json};

use crate::source::{reading, source};
use crate::topic::{NEVER, OUT, Topic};

const HEADER: &str = "__value_schema_id";
const GUID_OF_SITE: &str = "/schemas/guids/0a0a0a0a-0a0a-0a0a-0a0a-0a0a0a0a0a0a";
const GUID_OF_SIX: &str = "/schemas/guids/0b0b0b0b-0b0b-0b0b-0b0b-0b0b0b0b0b0b";

/// Our subject is in the context `prod`. The default context has other schemas under the same ids
/// and names, and all that `prod`'s schemas refer to is soft-deleted.
struct Registry {
    server: StandIn,
    is_up: Arc<AtomicBool>,
}

impl Registry {
    fn start() -> Self {
        let is_up = Arc::new(AtomicBool::new(true));
        let answers = is_up.clone();
        let server = StandIn::start(move |asked| match version_at(&asked.path) {
            _ if !answers.load(SeqCst) => Reply::new(503, ""),
            Some(version) => Reply::new(200, version),
            None => Reply::new(404, ""),
        });
        Self { server, is_up }
    }

    fn yaml(&self) -> String {
        let url = self.server.url();
        format!("schema: {{registry: {{url: '{url}', subject: ':.prod:sdp-value'}}}}")
    }

    fn checks(&self, config: Config) -> Config {
        config.env("NO_PROXY", "127.0.0.1").forwarder(&self.yaml())
    }
}

fn version_at(path: &str) -> Option<Value> {
    let record = |name, kind, fields: &[&str]| {
        let fields = fields.iter().map(|it| json!({"name": it, "type": kind}));
        json!({"type": "record", "name": name, "fields": Vec::from_iter(fields)})
    };
    let to = |name, subject| json!([{"name": name, "subject": subject, "version": 1}]);
    let (path, query) = path.split_once('?').unwrap_or((path, ""));
    let is_in_prod = query == "subject=%3A.prod%3Asdp-value";
    let (shows_deleted, none) = (query == "deleted=true", json!([]));
    let (kind, schema, references) = match path {
        "/subjects/:.prod:sdp-value/versions/latest" => {
            let schema = json!({"properties": {"id": {"$ref": "id.json"}}});
            ("JSON", schema, to("id.json", "id"))
        }
        "/subjects/:.prod:id/versions/1" if shows_deleted => (
            "JSON",
            json!({"$ref": "most.json"}),
            to("most.json", ":.common:most"),
        ),
        "/subjects/:.common:most/versions/1" => ("JSON", json!({"maximum": 9}), none),
        "/subjects/id/versions/1" => ("JSON", json!({"maximum": 99}), none),
        "/schemas/ids/1" if is_in_prod => ("AVRO", record("p", "long", &["id"]), none),
        "/schemas/ids/1" => ("AVRO", record("p", "long", &["wrong"]), none),
        "/schemas/ids/2" if is_in_prod => {
            ("AVRO", record("p", "Site", &["at"]), to("Site", "site"))
        }
        GUID_OF_SITE => ("AVRO", record("p", "Site", &["at"]), to("Site", "site")),
        GUID_OF_SIX => (
            "AVRO",
            record("p", "long", &["a", "b", "c", "d", "e", "id"]),
            none,
        ),
        "/subjects/:.prod:site/versions/1" if shows_deleted => {
            ("AVRO", record("Site", "string", &["name"]), none)
        }
        "/subjects/site/versions/1" => ("AVRO", record("Site", "string", &["wrong"]), none),
        _ => return None,
    };
    Some(json!({"schemaType": kind, "schema": schema.to_string(), "references": references}))
}

struct Case {
    header: Option<Vec<u8>>,
    value: Vec<u8>,
    /// Its point, or a part of its dead letter's cause.
    outcome: Result<&'static str, &'static str>,
}

fn cases() -> Vec<Case> {
    let prefixed = |id, value: &[u8], outcome| Case {
        header: None,
        value: with_schema_id(id, value),
        outcome,
    };
    let headed = |header: Vec<u8>, value: &[u8], outcome| Case {
        header: Some(header),
        value: value.into(),
        outcome,
    };
    let guid = |byte| [&[1][..], &[byte; 16]].concat();
    let six = r#"{"a":0,"b":0,"c":0,"d":0,"e":-1,"id":4}"#;
    vec![
        prefixed(1, b"\x02", Ok(r#"{"id":1}"#)),
        prefixed(2, b"\x06ams", Ok(r#"{"at":{"name":"ams"}}"#)),
        prefixed(7, br#"{"id":2}"#, Ok(r#"{"id":2}"#)),
        prefixed(7, br#"{"id":10}"#, Err("field /id")),
        headed(guid(0x0a), b"\x06fra", Ok(r#"{"at":{"name":"fra"}}"#)),
        // This datum is also a prefix with id 1, and a datum of that schema.
        headed(guid(0x0b), b"\0\0\0\0\x01\x08", Ok(six)),
        // This one is also a blank line.
        headed(with_schema_id(1, b""), b"\n", Ok(r#"{"id":5}"#)),
        headed(with_schema_id(1, b""), b"\x14", Err("field /id")),
        headed(guid(0x0c), br#"{"id":6}"#, Ok(r#"{"id":6}"#)),
        headed(guid(0x0d), b"\x02", Err("no Avro schema of that id")),
        headed(
            vec![1, 2],
            &with_schema_id(1, b"\x02"),
            Err("header __value_schema_id"),
        ),
    ]
}

fn good_cases() -> Vec<Case> {
    cases()
        .into_iter()
        .filter(|it| it.outcome.is_ok())
        .collect()
}

fn points_of(cases: &[Case]) -> Vec<&'static str> {
    cases.iter().filter_map(|it| it.outcome.ok()).collect()
}

fn produce(address: SocketAddr, topic: &str, cases: &[Case]) {
    let producer: BaseProducer = rdkafka::ClientConfig::new()
        .set("bootstrap.servers", address.to_string())
        .set("enable.idempotence", "true")
        .create()
        .unwrap();
    for Case { header, value, .. } in cases {
        let headers = header.iter().map(|it| Header {
            key: HEADER,
            value: Some(it),
        });
        let headers = headers.fold(OwnedHeaders::new(), OwnedHeaders::insert);
        let record = BaseRecord::<(), _>::to(topic)
            .payload(value)
            .headers(headers);
        producer.send(record).map_err(|(error, _)| error).unwrap();
    }
    producer.flush(PATIENCE).unwrap();
}

/// Each point is a line of the file.
fn batching() -> Config {
    (Config::new().batching(1, NEVER).publish_to_file(OUT)).sdp("batch-format: ndjson")
}

#[track_caller]
fn assert_outcomes(forwarder: &Forwarder, cases: &[Case]) {
    wait_until("an outcome for each record", || {
        forwarder.written(OUT).len() + forwarder.status(OUT).dead_points as usize >= cases.len()
    });
    assert_eq!(forwarder.written(OUT), points_of(cases));
    let letters = forwarder.admin(&["dead", "list", OUT]).stdout;
    let causes = Vec::from_iter(cases.iter().filter_map(|it| it.outcome.err()));
    for cause in &causes {
        let expected = causes.iter().filter(|it| *it == cause).count();
        assert_eq!(letters.matches(cause).count(), expected, "{letters}");
    }
}

#[test]
fn the_listener_reads_contexts_headers_deleted_references_and_prefixed_json() {
    let registry = Registry::start();
    let forwarder = Forwarder::run(&registry.checks(batching()));
    produce(forwarder.kafka_address(), OUT, &cases());
    assert_outcomes(&forwarder, &cases());
}

#[test]
fn a_source_reads_them_and_so_does_parity() {
    let (registry, topic) = (Registry::start(), Topic::new());
    let source = source(&topic.kafka, &topic.name, &registry.yaml());
    let config = batching().env("NO_PROXY", "127.0.0.1");
    let forwarder = Forwarder::run(&config.forwarder(&format!("sources: [{source}]")));
    produce(topic.kafka.address(), &topic.name, &good_cases());
    assert_outcomes(&forwarder, &good_cases());
    let compared = forwarder.admin(&["parity", &topic.name, OUT]);
    assert_eq!(compared.code, Some(0), "{compared:?}");

    produce(topic.kafka.address(), &topic.name, &cases());
    assert_outcomes(
        &forwarder,
        &Vec::from_iter(good_cases().into_iter().chain(cases())),
    );
}

#[test]
fn they_are_read_after_waiting_unchecked_through_a_kill() {
    let registry = Registry::start();
    registry.is_up.store(false, SeqCst);
    let mut forwarder = Forwarder::run(&registry.checks(batching()));
    produce(forwarder.kafka_address(), OUT, &cases());
    assert_eq!(forwarder.written(OUT).len(), 0);
    forwarder.kill();
    registry.is_up.store(true, SeqCst);
    forwarder.start();
    assert_outcomes(&forwarder, &cases());
}

#[test]
fn they_are_read_when_their_dead_letters_are_retried() {
    let registry = Registry::start();
    let mut forwarder = Forwarder::run(&batching().kafka_listener("format: avro"));
    produce(forwarder.kafka_address(), OUT, &cases());
    assert_eq!(forwarder.status(OUT).dead_points as usize, cases().len());
    let letters = forwarder.admin(&["dead", "list", OUT]).stdout;
    assert!(
        letters.contains("set schema.registry, as its header"),
        "{letters}"
    );

    forwarder.configure(&registry.checks(batching()));
    for command in [&["reload"][..], &["dead", "retry", OUT]] {
        assert_eq!(forwarder.admin(command).code, Some(0));
    }
    assert_outcomes(&forwarder, &cases());
}

#[test]
fn with_batching_off_they_go_on_unchanged_from_the_listener_and_from_a_source() {
    let (registry, input, output) = (Registry::start(), Topic::new(), Topic::new());
    let config = reading(output.config(), &input.kafka, &input.name);
    let forwarder = Forwarder::run(&registry.checks(config));
    produce(forwarder.kafka_address(), OUT, &cases());
    produce(input.kafka.address(), &input.name, &cases());

    let sent = Vec::from_iter(good_cases().into_iter().map(|it| (it.header, it.value)));
    let parts = |message: Message| {
        let header = message.headers.into_iter().find(|(name, _)| name == HEADER);
        (header.and_then(|(_, value)| value), message.value.unwrap())
    };
    let arrived = output.wait_messages(2 * sent.len()).into_iter().map(parts);
    assert_eq!(Vec::from_iter(arrived), [&sent[..], &sent].concat());
}

#[cfg(feature = "parquet")]
#[test]
fn a_backlog_that_was_queued_as_bytes_is_read_by_its_registry_for_a_lake() {
    let registry = Registry::start();
    let config = Config::new().forwarder("shutdown-timeout-ms: 1000");
    let mut forwarder = Forwarder::run(&config.clone().publish_to_nobody(OUT));
    produce(forwarder.kafka_address(), OUT, &good_cases());
    forwarder.stop();

    // Every datum of one byte fits this schema too.
    let fitting =
        json!({"type": "record", "name": "p", "fields": [{"name": "wrong", "type": "long"}]});
    fs::write(forwarder.folder().join("p.avsc"), fitting.to_string()).unwrap();
    let lake = "type: parquet\ntopic: sdp\npath: lake\nflush-max-wait-ms: 10";
    let config = config
        .publisher(OUT, lake)
        .kafka_listener("avro-schema: p.avsc");
    forwarder.configure(&registry.checks(config));
    forwarder.start();
    forwarder.wait_drained(OUT);
    let expected = points_of(&cases()).join("\n");
    fs::write(forwarder.folder().join("expected"), expected).unwrap();
    let compared = forwarder.admin(&["parity", OUT, "expected"]);
    assert_eq!(compared.code, Some(0), "{compared:?}");
}

#[test]
fn prefixed_json_needs_no_registry_and_outlasts_an_export() {
    let records = [
        with_schema_id(7, b"{\"id\":\n1}\n"),
        with_schema_id(7, b"{}"),
    ];
    let cases = records.map(|value| Case {
        header: None,
        value,
        outcome: Ok(""),
    });
    let forwarder = Forwarder::run(&batching().kafka_listener("format: json"));
    assert_eq!(forwarder.admin(&["pause", OUT]).code, Some(0));
    produce(forwarder.kafka_address(), OUT, &cases);
    assert_eq!(forwarder.admin(&["export", OUT]).stdout, "{\"id\":1}\n{}\n");

    let (second, exported) = (
        Forwarder::prepare(&batching()),
        forwarder.admin(&["export", OUT, "--records"]),
    );
    fs::write(second.folder().join("records"), exported.stdout).unwrap();
    let fed = second.execute(&["run", "--input", "records", "--records"]);
    assert_eq!(fed.code, Some(0), "{fed:?}");
    assert_eq!(second.written(OUT), [r#"{"id":1}"#, "{}"]);
}
