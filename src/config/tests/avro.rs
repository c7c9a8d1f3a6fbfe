//! A publisher's `avro-fields-off` and `avro-schema`.

use super::*;

const SCHEMA: &str = r#"{"type": "record", "name": "r", "fields": [{"name": "a", "type": "int"}]}"#;

fn to_file(lines: &str) -> String {
    publisher(&format!("type: file\npath: out\n{lines}"))
}

#[test]
fn fields_may_be_written_in_any_order_case_and_form() {
    let expected = OwnAvro::SdpWithout(vec!["objectDesc", "peerIp"]);
    for list in ["[objectDesc, peerIp]", "PeerIP, object_desc, peerIp"] {
        let config = load(&to_file(&format!("avro-fields-off: {list}")));
        assert_eq!(config.publishers[0].avro.as_ref(), Some(&expected));
    }
}

#[test]
fn either_key_of_a_publishers_replaces_both_of_the_defaults() {
    let site = Site::new();
    site.write("r.avsc", format!("\u{feff}{SCHEMA}"));
    let avro = |own: &str, default: &str| {
        let text = to_file(own) + &format!("  default: {{{default}}}\n");
        site.load(&text).publishers[0].avro.clone()
    };
    let (file, off) = ("avro-schema: r.avsc", "avro-fields-off: []");
    assert_eq!(avro("", ""), None);
    assert_eq!(avro(off, file), Some(OwnAvro::SdpWithout(Vec::new())));
    assert_eq!(avro(file, off).unwrap().text(), SCHEMA);
    assert_eq!(avro("", file), avro(file, ""));
}

/// Whether the first publisher is held, and whether its schema is undecided.
fn started(site: &Site, text: &str, purpose: Purpose) -> (bool, bool) {
    let publisher = &site.read_to_start(text, purpose).unwrap().publishers[0];
    (publisher.hold.is_some(), publisher.is_avro_undecided)
}

#[test]
fn a_mistake_is_refused_stops_no_start_and_holds_a_publisher_that_reads_records() {
    let site = Site::new();
    site.write("text.avsc", r#""string""#);
    site.write("rules.json", "{}");
    let all = sdp_formats::avro::sdp::field_names().join(", ");
    for (lines, advice) in [
        ("avro-fields-off: [objectDsc]", "mean `objectDesc`?"),
        ("avro-fields-off: [colour]", "one of deviceId, "),
        ("avro-fields-off: {units: off}", "must be one value"),
        (&format!("avro-fields-off: [{all}]"), "no field"),
        ("avro-field-off: [units]", "mean `avro-fields-off`?"),
        ("avro_shema: a", "mean `avro-schema`?"),
        ("avro-schema: gone.avsc", "cannot read"),
        ("avro-schema: text.avsc", "must be a record"),
        (
            "avro-schema: a\navro-fields-off: []",
            "remove one of the two",
        ),
    ] {
        for kind in [
            "type: file\npath: out",
            "topic: t\nproducer: {bootstrap.servers: b}",
        ] {
            let text = |own: &str, top: &str| publisher(&format!("{kind}\n{lines}\n{own}")) + top;
            site.refuses(&text("", ""), advice);
            for (own, top, is_held) in [
                ("", "", false),
                ("enable-batching: true", "", true),
                ("exclude: {a: b}", "", true),
                ("exlude: {a: b}", "", true),
                ("", "forwarder: {schema: {file: rules.json}}", true),
                (
                    "fallback: {type: elasticsearch, topic: t, url: 'http://e'}",
                    "",
                    true,
                ),
                (
                    "exclude: {a: b}",
                    "forwarder: {kafka: {format: json}}",
                    false,
                ),
            ] {
                let text = text(own, top);
                assert_eq!(
                    started(&site, &text, Purpose::Run),
                    (is_held, true),
                    "{text}"
                );
            }
        }
    }
}

#[test]
fn a_lost_key_outside_a_publisher_holds_those_that_have_none_of_their_own() {
    let site = Site::new();
    for lost in [
        "  default: {avro-field-off: [units]}",
        "avro-fields-off: [units]",
        "sdp: {avro-field-off: [units]}",
    ] {
        for (own, is_lost) in [("", true), ("avro-fields-off: []", false)] {
            let text = to_file(&format!("enable-batching: true\n{own}")) + lost;
            assert_eq!(
                started(&site, &text, Purpose::Run),
                (is_lost, is_lost),
                "{text}"
            );
        }
    }
    site.load(&(to_file("") + "sdp: {avroSchema: theirs}"));
}

#[test]
fn a_filter_cannot_judge_by_a_field_that_is_off() {
    let text = to_file("avro-fields-off: [deviceName]\nexclude: {deviceName: lab}");
    refuses(&text, "which `exclude` needs");
    assert_eq!(started(&Site::new(), &text, Purpose::Run), (true, false));
    let config = load(&to_file("avro-fields-off: units\ninclude: {units: Bytes}"));
    assert_notice(&config, "which `include` needs");
}

#[test]
fn admin_leaves_to_the_service_what_rests_on_a_variable_or_on_a_file_that_it_cannot_read() {
    let site = Site::new();
    site.write("7.avsc", SCHEMA);
    for (own, listener, is_undecided) in [
        ("avro-fields-off: ['${UNSET:-units}']", "", true),
        ("avro-schema: ${UNSET}", "", true),
        ("avro-schema: ${SIZE}.avsc", "", true),
        ("", "avro-schema: '${SIZE}.avsc'", true),
        ("", "avro-schema: gone.avsc", true),
        ("", "format: '${UNSET:-json}'", true),
        ("", "avro-schema: 7.avsc", false),
        ("avro-fields-off: []", "avro-schema: '${UNSET}'", false),
    ] {
        let text = to_file(own) + &format!("forwarder: {{kafka: {{{listener}}}}}");
        assert_eq!(
            started(&site, &text, Purpose::Admin),
            (false, is_undecided),
            "{text}"
        );
    }
    let text = to_file("avro-schema: ${SIZE}.avsc");
    assert_eq!(started(&site, &text, Purpose::Run), (false, false));
}
