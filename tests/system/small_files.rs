//! The small files of the queue folder, when they are damaged or lost.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use sdp_harness::{Config, Forwarder, points, wait_until};

use crate::topic::OUT;

fn post(forwarder: &Forwarder, topic: &str, serial: u64) -> u16 {
    let point = sdp_harness::point(serial);
    forwarder
        .http()
        .post(&format!("?topic={topic}"), point)
        .status
}

/// The log, the status and health all tell of the file.
#[track_caller]
fn assert_reported(forwarder: &Forwarder, words: &str) {
    assert!(forwarder.log().contains(words), "{}", forwarder.log());
    let status = forwarder.admin(&["status"]).stdout;
    let unwrapped = Vec::from_iter(status.split_whitespace()).join(" ");
    assert!(unwrapped.contains(words), "{status}");
    let health = forwarder.admin(&["health"]);
    assert!(
        health.code == Some(1) && health.stdout.contains("found damage"),
        "{health:?}"
    );
}

fn cut_short(path: &Path) {
    let bytes = fs::read(path).unwrap();
    fs::write(path, &bytes[..bytes.len() - 2]).unwrap();
}

#[test]
fn a_replay_file_that_is_cut_short_or_unreadable_is_reported_and_stops_no_start() {
    for is_unreadable in [false, true] {
        let mut forwarder = Forwarder::run(
            &Config::new()
                .publish_to_file(OUT)
                .queue("retain-ms: 3600000"),
        );
        forwarder.send(&points(0..10));
        forwarder.wait_drained(OUT);
        forwarder.stop();
        let order_a_replay =
            |forwarder: &Forwarder| forwarder.admin(&["replay", OUT, "--since", "1h"]).code;
        assert_eq!(order_a_replay(&forwarder), Some(0));
        let file = forwarder.queue_dir().join("queues/out/replay");
        if is_unreadable {
            // A link to a folder cannot be read, even by root.
            fs::remove_file(&file).unwrap();
            symlink(forwarder.folder(), &file).unwrap();
        } else {
            cut_short(&file);
        }
        let verified = forwarder.admin(&["verify"]);
        forwarder.start();
        assert_reported(&forwarder, "start it again");
        assert!(
            verified.code == Some(1) && verified.stdout.contains("out/replay"),
            "{verified:?}"
        );

        assert_eq!(order_a_replay(&forwarder), Some(0));
        assert_eq!(
            forwarder.written(OUT),
            [points(0..10), points(0..10)].concat()
        );
        assert_eq!(forwarder.admin(&["verify"]).code, Some(0));
    }
}

#[test]
fn links_that_loop_are_reported_and_stop_nothing_wherever_they_are() {
    let config = Config::new().publish_to_file(OUT).publish_to_file("other");
    let mut forwarder = Forwarder::prepare(&config.queue("retain-ms: 3600000"));
    let in_a_queue = [
        "stray",
        "dead",
        "retained",
        "retained-index",
        "replay",
        "paused",
        "input-topics",
        "name",
    ];
    let mut links = Vec::from_iter(in_a_queue.map(|name| format!("queues/out/{name}")));
    let elsewhere = [
        "queues/other",
        "queues/out/damaged/stray",
        "state",
        "roster",
        "avro-schemas",
        "admin.sock",
    ];
    links.extend(elsewhere.map(String::from));
    for link in &links {
        let path = forwarder.queue_dir().join(link);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        symlink(&path, &path).unwrap();
    }
    forwarder.start();
    assert_reported(&forwarder, "is a symbolic link that loops");
    for link in &links {
        assert!(
            forwarder
                .log()
                .contains(&format!("{link} is a symbolic link")),
            "{link}"
        );
    }

    assert_eq!(
        [OUT, "other"].map(|topic| post(&forwarder, topic, 0)),
        [200, 200]
    );
    [OUT, "other"]
        .into_iter()
        .for_each(|it| forwarder.wait_drained(it));
    assert_eq!(forwarder.admin(&["pause", OUT]).code, Some(0));
    forwarder.restart();
    assert_eq!(forwarder.status(OUT).state, "paused");
    assert_eq!(forwarder.admin(&["resume", OUT]).code, Some(0));
    assert_eq!(
        forwarder.admin(&["replay", OUT, "--since", "1h"]).stdout,
        "replayed 1 point of out to out\n"
    );
}

#[test]
fn a_roster_that_is_lost_after_a_name_was_reused_misroutes_nothing() {
    let harms: [fn(&Path); 2] = [|path| fs::remove_file(path).unwrap(), cut_short];
    for harm in harms {
        let mut forwarder = Forwarder::run(&Config::new().publish_to_file("a"));
        forwarder.admin(&["pause", "a"]);
        forwarder.send(&points(0..10));
        let renamed = Config::new().publish_to_file("b");
        forwarder.configure(&renamed.clone().publisher("b", "renamed-from: a"));
        assert_eq!(forwarder.admin(&["reload"]).code, Some(0));
        forwarder.configure(&renamed.publish_to_file("a"));
        assert_eq!(forwarder.admin(&["reload"]).code, Some(0));
        forwarder.stop();

        harm(&forwarder.queue_dir().join("roster"));
        forwarder.start();
        assert_eq!(
            ["b", "a"].map(|it| forwarder.status(it).queued_points),
            [10, 0]
        );
        assert_reported(&forwarder, "roster is damaged");
        forwarder.admin(&["resume", "b"]);
        wait_until("the backlog", || forwarder.written("b") == points(0..10));
    }
}

#[test]
fn a_sender_on_a_remembered_topic_is_still_served_when_that_file_is_damaged() {
    let harms: [fn(&Path); 2] = [|path| fs::write(path, "").unwrap(), cut_short];
    for harm in harms {
        let with_topic = |topic: &str| {
            Config::new()
                .publish_to_file(OUT)
                .publisher(OUT, &format!("topic: {topic}"))
        };
        let mut forwarder = Forwarder::run(&with_topic("old"));
        assert_eq!(post(&forwarder, "old", 0), 200);
        forwarder.stop();
        harm(&forwarder.queue_dir().join("queues/out/input-topics"));
        forwarder.configure(&with_topic("new"));
        forwarder.start();
        assert_eq!(post(&forwarder, "old", 1), 200);
        assert_reported(&forwarder, "input-topics is damaged");
        assert_eq!(forwarder.admin(&["verify"]).code, Some(0));
    }
}
