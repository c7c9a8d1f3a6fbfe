//! A copy of SDP's file, whose publishers share a topic and get different feeds.

use sdp_harness::{Config, Forwarder, point, points};

use super::{expect, expect_health, post};

const OWN_FEEDS: [(&str, &str); 2] = [
    ("core", "filters: [Core routers]"),
    ("history", "isLive: false"),
];

fn on_one_topic(publishers: &[(&str, &str)]) -> Config {
    publishers
        .iter()
        .fold(Config::new(), |config, (name, line)| {
            (config.publish_to_file(name)).publisher(name, &format!("topic: sdp\n{line}"))
        })
}

#[test]
fn a_filtered_or_historical_publisher_gets_only_what_is_meant_for_it() {
    let config = on_one_topic(&[&OWN_FEEDS[..], &[("all", "filters: [Everything]")]].concat());
    let mut forwarder = Forwarder::run(&config);
    assert_eq!(post(&forwarder, "sdp", 0), 200);
    forwarder.send(&points(1..2));
    assert_eq!(post(&forwarder, "core", 2), 200);
    expect(forwarder.admin(&["drain"]), 0, &[]);
    let written = |it: &Forwarder| ["all", "core", "history"].map(|name| it.written(name));
    assert_eq!(written(&forwarder), [points(0..2), points(2..3), vec![]]);
    let advice = [
        "`history` gets nothing that is sent to `sdp`",
        "input-topics",
    ];
    expect(forwarder.execute(&["check"]), 0, &advice);
    expect(forwarder.admin(&["status"]), 0, &advice);

    forwarder.configure(&config.publisher("history", "input-topics: [past]"));
    expect(forwarder.admin(&["reload"]), 0, &[]);
    assert_eq!(post(&forwarder, "past", 3), 200);
    expect(forwarder.admin(&["drain"]), 0, &[]);
    assert_eq!(
        written(&forwarder),
        [points(0..2), points(2..3), points(3..4)]
    );
}

#[test]
fn a_topic_that_is_left_with_no_publisher_is_refused_and_after_a_start_held() {
    let config = on_one_topic(&OWN_FEEDS);
    let mut forwarder = Forwarder::prepare(&config);
    let refusal = ["`sdp` selects no publisher", "`core` and `history`"];
    expect(forwarder.execute(&["check"]), 2, &refusal);
    forwarder.start();
    expect(forwarder.admin(&["reload"]), 2, &refusal);
    forwarder.restart();
    assert_eq!(post(&forwarder, "sdp", 0), 200);
    forwarder.send(&points(1..2));
    expect_health(&forwarder, 1, &refusal);
    expect(forwarder.admin(&["drain"]), 1, &["admin move unrouted-sdp"]);

    let mended = config.publisher("core", "input-topics: [sdp]");
    forwarder.configure(&mended.publisher("history", "input-topics: [past]"));
    expect(forwarder.admin(&["reload"]), 0, &[]);
    assert!(forwarder.written("core").is_empty());
    expect(forwarder.admin(&["move", "unrouted-sdp", "core"]), 0, &[]);
    expect(forwarder.admin(&["move", "unrouted", "history"]), 0, &[]);
    expect(forwarder.admin(&["drain"]), 0, &[]);
    let written = ["core", "history"].map(|it| forwarder.written(it));
    assert_eq!(written, [[point(0)], [point(1)]]);
    expect_health(&forwarder, 0, &[]);

    forwarder.stop();
    std::fs::write(forwarder.folder().join("points"), point(2)).unwrap();
    expect(
        forwarder.execute(&["run", "--input", "points"]),
        1,
        &["no topic"],
    );
}

#[test]
fn a_rename_does_not_hand_its_feed_to_a_filtered_publisher_and_a_removal_warns() {
    let core = on_one_topic(&OWN_FEEDS[..1]);
    let mut forwarder = Forwarder::run(&on_one_topic(&[OWN_FEEDS[0], ("all", "")]));
    assert_eq!(post(&forwarder, "sdp", 0), 200);
    forwarder.wait_drained("all");
    forwarder.configure(&core);
    let warning = ["to reach `all`, but its points now go to `core`"];
    expect(forwarder.execute(&["check"]), 0, &warning);

    let renamed = core.publish_to_file("new");
    forwarder.configure(&renamed.clone().publisher("new", "topic: batched"));
    expect(forwarder.admin(&["reload"]), 2, &["renamed-from: all"]);
    for serial in 1..3 {
        forwarder.restart();
        assert_eq!(post(&forwarder, "sdp", serial), 200);
    }
    forwarder.configure(&renamed.publisher("new", "topic: batched\nrenamed-from: all"));
    expect(forwarder.admin(&["reload"]), 0, &[]);
    expect(forwarder.admin(&["drain"]), 0, &[]);
    let written = ["new", "core"].map(|it| forwarder.written(it));
    assert_eq!(written, [points(1..3), vec![]]);
}
