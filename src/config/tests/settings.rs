//! Defaults, inheritance, limits, listeners and names.

use std::time::Duration;

use super::*;

fn kafka_at(servers: &str) -> String {
    publisher(&format!(
        "topic: sdp\nproducer:\n  bootstrap.servers: \"{servers}\""
    ))
}

#[test]
fn a_file_without_a_forwarder_section_gets_the_documented_defaults() {
    let config = load(&kafka_at("broker:9092"));
    assert_eq!(config.queue_dir, Path::new("/var/lib/sdp-forwarder"));
    assert_eq!(config.http.unwrap().listen.to_string(), "127.0.0.1:8470");
    assert_eq!(config.kafka.unwrap().listen.to_string(), "127.0.0.1:19092");
    assert_eq!(config.record_format, RecordFormat::Auto);
    assert_eq!(config.notices, [""; 0]);
    let publisher = &config.publishers[0];
    let batching = Batching {
        enabled: false,
        size: 100,
        max_wait: Duration::from_secs(1),
        max_bytes: 1_000_000,
        format: BatchFormat::Array,
        compression: BatchCompression::None,
        lanes: 1,
    };
    assert_eq!(publisher.batching, batching);
    let queue = QueueLimits {
        retain: Duration::ZERO,
        max_bytes: 10 << 30,
        dead_max_bytes: 1 << 30,
        min_free: MinFree::Default,
        when_full: WhenFull::Block,
    };
    assert_eq!(publisher.queue, queue);
    assert_eq!(publisher.key.fields, ["deviceId", "objectId"]);
    assert_eq!(publisher.key.delimiter, ":");
    assert_eq!(publisher.send_timeout, Duration::from_secs(30));
    assert_eq!(publisher.max_in_flight, None);
}

#[test]
fn a_publisher_overrides_the_default_which_overrides_the_global_sections() {
    let config = load(
        "
sdp: {batch-size: 1, batch-lanes: 1, batch-format: envelope}
forwarder:
  queue: {max-bytes: 1GiB, when-full: drop-oldest}
output:
  default: {type: file, batch-size: 2, sdp: {batch-lanes: 2}, key-fields: 'a, b'}
  publishers:
    - {name: inherits, path: a}
    - {name: flat, path: b, batch-lanes: 3, max-bytes: 2GiB, key-fields: []}
    - {name: nested, path: c, sdp: {batch-size: 4}, queue: {when-full: block}}
",
    );
    let summary = |p: &PublisherConfig| {
        assert_eq!(p.batching.format, BatchFormat::Envelope);
        let limits = (p.queue.max_bytes >> 30, p.queue.when_full);
        (
            p.batching.size,
            p.batching.lanes,
            limits,
            p.key.fields.len(),
        )
    };
    assert_eq!(
        config.publishers.iter().map(summary).collect::<Vec<_>>(),
        [
            (2, 2, (1, WhenFull::DropOldest), 2),
            (2, 3, (2, WhenFull::DropOldest), 0),
            (4, 2, (1, WhenFull::Block), 2),
        ]
    );
    let twice = "type: file\npath: x\nbatch-size: 1\nsdp:\n  batch-size: 2 # here";
    refuses(&publisher(twice), "remove one of the two");
}

#[test]
fn key_fields_are_parted_by_colons_or_commas_unless_they_are_a_list() {
    for (written, expected) in [
        ("deviceId:objectId", &["deviceId", "objectId"][..]),
        ("'a : b, c'", &["a", "b", "c"]),
        ("['dc:id', b]", &["dc:id", "b"]),
        ("''", &[]),
    ] {
        let text = publisher(&format!("type: file\npath: x\nkey-fields: {written}"));
        assert_eq!(load(&text).publishers[0].key.fields, expected);
    }
}

#[test]
fn sizes_take_units_in_any_case() {
    let max_bytes = |text| {
        let config = load(&with(&format!(
            "forwarder:\n  queue:\n    max-bytes: {text}"
        )));
        config.publishers[0].queue.max_bytes
    };
    assert_eq!(max_bytes("16MiB"), 16 << 20);
    assert_eq!(max_bytes("1.5 gib"), 3 << 29);
    assert_eq!(max_bytes("2GB"), 2_000_000_000);
    assert_eq!(max_bytes("20_000_000"), 20_000_000);
}

#[test]
fn a_value_past_its_limit_is_refused_with_the_limit() {
    for (line, expected) in [
        ("batch-size: 0", "from 1 to 100000"),
        ("batch-size: 100001", "from 1 to 100000"),
        ("batch-size: 1,000", "whole number"),
        ("batch-lanes: 65", "from 1 to 64"),
        ("batch-max-bytes: 8000001", "at most 8000000 bytes"),
        ("batch-max-bytes: 1.000", "a size such as"),
        ("batch-max-wait-ms: -1", "whole number"),
        ("batch-format: envelop", "did you mean `envelope`?"),
        ("enable-batching: maybe", "true or false"),
        ("max-in-flight: 1025", "from 1 to 1024"),
        ("max-bytes: 15MiB", "at least 16.0 MiB"),
        ("max-bytes: 99999999999999999999999TB", "at most"),
        ("min-free: 101%", "such as 5%"),
        ("min-free: 5", "such as 5%"),
        ("max-messages-per-second: 0", "from 1"),
    ] {
        refuses(
            &publisher(&format!("type: file\npath: x\n{line} # here")),
            expected,
        );
    }
}

#[test]
fn a_name_loads_if_it_is_safe_as_a_folder() {
    let named = |name: &str| with("").replace("name: out", &format!("name: {name} # here"));
    for name in ["Default Producer", "007", "Zürich (prod)"] {
        assert_eq!(load(&named(name)).publishers[0].name, name);
    }
    for name in ["..", "a/b", ".hidden", "\"a\\nb\"", &"n".repeat(201)] {
        refuses(&named(name), "valid for a folder");
    }
    let twins = with("") + "  - {name: OUT, type: file, path: y} # here";
    refuses(&twins, "has this name too");
}

#[test]
fn a_dead_letter_topic_may_be_made_from_the_topic() {
    let text = |topic| kafka_at("broker") + &format!("    dead-letter-topic: '{topic}' # here");
    let config = load(&text("{topic}.dlq"));
    assert_eq!(
        config.publishers[0].dead_letter_topic.as_deref(),
        Some("sdp.dlq")
    );
    refuses(&text("sdp"), "a topic other than");
    refuses(&text("dead letters"), "a Kafka topic");
}

#[test]
fn a_listener_takes_an_address_a_port_or_off() {
    let text = |listen: &str| {
        with(&format!(
            "forwarder:\n  http:\n    listen: '{listen}' # here"
        ))
    };
    let address = |listen| load(&text(listen)).http.map(|http| http.listen.to_string());
    assert_eq!(address("off"), None);
    assert_eq!(address("localhost:80").unwrap(), "127.0.0.1:80");
    assert_eq!(address("0").unwrap(), "127.0.0.1:0");
    assert_eq!(address("[::1]:9").unwrap(), "[::1]:9");
    for wrong in [
        "",
        ":8470",
        "example.net:1",
        "127.0.0.1",
        "127.0.0.1:70000",
        "https://127.0.0.1:1",
    ] {
        refuses(&text(wrong), "an IP address and a port");
    }
    refuses(&text("19092").replace(" # here", ""), "its own port");
}

#[test]
fn a_listener_open_to_the_network_is_warned_of_until_it_is_guarded() {
    let open = "forwarder:\n  kafka:\n    listen: 0.0.0.0:19092\n    advertise: sdp.example.net";
    let config = load(&with(open));
    assert_notice(&config, "set `tls` and `sasl`");
    assert_eq!(
        config.kafka.unwrap().advertise,
        Some(("sdp.example.net".into(), 19092))
    );

    let with_tls = format!("{open}\n    tls: {{cert-file: server.pem, key-file: server.key}}");
    assert_notice(&load(&with(&with_tls)), "set `sasl`");
    let guarded = format!("{with_tls}\n    sasl: {{username: u, password-file: secret}}");
    assert_eq!(load(&with(&guarded)).notices, [""; 0]);
    let http = load(&with(
        "forwarder: {http: {listen: '0.0.0.0:1', bearer-token: t}}",
    ));
    assert_notice(&http, "set `tls`");
}

#[test]
fn a_publisher_that_points_at_our_own_listener_is_refused() {
    for servers in ["127.0.0.1:19092", "a:1,LOCALHOST:19092", "localhost:8470"] {
        refuses(&kafka_at(servers), "own listener");
    }
    let listener = |lines, servers| format!("forwarder:\n  kafka: {lines}\n{}", kafka_at(servers));
    refuses(
        &listener("{listen: '0.0.0.0:9092'}", "127.0.0.2"),
        "own listener",
    );
    refuses(
        &listener("{advertise: 'front:7'}", "front:7"),
        "own listener",
    );
    for (lines, servers) in [
        ("{listen: off}", "127.0.0.1:19092"),
        ("{}", "127.0.0.2:19092"),
        ("{listen: '0.0.0.0:9092'}", "broker:9092"),
    ] {
        assert!(
            Site::new()
                .read(&listener(lines, servers), Purpose::Run)
                .is_ok()
        );
    }
}

#[test]
fn topics_that_route_surprisingly_are_warned_of() {
    let first = publisher("type: file\npath: x\ntopic: sdp");
    let second = |fields| format!("{first}  - {{type: file, {fields}}}");
    assert_notice(
        &load(&second("name: b, path: y, topic: sdp")),
        "`out` and `b` share the topic",
    );
    assert_notice(
        &load(&second("name: sdp, path: y")),
        "also a publisher's name",
    );
    refuses(&second("name: b, path: x"), "the same file");
}

#[test]
fn an_avro_schema_is_read_and_checked() {
    let site = Site::new();
    let schema = r#"{"type":"record","name":"p","fields":[{"name":"id","type":"int"}]}"#;
    site.write("point.avsc", schema);
    let text = |file| {
        with(&format!(
            "forwarder:\n  kafka: {{format: AVRO, avro-schema: {file}}} # here"
        ))
    };
    assert_eq!(
        site.load(&text("point.avsc")).avro_schema.as_deref(),
        Some(schema)
    );
    site.refuses(&text("secret"), "Avro");
}

#[test]
fn only_a_max_memory_that_is_written_refuses_publishers_that_do_not_fit() {
    let with_more = |count| {
        let more = (1..count).map(|at| format!("  - {{name: p{at}, type: file, path: p{at}}}\n"));
        publisher("type: file\npath: x") + &more.collect::<String>()
    };
    assert_eq!(load(&with_more(94)).notices, [""; 0]);
    assert_notice(&load(&with_more(95)), "max-memory; set it to 272");
    let least = |count| format!("{}forwarder: {{max-memory: 64MiB}}", with_more(count));
    assert_eq!(load(&least(4)).max_memory_bytes, 64 << 20);
    refuses(&least(5), "too small for 5 publishers");
}

#[test]
fn a_publisher_that_sdp_filters_or_feeds_history_shares_no_topic() {
    for (line, expected) in [
        ("isLive: false", true),
        ("isLive: \"False\"", true),
        ("is-live: false", true),
        ("Filters: [Core]", true),
        ("isLive: true", false),
        ("filters: [Core]", true),
        ("filters: [Everything, Core]", true),
        ("filters: [{name: Core}]", true),
        ("filters: [everything]", false),
        ("filters: Everything", false),
        ("filters: []", false),
    ] {
        let text = publisher(&format!(
            "topic: t\nproducer: {{bootstrap.servers: b}}\n{line}"
        ));
        let config = Site::new().read_to_start(&text, Purpose::Run).unwrap();
        assert_eq!(config.publishers[0].shares_no_topic, expected, "{line}");
    }
}

#[test]
fn renamed_from_may_name_neither_a_publisher_nor_what_another_takes_over() {
    let with = |other: &str| {
        let second = format!("  - {{type: file, path: b, {other}}}\n");
        publisher("type: file\npath: out\nrenamed-from: old") + &second
    };
    assert!(load(&with("name: b")).publishers[0].renamed_from.is_some());
    refuses(&with("name: old"), "`old` is still a publisher");
    refuses(
        &with("name: b, renamed-from: old"),
        "only one can take over",
    );
}

#[test]
fn a_wrong_metrics_port_is_refused_but_stops_no_start() {
    let text = |listen: &str| {
        with(&format!(
            "forwarder:\n  http:\n    metrics-listen: '{listen}' # here"
        ))
    };
    let address = |listen| load(&text(listen)).metrics.map(|it| it.listen.to_string());
    assert_eq!((load(&with("")).metrics, address("OFF")), (None, None));
    assert_eq!(address("8471").unwrap(), "127.0.0.1:8471");
    assert_eq!(address("[::1]:8470").unwrap(), "[::1]:8470");
    for (wrong, cause) in [
        ("example.net:1", "an IP address and a port"),
        ("8470", "forwarder.http.listen already uses 127.0.0.1:8470"),
        ("0.0.0.0:8470", "its own port"),
        (
            "[::]:19092",
            "forwarder.kafka.listen already uses 127.0.0.1:19092",
        ),
    ] {
        refuses(&text(wrong), cause);
        let started = Site::new()
            .read_to_start(&text(wrong), Purpose::Run)
            .unwrap();
        assert!(started.metrics.is_none() && started.http.is_some() && started.kafka.is_some());
    }
}

#[test]
fn a_port_that_was_opened_for_prometheus_leads_to_metrics_listen() {
    let notices = |lines: &str| load(&with(&format!("forwarder:\n  http: {{{lines}}}")));
    let open = notices("listen: '0.0.0.0:8470', metrics-token: t");
    assert_notice(&open, "anyone can post points");
    assert_notice(&open, "set `metrics-listen`");
    let apart = "metrics-listen: '0.0.0.0:8471'";
    assert_notice(&notices(apart), "set `metrics-token`");
    assert_eq!(
        notices(&format!("{apart}, metrics-token: t")).notices,
        [""; 0]
    );
}
