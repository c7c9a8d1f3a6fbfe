//! Files and commands as SevOne's operators write them.

use std::path::Path;
use std::process::Command;
use std::thread;
use std::time::Duration;

use sdp_harness::{
    Broker, Checker, Config, Forwarder, Kafka, Load, Pulsar, binary, files_under, points, run_ok,
};

use crate::manual::example;
use crate::operations::expect;
use crate::topic::{OUT, Topic};

/// A publisher's lines, but for the `type`.
fn untyped(broker: &dyn Broker, topic: &str) -> String {
    let yaml = broker.publisher_yaml(topic);
    Vec::from_iter(yaml.lines().filter(|it| !it.starts_with("type:"))).join("\n")
}

#[test]
fn the_default_type_picks_the_broker_while_the_others_settings_stay_in_the_file() {
    let (mut kafka, pulsar) = (Kafka::shared(), Pulsar::shared());
    let topic = kafka.create_topic(1);
    pulsar.create_named_topic(&topic, 1);
    let of_type = |kind: &str| {
        let default = format!(
            "output:\n  default:\n    type: {kind}\n    key-fields: deviceId:objectId\n    \
             kafka-producer: {{acks: -1, linger.ms: 10}}\n    \
             pulsar-producer: {{batchingEnabled: true, sendTimeoutMs: 30000}}"
        );
        (Config::new().with(&default))
            .publisher(OUT, &untyped(&kafka, &topic))
            .publisher(OUT, &untyped(&pulsar, &topic))
            .publisher(
                OUT,
                "producer:\n  compression.type: lz4\n  compressionType: LZ4",
            )
    };
    let mut forwarder = Forwarder::run(&of_type("kafka"));
    let sent = points(0..30);
    for (kind, points) in ["kafka", "pulsar", "kafka"].iter().zip(sent.chunks(10)) {
        forwarder.configure(&of_type(kind));
        expect(forwarder.execute(&["check"]), 0, &[&format!("type {kind}")]);
        expect(forwarder.admin(&["reload"]), 0, &[]);
        forwarder.send(points);
        forwarder.wait_drained(OUT);
    }
    let to_kafka = [&sent[..10], &sent[20..]].concat();
    Checker::of(&to_kafka)
        .check(&kafka.read(&topic))
        .assert_exactly_once();
    Checker::of(&sent[10..20])
        .check(&pulsar.read(&topic))
        .assert_exactly_once();
}

#[test]
fn the_other_brokers_address_may_stay_wherever_it_stood() {
    let addresses = [
        (
            "pulsar",
            "client:\n  serviceUrl: pulsar://127.0.0.1:1",
            "bootstrap.servers: 127.0.0.1:1",
        ),
        (
            "kafka",
            "producer:\n  bootstrap.servers: 127.0.0.1:1",
            "serviceUrl: pulsar://127.0.0.1:1",
        ),
    ];
    for (kind, own, left) in addresses {
        let others_section = if kind == "pulsar" {
            "kafka-producer"
        } else {
            "client"
        };
        for section in ["", "producer", others_section] {
            let lines = match section {
                "" => left.to_owned(),
                _ => format!("{section}:\n  {left}"),
            };
            let in_default = format!("output:\n  default:\n    {}", lines.replace('\n', "\n    "));
            let config = Config::new().with(&format!("output:\n  default:\n    type: {kind}"));
            let config = config.publisher(OUT, &format!("topic: sdp\n{own}"));
            for config in [
                config.clone().publisher(OUT, &lines),
                config.with(&in_default),
            ] {
                expect(Forwarder::prepare(&config).execute(&["check"]), 0, &[]);
            }
        }
    }
}

#[test]
fn a_publisher_that_is_not_live_is_called_historical_and_delivers() {
    let config =
        (Config::new().publish_to_file("past")).publisher("past", "topic: sdp\nisLive: false");
    let forwarder = Forwarder::run(&config);
    let checked = expect(forwarder.execute(&["check"]), 0, &["historical data"]);
    assert!(!checked.stdout.contains("switched off"), "{checked:?}");
    let sent = points(0..5);
    assert_eq!(
        forwarder.http().post("?topic=sdp", sent.join("\n")).status,
        200
    );
    forwarder.wait_drained("past");
    assert_eq!(forwarder.written("past"), sent);
    assert!(forwarder.is_healthy());
}

#[test]
fn six_hosts_check_exactly_once_at_the_same_time_and_fence_neither_each_other_nor_the_service() {
    let topic = Topic::new();
    let once = "delivery: exactly-once\nsend-timeout-ms: 30000";
    let config = topic.config().batching(10, 20).publisher(OUT, once);
    let service = Forwarder::run(&config);
    let load = Load::start(service.http(), 1, 10, Duration::from_millis(20));
    load.wait_for_more(10);
    service.admin(&["drain"]);
    let retries = service.metric(&["retries_total"]);

    let elsewhere = config.http("listen: off").kafka_listener("listen: off");
    let others = [(); 5].map(|()| Forwarder::prepare(&elsewhere));
    thread::scope(|scope| {
        for host in others.iter().chain([&service]) {
            scope.spawn(|| expect(host.execute(&["check", "--connect"]), 0, &["exactly-once"]));
        }
    });
    load.wait_for_more(10);
    topic.check(&service, &load.finish()).assert_exactly_once();
    assert_eq!(service.metric(&["retries_total"]), retries);
}

#[test]
fn the_migration_guides_pulsar_setting_puts_keys_where_gos_client_does_and_check_names_it() {
    let guide = example("docs/sevone.md", "yaml", "hashingScheme").text;
    let setting = guide.lines().find(|it| it.contains("  hashingScheme: "));
    let mut pulsar = Pulsar::shared();
    let topic = pulsar.create_topic(7);
    let config = Config::new().publish_to(OUT, &pulsar, &topic);
    let mut forwarder = Forwarder::prepare(&config);
    let by_default = [
        "hashingScheme JavaStringHash, as Pulsar's Java client",
        "GoStringHash",
    ];
    expect(forwarder.execute(&["check"]), 0, &by_default);
    forwarder.configure(&config.publisher(OUT, &format!("producer:\n{}", setting.unwrap())));
    let as_set = ["hashingScheme GoStringHash, as Pulsar's Go client"];
    expect(forwarder.execute(&["check"]), 0, &as_set);

    forwarder.start();
    let point = |it: u32| format!(r#"{{"deviceId":{it},"objectId":{}}}"#, 100_000 + it * 7919);
    forwarder.send(&Vec::from_iter((0..100).map(point)));
    forwarder.wait_drained(OUT);
    let (messages, mut unlike_javas) = (pulsar.read(&topic), 0);
    for message in &messages {
        // Go's client takes the remainder of all 32 bits, and Java's drops the top one.
        let step = |hash: u32, byte: &u8| hash.wrapping_mul(31).wrapping_add((*byte).into());
        let hash = message.key.as_ref().unwrap().iter().fold(0, step);
        assert_eq!(i64::from(message.partition), i64::from(hash % 7));
        unlike_javas += usize::from(hash % 7 != (hash & 0x7fff_ffff) % 7);
    }
    assert!(messages.len() == 100 && unlike_javas > 10, "{unlike_javas}");
}

/// The first advice in `text` that starts with `start`, without its backticks.
#[track_caller]
fn advice<'t>(text: &'t str, start: &str) -> &'t str {
    let mut quoted = text.split('`').skip(1).step_by(2);
    let found = quoted.find(|it| it.starts_with(start));
    found.unwrap_or_else(|| panic!("no `{start}` in: {text}"))
}

/// Has a shell run the command, which must succeed, and returns its output.
#[track_caller]
fn paste(forwarder: &Forwarder, command: &str) -> String {
    let script = format!(r#""$0" --config "$1" {command}"#);
    let mut bash = Command::new("bash");
    bash.current_dir(forwarder.folder()).args(["-c", &script]);
    run_ok(bash.arg(binary()).arg(forwarder.config_file()))
}

#[test]
fn advice_works_as_pasted_whatever_the_publishers_name() {
    // Each is as YAML has it.
    for name in [
        "Default Producer",
        "'-east'",
        "'--json'",
        r#""it's  $HOME; a #1 *: [b], $${c} &!""#,
        r#""e\u0301 \u202e""#,
    ] {
        let to_file = "type: file\npath: out.ndjson";
        let mut forwarder = Forwarder::run(&Config::new().publisher(name, to_file));
        let plain = format!("'{}'", forwarder.statuses()[0].name.replace('\'', r"'\''"));
        let paused = paste(&forwarder, &format!("admin pause -- {plain}"));
        let status = forwarder.admin(&["status"]).stdout;
        assert_eq!(
            advice(&status, "admin resume"),
            advice(&paused, "admin resume")
        );
        paste(&forwarder, advice(&status, "admin resume"));
        forwarder.send(&points(0..1));
        expect(forwarder.admin(&["drain"]), 0, &[]);

        paste(&forwarder, &format!("admin pause -- {plain}"));
        forwarder.send(&points(1..2));
        let renamed = Config::new().publisher("out", to_file);
        forwarder.configure(&renamed);
        let refused = expect(forwarder.admin(&["reload"]), 2, &[]).stderr;
        forwarder.restart();
        let health = forwarder.admin(&["health"]).stdout;
        for start in ["renamed-from:", "admin move", "admin purge"] {
            assert_eq!(advice(&refused, start), advice(&health, start));
        }
        paste(
            &forwarder,
            &advice(&health, "admin move").replace(" TO", " out"),
        );
        forwarder.wait_drained("out");
        assert_eq!(forwarder.written("out"), points(0..2));
        let line = advice(&health, "renamed-from:");
        forwarder.configure(
            &renamed
                .publisher("out", line)
                .publisher(name, "type: file\npath: b"),
        );
        expect(forwarder.execute(&["check"]), 2, &["is still a publisher"]);
    }
}

#[test]
fn no_message_puts_a_name_into_a_command_or_a_setting_by_itself() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let files = ["src", "engine/src", "destinations"].map(|it| files_under(&root.join(it)));
    let mut unquoted = Vec::new();
    for file in files.concat() {
        let text = std::fs::read_to_string(&file).unwrap_or_default();
        for start in ["`admin ", "`renamed-from: ", "`input-topics: "] {
            let spans = text
                .split(start)
                .skip(1)
                .filter_map(|it| it.split('`').next());
            let faulty = spans.filter(|it| it.contains('{'));
            unquoted.extend(faulty.map(|it| format!("{}: {start}{it}`", file.display())));
        }
    }
    assert_eq!(unquoted, [""; 0], "use sdp_formats::advice");
}
