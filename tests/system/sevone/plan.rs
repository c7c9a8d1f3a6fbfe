//! `admin plan`, beside what an outage and a bill then show.

use std::thread::sleep;
use std::time::{Duration, Instant};

use sdp_harness::{
    Broker, Config, EventHub, Forwarder, Kafka, Message, SaramaLoad, SmallDisk, point, points,
    wait_until,
};
use serde_json::Value;

use crate::listener::clients::Client;

const OUT: &str = "out";
const SMALLEST_QUEUE: &str = "max-bytes: 16MiB";
const WITH_THE_MARGIN: f64 = 1.1;
/// The stricter reading of Event Hubs' 64 KB.
const BILLED_EVENT_BYTES: usize = 64_000;

fn plan_of(forwarder: &Forwarder, publisher: &str) -> Value {
    let finished = forwarder.admin(&["plan", publisher, "--json"]);
    assert_eq!(finished.code, Some(0), "{finished:?}");
    let mut plan: Value = serde_json::from_str(&finished.stdout).unwrap();
    assert_eq!(plan["publishers"].as_array().unwrap().len(), 1);
    assert_eq!(plan["publishers"][0]["name"], publisher);
    plan["publishers"][0].take()
}

#[track_caller]
fn figure(plan: &Value, name: &str) -> f64 {
    (plan[name].as_f64()).unwrap_or_else(|| panic!("no {name} in {plan:#}"))
}

/// With every line break and indent as one space.
fn printed(forwarder: &Forwarder, arguments: &[&str]) -> String {
    let finished = forwarder.admin(arguments);
    assert_eq!(finished.code, Some(0), "{finished:?}");
    Vec::from_iter(finished.stdout.split_whitespace()).join(" ")
}

#[track_caller]
fn assert_within(share: f64, planned: f64, real: f64) {
    let miss = (planned / real - 1.0).abs();
    assert!(miss <= share, "planned {planned}, and it was {real}");
}

/// It compares points and not seconds, so that the machine's speed does not count.
fn assert_an_outage_takes_the_planned_points(
    forwarder: &Forwarder,
    kafka: &mut Kafka,
    points_per_request: u64,
) {
    let mut requests = (1000..).map(|it| it * points_per_request);
    let mut next_request = || {
        let first = requests.next().unwrap();
        points(first..first + points_per_request)
    };
    (0..20).for_each(|_| forwarder.send(&next_request()));
    forwarder.wait_drained(OUT);
    let plan = plan_of(forwarder, OUT);
    let planned = figure(&plan, "outage_cover_seconds") * figure(&plan, "points_per_second");

    kafka.stop();
    let mut taken = 0;
    while forwarder.http().post("", next_request().join("\n")).status == 200 {
        taken += points_per_request;
    }
    assert_within(0.2, planned, taken as f64);
}

#[test]
fn the_cover_is_what_an_outage_takes_up_to_max_bytes() {
    let mut kafka = Kafka::shared();
    let topic = kafka.create_topic(1);
    let config = Config::new().batching(100, 50).queue(SMALLEST_QUEUE);
    let forwarder = Forwarder::run(&config.publish_to(OUT, &kafka, &topic));
    assert_an_outage_takes_the_planned_points(&forwarder, &mut kafka, 400);
}

#[test]
fn the_cover_is_what_an_outage_takes_of_a_disk_that_two_queues_share() {
    let mut kafka = Kafka::shared();
    let (topic, other_topic) = (kafka.create_topic(1), kafka.create_topic(1));
    let config =
        (Config::new().publish_to(OUT, &kafka, &topic)).publish_to("other", &kafka, &other_topic);
    let mut forwarder = Forwarder::prepare_on(&config.queue("min-free: 12MiB"), SmallDisk::new(18));
    forwarder.start();
    assert_an_outage_takes_the_planned_points(&forwarder, &mut kafka, 2);
}

#[test]
fn the_idle_time_before_the_first_point_does_not_lengthen_the_time_until_full() {
    let forwarder = Forwarder::run(&Config::new().publish_to_file(OUT));
    printed(&forwarder, &["pause", OUT]);
    sleep(Duration::from_secs(2));
    forwarder.send(&points(0..1000));
    let report: Value = serde_json::from_str(&printed(&forwarder, &["status", "--json"])).unwrap();
    let status = &report["publishers"][0];
    let (full_in, cover) = (
        figure(status, "full_in_seconds"),
        figure(status, "outage_cover_seconds"),
    );
    assert_within(0.1, full_in, cover * WITH_THE_MARGIN);
}

#[test]
fn the_plan_status_and_the_metrics_tell_of_the_traffic_while_all_is_well() {
    let mut forwarder = Forwarder::run(&Config::new().publish_to_file(OUT));
    let idle = plan_of(&forwarder, OUT);
    assert_eq!(idle["points_per_second"], 0.0);
    assert_eq!(idle["outage_cover_seconds"], Value::Null);
    assert!(printed(&forwarder, &["plan"]).contains("No point has been queued"));
    assert!(!printed(&forwarder, &["status"]).contains("outage"));

    let began = Instant::now();
    (0..300).for_each(|serial| forwarder.send(&[point(serial)]));
    forwarder.wait_drained(OUT);
    let plan = plan_of(&forwarder, OUT);
    let seconds = figure(&plan, "measured_seconds");
    assert!(0.0 < seconds && seconds < began.elapsed().as_secs_f64());
    let rate = figure(&plan, "points_per_second");
    assert_within(0.001, rate * seconds.max(1.0), 300.0);
    let bytes_per_second = rate * figure(&plan, "stored_bytes_per_point") * WITH_THE_MARGIN;
    let cover = figure(&plan, "outage_cover_seconds");
    assert_within(0.01, cover * bytes_per_second, figure(&plan, "room_bytes"));
    let for_three_days = figure(&plan["max_bytes"][2], "bytes");
    assert!(for_three_days >= bytes_per_second * 72.0 * 3600.0);

    assert!(forwarder.metric(&["outage_cover_seconds"]) >= cover * 0.9);
    let status = printed(&forwarder, &["status"]);
    assert!(status.contains("has room for an outage of") && status.contains("an early estimate"));
    let text = printed(&forwarder, &["plan"]);
    for advice in [
        "For an outage of 72 hours, set max-bytes:",
        "Each fsync writes only",
        "enable-batching: true",
    ] {
        assert!(text.contains(advice), "{text}");
    }
    assert_eq!(forwarder.admin(&["plan", "other"]).code, Some(2));
    forwarder.stop();
    let stopped = forwarder.admin(&["plan"]);
    assert_eq!(stopped.code, Some(1));
    assert!(stopped.stderr.contains("not running"), "{stopped:?}");
}

#[test]
fn points_that_admin_moves_are_no_traffic() {
    let with_old = Config::new().publish_to_file(OUT).publish_to_nobody("old");
    let mut forwarder = Forwarder::run(&with_old);
    let answer = forwarder
        .http()
        .post("?topic=old", points(0..500).join("\n"));
    assert_eq!(answer.status, 200);
    forwarder.configure(&with_old.without_publisher("old"));
    printed(&forwarder, &["reload"]);
    printed(&forwarder, &["move", "old", OUT]);
    forwarder.wait_drained(OUT);
    assert_eq!(forwarder.status(OUT).delivered_points, 500);
    assert_eq!(plan_of(&forwarder, OUT)["points_per_second"], 0.0);
}

#[test]
fn points_that_were_dead_letters_for_a_while_are_traffic_once() {
    let batching = Config::new().batching(100, 10).publish_to_file(OUT);
    let mut forwarder = Forwarder::prepare(&batching.clone().forwarder("schema: {file: s.json}"));
    let schema = forwarder.folder().join("s.json");
    std::fs::write(schema, r#"{"required": ["absent"]}"#).unwrap();
    forwarder.start();
    Client::Sarama.send(forwarder.kafka_address(), OUT, &points(0..200), "");
    assert_eq!(forwarder.status(OUT).dead_points, 200);
    forwarder.configure(&batching);
    printed(&forwarder, &["reload"]);
    printed(&forwarder, &["dead", "retry", OUT]);
    forwarder.send(&points(200..300));
    forwarder.wait_drained(OUT);

    let plan = plan_of(&forwarder, OUT);
    let seconds = figure(&plan, "measured_seconds").max(1.0);
    assert_within(0.001, figure(&plan, "points_per_second") * seconds, 300.0);
    let health = forwarder.admin(&["health"]).stdout;
    assert!(health.contains("none is held now"), "{health}");
}

fn billed_events(events: &[Message]) -> usize {
    let bytes = |event: &Message| {
        let properties = (event.headers.iter())
            .map(|(name, value)| name.len() + value.as_ref().map_or(0, Vec::len));
        event.body().len() + event.key.as_ref().map_or(0, Vec::len) + properties.sum::<usize>()
    };
    (events
        .iter()
        .map(|it| bytes(it).div_ceil(BILLED_EVENT_BYTES)))
    .sum()
}

/// Longer than [`point`]s, and of sizes that differ, as a real site's descriptions make them.
fn wordy_points(count: u64) -> Vec<String> {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut lengthen = |point: String| {
        let words = (0..rng.usize(4..20)).map(|_| format!("port{}", rng.u16(..1000)));
        point.replace("Uplink", &Vec::from_iter(words).join(" "))
    };
    points(0..count).into_iter().map(&mut lengthen).collect()
}

/// Returns the events that the hub gets before and after the plan's settings are taken.
fn events_before_and_after(settings: &str, sarama_options: &str) -> [Vec<Message>; 2] {
    let mut namespace = EventHub::new();
    let hubs = [(); 2].map(|()| namespace.create_topic(4));
    let to_hub = |hub| Config::new().publish_to(OUT, &namespace, hub).sdp(settings);
    let mut forwarder = Forwarder::run(&to_hub(&hubs[0]));
    let send = |forwarder: &Forwarder, count| {
        let address = forwarder.kafka_address();
        Client::Sarama.send(address, OUT, &wordy_points(count), sarama_options);
        printed(forwarder, &["drain"]);
    };
    send(&forwarder, 1400);

    let text = forwarder.admin(&["plan"]).stdout;
    let lines = text.lines().filter_map(|it| it.strip_prefix("      "));
    let pasted = Vec::from_iter(lines).join("\n");
    assert!(pasted.contains("batch-max-bytes"), "{text}");
    // One lane and a long wait, so that the batches are full however fast the sender is.
    let unhurried = "batch-lanes: 1\nbatch-max-wait-ms: 600000";
    let advised = to_hub(&hubs[1]).publisher(OUT, &pasted);
    forwarder.configure(&advised);
    assert_eq!(forwarder.execute(&["check"]).code, Some(0));
    forwarder.configure(&advised.publisher(OUT, unhurried));
    printed(&forwarder, &["reload"]);
    send(&forwarder, 6000);
    hubs.map(|hub| namespace.read(&hub))
}

#[track_caller]
fn assert_each_is_one_event_filled_to(share: f64, events: &[Message]) {
    assert_eq!(billed_events(events), events.len());
    let bytes: usize = events.iter().map(|it| it.body().len()).sum();
    let fill = bytes as f64 / (events.len() * BILLED_EVENT_BYTES) as f64;
    assert!(fill >= share, "{} events are {fill} full", events.len());
}

#[test]
fn the_settings_for_event_hubs_make_one_billed_event_of_a_message() {
    let by_rule_of_thumb = "enable-batching: true\nbatch-size: 140\nbatch-max-wait-ms: 600000";
    let [before, after] = events_before_and_after(by_rule_of_thumb, "");
    assert_eq!((before.len(), billed_events(&before)), (10, 20));
    assert_each_is_one_event_filled_to(0.8, &after);
}

#[test]
fn the_settings_for_event_hubs_allow_for_avro_that_has_not_been_batched_yet() {
    let [before, after] = events_before_and_after("enable-batching: false", "-avro sdp.avsc");
    assert_eq!(billed_events(&before), 1400);
    assert_each_is_one_event_filled_to(0.7, &after);
}

#[test]
fn the_settings_for_event_hubs_allow_for_gzip() {
    let zipped = "enable-batching: true\nbatch-compression: gzip\nbatch-max-wait-ms: 600000";
    let [_, after] = events_before_and_after(zipped, "");
    assert_each_is_one_event_filled_to(0.4, &after);
}

#[test]
fn the_plan_knows_event_hubs_without_the_services_variables() {
    let mut namespace = EventHub::new();
    let hub = namespace.create_topic(1);
    let config = (Config::new().publish_to(OUT, &namespace, &hub))
        .publisher(OUT, "connection-string: ${HUB}");
    let mut forwarder = Forwarder::run(&config.clone().env("HUB", namespace.connection_string()));
    forwarder.send(&points(0..100));
    forwarder.configure(&config);
    let advised = &plan_of(&forwarder, OUT)["advised"];
    assert_eq!(advised["event_hubs"]["billed_events_per_message"], 1);
    assert_eq!(advised["settings"]["batch-max-bytes"], 63_000);
}

#[test]
fn the_plan_follows_a_reload_that_turns_gzip_on_or_changes_the_filter() {
    let mut kafka = Kafka::shared();
    let topic = kafka.create_topic(1);
    let config = Config::new()
        .batching(100, 600_000)
        .publish_to(OUT, &kafka, &topic);
    let mut forwarder = Forwarder::run(&config);
    let mut send_under = |config: &Config, count| {
        forwarder.configure(config);
        printed(&forwarder, &["reload"]);
        forwarder.send(&points(0..count));
        printed(&forwarder, &["drain"]);
        plan_of(&forwarder, OUT)
    };
    send_under(&config, 2000);
    let zipped = send_under(&config.clone().sdp("batch-compression: gzip"), 200);
    let real_bytes = kafka.read(&topic).last().unwrap().body().len();
    let planned_bytes = figure(&zipped["as_configured"], "bytes_per_message");
    assert_within(0.1, planned_bytes, real_bytes as f64);

    let filtered = send_under(&config.publisher(OUT, "include: {deviceId: 1}"), 800);
    let seconds = figure(&filtered, "measured_seconds").max(1.0);
    assert_within(
        0.001,
        figure(&filtered, "points_per_second") * seconds,
        100.0,
    );
}

#[test]
fn a_smaller_queue_of_the_same_points_limits_the_cover_unless_it_drops() {
    for query in ["", "?topic=sdp"] {
        let of_the_topic = "input-topics: [sdp]";
        let config = (Config::new()
            .publish_to_file(OUT)
            .publisher(OUT, of_the_topic))
        .publish_to_file("small")
        .publisher("small", &format!("{of_the_topic}\n{SMALLEST_QUEUE}"));
        let mut forwarder = Forwarder::run(&config);
        let answer = forwarder.http().post(query, points(0..1000).join("\n"));
        assert_eq!(answer.status, 200);
        let planned_bytes = |forwarder: &Forwarder| {
            let plan = plan_of(forwarder, OUT);
            let factors = [
                "outage_cover_seconds",
                "points_per_second",
                "stored_bytes_per_point",
            ];
            factors.map(|it| figure(&plan, it)).iter().product::<f64>()
        };
        assert_within(
            0.05,
            planned_bytes(&forwarder) * WITH_THE_MARGIN,
            f64::from(16 << 20),
        );
        assert!(printed(&forwarder, &["status"]).contains("the queue of small is full"));

        forwarder.configure(&config.publisher("small", "when-full: drop-oldest"));
        printed(&forwarder, &["reload"]);
        assert!(planned_bytes(&forwarder) > f64::from(160 << 20));
    }
}

/// Sarama sends as SDP does, first while Kafka is up, and then until the queue is full.
fn time_an_outage(points_per_second: u64, linger_ms: u64) {
    const WHILE_ALL_IS_WELL: Duration = Duration::from_secs(20);
    const LOOK_PERIOD: Duration = Duration::from_millis(100);
    let mut kafka = Kafka::shared();
    let topic = kafka.create_topic(1);
    let config = Config::new().batching(100, 1000).queue(SMALLEST_QUEUE);
    let forwarder = Forwarder::run(&config.publish_to(OUT, &kafka, &topic));
    let options = format!("-acks -1 -linger-ms {linger_ms}");
    let load =
        SaramaLoad::start_evenly(forwarder.kafka_address(), OUT, points_per_second, &options);
    wait_until("the first points", || {
        forwarder.status(OUT).delivered_points > 0
    });
    sleep(WHILE_ALL_IS_WELL);
    let plan = plan_of(&forwarder, OUT);

    kafka.stop();
    let (began, cover) = (Instant::now(), figure(&plan, "outage_cover_seconds"));
    while !forwarder.log().contains("is full") {
        assert!(began.elapsed().as_secs_f64() < 2.0 * cover, "{plan:#}");
        sleep(LOOK_PERIOD);
    }
    let lasted = began.elapsed().as_secs_f64();
    assert_eq!(load.lost(), 0);
    println!(
        "{:.0} points/s, a linger of {linger_ms} ms: {:.0} bytes a point, {cover} s planned, \
         {lasted:.1} s real",
        figure(&plan, "points_per_second"),
        figure(&plan, "stored_bytes_per_point"),
    );
    assert_within(0.2, cover, lasted);
}

#[test]
#[ignore = "it waits for four real outages; run `make test-plan` on a quiet machine"]
fn the_cover_is_how_long_a_real_outage_takes_to_fill_the_queue() {
    std::thread::scope(|scope| {
        for linger_ms in [0, 10] {
            scope.spawn(move || time_an_outage(2000, linger_ms));
        }
        for linger_ms in [0, 10] {
            time_an_outage(20_000, linger_ms);
        }
    });
}
