//! Keys in the wrong place: what still loads, what a start outlives, and what it holds.
//!
//! The system tests put every key in every section.

use super::*;

const KAFKA: &str = "topic: sdp, producer: {bootstrap.servers: b}";
const PULSAR: &str = "type: pulsar, topic: sdp, client: {serviceUrl: 'pulsar://b'}";
const HUB: &str = "type: eventhub, topic: sdp, \
    connection-string: 'Endpoint=sb://a.b/;SharedAccessKeyName=n;SharedAccessKey=k'";
const SPLUNK: &str = "type: splunk, topic: sdp, url: 'https://s', token: t";
const FILE: &str = "type: file, path: out";

/// A file with `default` as its `output.default`, and a publisher for each of `publishers`.
fn output(default: &str, publishers: &[&str]) -> String {
    let entry = |(at, keys)| format!("  - {{name: p{at}, {keys}}}\n");
    let entries: String = publishers.iter().enumerate().map(entry).collect();
    format!("output:\n  default: {{{default}}}\n  publishers:\n{entries}")
}

fn one(base: &str, more: &str) -> String {
    output("", &[&format!("{base}, {more}")])
}

fn kafka_producer(more: &str) -> String {
    format!("topic: sdp, producer: {{bootstrap.servers: b, {more}}}")
}

/// Starts with a file that `check` refuses. Returns whether each destination and source is held.
#[track_caller]
fn held(text: &str) -> Vec<bool> {
    let config = Site::new().read_to_start(text, Purpose::Run).unwrap();
    assert!(!config.refusals.is_empty(), "not refused:\n{text}");
    let destinations = config.publishers.iter().flat_map(|it| it.destinations());
    let of_sources = config.sources.iter().map(|it| it.hold.is_some());
    Vec::from_iter(destinations.map(|it| it.hold.is_some()).chain(of_sources))
}

#[test]
fn sdps_file_may_hold_the_keys_of_all_its_types() {
    let both = "topic: sdp, tenant: t, connection-string: '', version: 2.8.0, filters: [Everything], \
        client: {serviceUrl: 'pulsar://b', useTls: false, tlsTrustCertsFilePath: ca.pem}, \
        producer: {bootstrap.servers: b, compression.type: lz4, compressionType: ZLIB}";
    for kind in ["kafka", "pulsar"] {
        let default = format!(
            "type: {kind}, isLive: true, kafka-producer: {{acks: -1}}, \
             pulsar-producer: {{compressionType: LZ4}}"
        );
        let notices = load(&output(&default, &[both])).notices.concat();
        assert!(!notices.contains("isLive") && !notices.contains("filters"));
    }
    load(&one(KAFKA, "serviceUrl: 'pulsar://b'"));
    load(&one(HUB, "producer: {bootstrap.servers: b}"));
    let sdps = "key-fields: a, kafka-producer: {acks: 1}, colour: red";
    let sections = "nms: {kafka: {topic: raw, url: x}}\nstatus: {http: {enabled: true}}\n";
    load(&(output(sdps, &[SPLUNK]) + sections));
}

#[test]
fn a_type_that_sdp_lacks_has_no_unknown_keys() {
    refuses(
        &one(FILE, "colour: red"),
        "A publisher of type file accepts path",
    );
    refuses(&one(FILE, "tenant: t"), "on a publisher of type pulsar");
    refuses(&one(SPLUNK, "index: main"), "the publisher's `topic`");
    load(&one(FILE, "filters: [Everything], isLive: true"));
}

#[test]
fn a_key_has_an_effect_if_any_destination_that_shares_it_heeds_it() {
    load(&output("dead-letter-topic: dead", &[FILE, KAFKA]));
    load(&one(
        SPLUNK,
        &format!("batch-lanes: 2, fallback: {{{KAFKA}}}"),
    ));
    load(&output(
        "path: spare",
        &[&format!("{KAFKA}, fallback: {{type: file}}")],
    ));
    let with_fallback = format!("dead-letter-topic: dead, fallback: {{{KAFKA}}}");
    refuses(&one(FILE, &with_fallback), "type kafka, pulsar or eventhub");
}

#[test]
fn a_key_written_with_its_section_and_a_dot_is_refused() {
    refuses(
        &one(KAFKA, "queue.max-bytes: 1GiB"),
        "indented under `queue`",
    );
    refuses(&with("forwarder.queue.dir: /q"), "under `forwarder.queue`");
    assert_eq!(held(&one(KAFKA, "producer.security.protocol: SSL")), [true]);
}

#[test]
fn an_error_also_names_the_misplaced_key_that_explains_it() {
    let text = output("", &["topic: sdp, bootstrap.servers: b"]);
    let message = refuses(&text, "needs a value for `bootstrap.servers`");
    assert!(message.contains("under `producer` on a publisher of type kafka"));
}

#[test]
fn a_start_never_guesses_the_queue_folder() {
    for line in ["queue: {dir: /q}", "dir: /q", "sdp: {forwarder: {}}"] {
        assert!(
            Site::new()
                .read_to_start(&with(line), Purpose::Run)
                .is_err()
        );
    }
}

#[test]
fn a_key_that_is_new_stops_no_start() {
    for text in [
        one(KAFKA, "renamed_from: old"),
        one(KAFKA, "renamed-from: a/b"),
        one(KAFKA, "renamed-from: [a]"),
        one(KAFKA, "renamed-from: '${UNSET}'"),
        one(SPLUNK, "acknowledgment: none"),
        one(SPLUNK, "acknowledgement: true"),
        output("renamed-from: old", &[KAFKA]),
    ] {
        assert_eq!(held(&text), [false], "{text}");
    }
    load(&one(KAFKA, "filter: x, islive: true"));
}

#[test]
fn a_start_holds_a_publisher_only_if_delivering_could_leak_or_misroute() {
    let with_producer = |more| output("", &[&kafka_producer(more)]);
    let secure = kafka_producer("security.protocol: SSL");
    let plain_splunk = SPLUNK.replace("https", "http");
    let pulsar_with = |more| output("", &[&PULSAR.replace("'}", &format!("', {more}}}"))]);
    for (text, is_held) in [
        (one(KAFKA, "enabled: false"), true),
        (one(KAFKA, "enabled: true"), false),
        (one(FILE, "disabled: true"), true),
        (one(FILE, "is-live: false"), true),
        (one(FILE, "Filters: [Core]"), true),
        (one(KAFKA, "tls: {ca-file: ca.pem}"), true),
        (one(KAFKA, "tls: false"), false),
        (one(&secure, "tls: {ca-file: ca.pem}"), false),
        (one(PULSAR, "useTls: true"), true),
        (one(HUB, "tls: true"), false),
        (one(FILE, "tls: true"), false),
        (one(KAFKA, "security.protocol: SSL"), true),
        (one(KAFKA, "security.protocol: PLAINTEXT"), false),
        (with_producer("ssl.ca.location: ca.pem"), true),
        (pulsar_with("tlsTrustCertsFilePath: ca.pem"), true),
        (pulsar_with("tlsCertificateFilePath: client.pem"), true),
        (one(&plain_splunk, "tls: {ca-file: ca.pem}"), true),
        (one(SPLUNK, "index: main"), true),
        (one(SPLUNK, "index: sdp"), false),
        (with_producer("topic: other"), true),
        (with_producer("input-topics: [a]"), true),
        (with_producer("delivery: exactly-once"), false),
        (pulsar_with("tenant: other"), true),
        (one(FILE, "tenant: other"), false),
        (one(FILE, "dead-letter-topic: dead"), false),
        (one(KAFKA, "path: out"), false),
        (output("", &[KAFKA]) + "schema: {file: s.json}", false),
        (output("", &[KAFKA]) + "tls: {ca-file: ca.pem}", true),
    ] {
        assert_eq!(held(&text), [is_held], "{text}");
    }
}

#[test]
fn a_hold_spares_those_whom_the_key_does_not_speak_of() {
    let enabled = format!("{KAFKA}, enabled: true");
    assert_eq!(
        held(&output("enabled: no", &[FILE, &enabled])),
        [true, false]
    );
    assert_eq!(held(&output("tls: {}", &[FILE, KAFKA])), [false, true]);
    assert_eq!(held(&output("index: a", &[KAFKA, SPLUNK])), [false, true]);
    let for_another_type = "type: file, producer: {security.protocol: SSL}";
    let kafka = format!("type: kafka, {KAFKA}");
    assert_eq!(
        held(&output(for_another_type, &[FILE, &kafka])),
        [false, true]
    );
    let fallback = format!("fallback: {{{}}}", kafka_producer("tls: true"));
    assert_eq!(held(&one(FILE, &fallback)), [false, true]);

    let secure = kafka_producer("security.protocol: SSL");
    load(&output(
        "kafka-producer: {ssl.ca.location: ca.pem}",
        &[KAFKA, &secure],
    ));
}

#[test]
fn a_source_is_held_if_reading_could_leak_or_misroute() {
    for (key, is_held) in [
        ("tls: true", true),
        ("ssl.ca.location: ca.pem", true),
        ("publishers: [other]", true),
        ("dead-letter-topic: dead", false),
    ] {
        let source = format!("{{topic: t, consumer: {{bootstrap.servers: b, {key}}}}}");
        let text = with(&format!("forwarder: {{sources: [{source}]}}"));
        assert_eq!(held(&text), [false, is_held], "{key}");
    }
}

#[cfg(feature = "parquet")]
#[test]
fn a_lake_has_the_section_of_its_own_store_only() {
    const LAKE: &str = "type: parquet, topic: sdp, path: lake";
    let s3 = "s3: {access-key-id: a, secret-access-key: s}";
    let in_bucket = LAKE.replace("lake", "'s3://b/p'");
    refuses(&one(LAKE, s3), "whose `path` is s3://");
    refuses(&one(LAKE, "azure: {account: a}"), "whose `path` is az://");
    load(&output(s3, &[LAKE, &in_bucket]));
    let elsewhere = format!("{s3}, endpoint: 'https://minio'");
    assert_eq!(held(&one(&in_bucket, &elsewhere)), [true]);
}
