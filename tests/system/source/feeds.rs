//! Which publishers a source feeds.

use sdp_harness::{Broker, Config, Forwarder, Kafka, points, wait_until};

use super::{reading, source, status, wait_written};

/// `file` publishers, each with further settings.
fn files(publishers: &[(&str, &str)]) -> Config {
    (publishers.iter()).fold(Config::new(), |config, (name, settings)| {
        config.publish_to_file(name).publisher(name, settings)
    })
}

#[test]
fn check_refuses_a_source_or_a_publisher_that_is_left_out_and_else_names_the_publisher() {
    let sources = ["a", "b"]
        .map(|it| format!("{{topic: {it}, consumer: {{bootstrap.servers: '127.0.0.1:1'}}}}"));
    let check = |config: Config| {
        let config = config.forwarder(&format!("sources: [{}]", sources.join(", ")));
        let checked = Forwarder::prepare(&config).execute(&["check"]);
        (checked.code, checked.stdout + &checked.stderr)
    };
    let off = |config: Config| config.http("listen: off").kafka_listener("listen: off");
    let matching = || files(&[("a", ""), ("second", "input-topics: [b]")]);
    let spare = || matching().publish_to_file("spare");
    for (config, code, expected) in [
        (off(matching()), 0, ""),
        (off(files(&[("only", "")])), 0, ""),
        (spare(), 0, "no source feeds publisher `spare`"),
        (off(spare()), 2, "no source feeds publisher `spare`"),
        (
            files(&[("a", ""), ("c", "")]),
            2,
            "none accepts its topic `b`",
        ),
        (
            files(&[("a", "isLive: false")]),
            2,
            "none accepts its topic `b`",
        ),
    ] {
        let (found, said) = check(config);
        assert_eq!(found, Some(code), "{said}");
        assert!(said.contains(expected), "{said}");
        assert_eq!(
            said.contains("no source"),
            expected.contains("no source"),
            "{said}"
        );
    }
}

#[test]
fn a_start_holds_the_source_that_feeds_nobody_and_its_points_wait_in_the_topic() {
    let mut kafka = Kafka::shared();
    let topics = [(); 2].map(|()| kafka.create_topic(1));
    kafka.produce(&topics[0], 1, &points(0..10));
    kafka.produce(&topics[1], 1, &points(10..20));
    let config = |more: &str| {
        let sources = [
            source(&kafka, &topics[0], more),
            source(&kafka, &topics[1], "name: z"),
        ];
        files(&[("out", &format!("topic: {}", topics[1])), ("other", "")])
            .forwarder(&format!("sources: [{}]", sources.join(", ")))
    };
    let mut forwarder = Forwarder::run(&config(""));
    assert_eq!(wait_written(&forwarder, 10), points(10..20));
    let held = status(&forwarder);
    assert!(
        held["error"].to_string().contains("feeds no publisher"),
        "{held}"
    );
    assert_eq!(forwarder.admin(&["health"]).code, Some(1));

    forwarder.configure(&config("publishers: [other]"));
    assert_eq!(forwarder.admin(&["reload"]).code, Some(0));
    wait_until("the held points", || {
        forwarder.written("other") == points(0..10)
    });
}

#[test]
fn a_lone_source_does_not_feed_a_filtered_publisher_that_its_topic_does_not_select() {
    let mut kafka = Kafka::shared();
    let topic = kafka.create_topic(1);
    kafka.produce(&topic, 1, &points(0..10));
    let config = files(&[
        ("out", ""),
        ("filtered", &format!("topic: {topic}\nfilters: [Routers]")),
        ("listed", &format!("input-topics: [{topic}]\nisLive: false")),
    ]);
    let mut forwarder = Forwarder::run(&reading(config, &kafka, &topic));
    wait_written(&forwarder, 10);
    forwarder.stop();
    assert_eq!(
        ["listed", "filtered"].map(|it| forwarder.written(it).len()),
        [10, 0]
    );
}

#[test]
fn two_sources_that_reach_one_group_by_other_addresses_do_not_split_its_partitions() {
    let mut kafka = Kafka::shared();
    let topic = kafka.create_topic(4);
    let config = |second_group: &str| {
        let first = source(&kafka, &topic, "name: a, publishers: [out]");
        let second = source(&kafka, &topic, "name: b, publishers: [other]")
            .replace("127.0.0.1", "localhost")
            .replace(
                &format!("group.id: {topic}"),
                &format!("group.id: {second_group}"),
            );
        files(&[("out", ""), ("other", "")]).forwarder(&format!("sources: [{first}, {second}]"))
    };
    kafka.produce(&topic, 4, &points(0..100));
    let mut forwarder = Forwarder::run(&config(&topic));
    wait_until("the refusal, or some points", || {
        status(&forwarder)["error"]
            .to_string()
            .contains("its own group.id")
            || !forwarder.written("other").is_empty()
    });
    assert_eq!(forwarder.written("other").len(), 0);
    forwarder.configure(&config(&format!("{topic}-b")));
    forwarder.restart();
    for name in ["out", "other"] {
        wait_until("every point", || forwarder.written(name).len() == 100);
    }
}
