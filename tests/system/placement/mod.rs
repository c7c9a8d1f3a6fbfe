//! Settings in the wrong place: `check` refuses them, and a start goes on.

mod sections;

use std::collections::BTreeSet;

use sdp_harness::{Config, Finished, Forwarder, point, points, wait_until};

use self::sections::{PUBLISHER, Section, TYPES, publishing_to};
use crate::topic::{OUT, Topic};

/// One error tells of this many faults at least.
const KEYS_PER_FILE: usize = 20;

fn check(config: &Config) -> Finished {
    Forwarder::prepare(config).execute(&["check"])
}

/// Each of our keys that has no effect in `section`, and that SDP's file would not have there.
fn misplaced_in(section: &Section, all: &[Section]) -> Vec<&'static str> {
    let ours: BTreeSet<_> = all.iter().flat_map(|it| &it.heeded).copied().collect();
    let is_misplaced = |key: &&str| !section.heeded.contains(key) && !section.sdps.contains(key);
    ours.into_iter().filter(is_misplaced).collect()
}

/// Fails unless `advice` names every place where `key` has an effect, and no other type.
#[track_caller]
fn assert_names_its_places(key: &str, advice: &str, all: &[Section]) {
    let homes = Vec::from_iter(all.iter().filter(|it| it.heeded.contains(key)));
    for home in homes
        .iter()
        .filter(|it| !it.path.starts_with("output.default"))
    {
        let expected = match home.path.strip_prefix(PUBLISHER) {
            None if home.path.is_empty() => "at the top level".into(),
            None => format!("under `{}`", home.path.replace("[0]", "")),
            Some(".fallback") if key == "after-ms" => "under `fallback`".into(),
            Some("") => "on a publisher".into(),
            // These repeat the keys of another place.
            Some(".sdp" | ".queue" | ".kafka-producer" | ".pulsar-producer") => continue,
            Some(below) if below.starts_with(".fallback") => continue,
            Some(below) => format!("under `{}` on a publisher", &below[1..]),
        };
        assert!(advice.contains(&expected), "{key}: {expected}? {advice}");
    }
    let mut takers: BTreeSet<_> = homes.iter().filter_map(|it| it.kind).collect();
    let every_type: BTreeSet<_> = all.iter().filter_map(|it| it.kind).collect();
    if takers == every_type || key == "after-ms" {
        takers.clear();
    }
    let named = advice
        .split([' ', ','])
        .filter(|it| every_type.contains(it));
    assert_eq!(named.collect::<BTreeSet<_>>(), takers, "{key}: {advice}");
}

#[test]
fn each_key_is_refused_with_its_right_place_in_each_section_where_it_has_no_effect() {
    let all = sections::all();
    let mut refused = 0;
    for section in &all {
        for keys in misplaced_in(section, &all).chunks(KEYS_PER_FILE) {
            let finished = check(&section.with(keys));
            assert_eq!(finished.code, Some(2), "{keys:?} in `{}`", section.path);
            for key in keys {
                let start = format!("`{}` has no effect here; it belongs ", section.name_of(key));
                let Some((_, rest)) = finished.stderr.split_once(&start) else {
                    panic!("{:?}: no {start} in {}", section.kind, finished.stderr);
                };
                let advice = rest.trim_end().split(". ").next().unwrap();
                assert_names_its_places(key, advice, &all);
                refused += 1;
            }
        }
    }
    println!("{refused} keys refused in {} sections", all.len());
    assert!(refused > 5000);
}

#[test]
fn no_key_is_called_misplaced_where_it_has_an_effect_or_is_sdps() {
    for section in sections::all() {
        // With another `type` the keys would be judged for that.
        let heeded = section.heeded.iter().copied().filter(|key| *key != "type");
        let finished = check(&section.with(&Vec::from_iter(heeded)));
        assert!(!finished.stderr.contains("no effect here"), "{finished:?}");
        if !section.sdps.is_empty() {
            let finished = check(&section.with(&Vec::from_iter(section.sdps.clone())));
            assert_eq!(finished.code, Some(0), "{finished:?}");
        }
    }
}

#[test]
fn a_start_with_misplaced_keys_accepts_points_on_the_same_topics() {
    let all = sections::all();
    for section in all.iter().filter(|it| it.is_lenient) {
        let mut keys = misplaced_in(section, &all);
        // These leave the queue folder in doubt, and have never loaded.
        keys.retain(|key| !["forwarder", "queue", "dir"].contains(key));
        let forwarder = Forwarder::run(&section.with(&keys));
        for (topic, status) in [("sdp", 200), (OUT, 200), ("x", 404)] {
            let answer = forwarder.http().post(&format!("?topic={topic}"), point(0));
            assert_eq!(answer.status, status, "{topic}, with `{}`", section.path);
        }
    }
}

#[test]
fn settings_that_would_do_nothing_are_refused() {
    let kafka = |lines| publishing_to("kafka").publisher(OUT, lines);
    let cases = [
        (kafka("tls:\n  ca-file: ca.pem"), "`security.protocol: SSL`"),
        (
            kafka("producer:\n  delivery: exactly-once"),
            "belongs on a publisher",
        ),
        (
            kafka("").with("schema:\n  file: s.json"),
            "under `forwarder`",
        ),
        (
            kafka("producer:\n  ssl.ca.location: ca.pem"),
            "`security.protocol: SSL`",
        ),
        (
            publishing_to("splunk").publisher(OUT, "index: main"),
            "`topic`",
        ),
        (
            publishing_to("file").publisher(OUT, "colour: red"),
            "unknown key",
        ),
    ];
    let switched_off = TYPES.map(|it| {
        (
            publishing_to(it).publisher(OUT, "enabled: false"),
            "admin pause",
        )
    });
    let loaded = cases
        .iter()
        .chain(&switched_off)
        .filter(|(config, advice)| {
            let finished = check(config);
            finished.code != Some(2) || !finished.stderr.contains(advice)
        });
    assert_eq!(Vec::from_iter(loaded.map(|(_, advice)| *advice)), [""; 0]);
}

#[test]
fn points_wait_while_tls_is_ignored_and_go_once_the_file_is_mended() {
    let topic = Topic::new();
    let mut forwarder = Forwarder::run(&topic.config().publisher(OUT, "tls:\n  ca-file: ca.pem"));
    forwarder.send(&points(0..10));
    wait_until("a hold or a delivery", || {
        let status = forwarder.status(OUT);
        status.last_error.is_some() || status.queued_points == 0
    });
    assert_eq!(topic.read().len(), 0, "points went in clear text");
    assert!(forwarder.wait_error(OUT).contains("tls` has no effect"));

    forwarder.configure(&topic.config());
    assert_eq!(forwarder.admin(&["reload"]).code, Some(0));
    assert_eq!(topic.wait_messages(10).len(), 10);
}

#[test]
fn a_publisher_that_is_switched_off_delivers_nothing_and_a_harmless_key_holds_nothing() {
    let config = Config::new().publish_to_file("on").publish_to_file("off");
    let config = config.publisher("off", "enabled: false");
    let mut forwarder = Forwarder::run(&config.with("schema:\n  file: s.json"));
    let sent = points(0..10);
    forwarder.send(&sent);
    forwarder.wait_drained("on");
    forwarder.stop();
    assert_eq!(forwarder.written("on"), sent);
    assert_eq!(forwarder.status("off").queued_points, 10);
    assert!(!forwarder.folder().join("off.ndjson").exists());
}

#[test]
fn key_fields_as_sevone_stores_them_key_a_point_by_both() {
    let topic = Topic::new();
    let config = topic
        .config()
        .publisher(OUT, "key-fields: \"deviceId:objectId\"");
    let forwarder = Forwarder::run(&config);
    forwarder.send(&points(0..2));
    let keys = Vec::from_iter(topic.wait_messages(2).into_iter().map(|it| it.key));
    assert_eq!(keys, [Some(b"1:10".to_vec()), Some(b"2:20".to_vec())]);
}
