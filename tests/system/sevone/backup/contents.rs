//! All that a queue folder holds beside the backlog.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use sdp_harness::{Config, Forwarder, Reply, StandIn, files_under, points, wait_until};
use serde_json::json;

use super::scene::{COPY, DRAIN_COPY, expect, on_copy};
use crate::listener::raw::{ACKED, Connection, build::NO_PRODUCER};

/// Each file with its bytes, but for the cursor store, the file publisher's note and what tells of a manifest.
fn files_in(dir: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let inner = |path: &Path| path.strip_prefix(dir).unwrap().to_owned();
    let files = files_under(dir).into_iter().filter(|path| {
        let name = path.file_name().unwrap().to_string_lossy();
        !inner(path).starts_with("state")
            && !name.starts_with("file-")
            && !["roster", "backup-manifest"].contains(&&*name)
    });
    (files.map(|path| (inner(&path), fs::read(path).unwrap_or_default()))).collect()
}

fn checked_by(registry: &StandIn, config: Config) -> Config {
    let schema = format!(
        "schema: {{registry: {{url: '{}', subject: s}}}}",
        registry.url()
    );
    config.forwarder(&schema).env("NO_PROXY", "127.0.0.1")
}

#[test]
fn a_backup_has_dead_letters_retained_points_topics_orphans_and_schemas_running_or_stopped() {
    let schema = json!({"schemaType": "JSON", "schema": r#"{"type":"object"}"#}).to_string();
    let registry = StandIn::start(move |_| Reply::new(200, &schema));
    let config = Config::new().batching(10, 20).publish_to_file("out");
    let config = checked_by(&registry, config.queue("retain-ms: 3600000"));
    let mut forwarder = Forwarder::run(&config.clone().publish_to_nobody("old"));
    forwarder.send(&points(0..30));
    let broken = Connection::to(&forwarder).produce(NO_PRODUCER, &["{".to_owned()]);
    assert_eq!(broken, ACKED);
    assert_eq!(forwarder.http().post("?topic=old", "{}").status, 200);
    forwarder.wait_drained("out");
    forwarder.configure(&config);
    forwarder.restart();
    forwarder.admin(&["pause", "out"]);
    forwarder.send(&points(30..35));
    // It is no part of the queue, though the service may write nowhere else.
    let foreign = forwarder.queue_dir().join("out.ndjson");
    fs::write(&foreign, "{}").unwrap();

    for is_running in [true, false] {
        if !is_running {
            forwarder.stop();
        }
        let said = ["36 queued points and 1 dead letter to", "out is paused"];
        expect(forwarder.admin(&["backup", COPY]), 0, &said);
        let copy = forwarder.folder().join(COPY);
        let mut original = files_in(&forwarder.queue_dir());
        original.remove(Path::new("out.ndjson"));
        assert_eq!(files_in(&copy), original);
        assert!(copy.join("roster").exists());
        for kind in ["schema-cache", "input-topics", ".kept", "/dead/"] {
            let has_it = original
                .keys()
                .any(|it| it.to_string_lossy().contains(kind));
            assert!(has_it, "no {kind} in {:?}", original.keys());
        }
        for command in [
            &["export", "out"][..],
            &["export", "old"],
            &["dead", "show", "out"],
        ] {
            let of_original = expect(forwarder.admin(command), 0, &[]).stdout;
            assert_eq!(on_copy(&forwarder, command).stdout, of_original);
        }

        let any_port = "listen: 127.0.0.1:0";
        let mut restored =
            Forwarder::prepare(&config.clone().http(any_port).kafka_listener(any_port));
        fs::rename(copy, restored.queue_dir()).unwrap();
        restored.start();
        expect(restored.admin(&["verify"]), 0, &[]);
        assert!(!restored.admin(&["health"]).stdout.contains("damage"));
        assert_eq!(restored.status("out").delivered_points, 30);
        expect(restored.admin(&["resume", "out"]), 0, &[]);
        restored.wait_drained("out");
        let replay = restored.admin(&["replay", "out", "--since", "1h"]);
        expect(replay, 0, &["replayed 35 points"]);
    }
}

#[test]
fn points_that_wait_for_a_schema_are_copied_and_fail_the_drain_until_it_can_be_had() {
    let down = StandIn::start(|_| Reply::new(503, ""));
    let config = Config::new().publish_to_file("out");
    let mut forwarder = Forwarder::run(&checked_by(&down, config.clone()));
    forwarder.send(&points(0..7));
    expect(forwarder.admin(&["backup", COPY]), 0, &["7 queued"]);
    forwarder.kill();
    let left = ["7 points of out are left: they wait for a schema"];
    expect(forwarder.execute(&DRAIN_COPY), 1, &left);
    assert!(forwarder.written("out").is_empty());

    let schema = json!({"schemaType": "JSON", "schema": "{}"}).to_string();
    let up = StandIn::start(move |_| Reply::new(200, &schema));
    forwarder.configure(&checked_by(&up, config));
    expect(forwarder.execute(&DRAIN_COPY), 0, &[]);
    assert_eq!(forwarder.written("out"), points(0..7));
}

#[test]
fn a_replay_goes_on_in_the_copy_and_the_drain_waits_for_it() {
    let config = Config::new().queue("retain-ms: 3600000");
    let mut forwarder = Forwarder::run(&config.publish_to_file("out"));
    forwarder.send(&points(0..50));
    forwarder.wait_drained("out");
    forwarder.admin(&["pause", "out"]);
    let mut order = forwarder.command(&["admin", "replay", "out", "--since", "1h"]);
    order.stderr(std::process::Stdio::null());
    let _waiting = sdp_harness::Process::spawn(order);
    wait_until("the replay to be ordered", || {
        (forwarder.admin(&["health"]).stdout).contains("a replay that cannot continue")
    });
    expect(forwarder.admin(&["backup", COPY]), 0, &["a replay of out"]);
    forwarder.kill();

    let left = ["a replay of out to out has 50 points to go"];
    expect(forwarder.execute(&DRAIN_COPY), 1, &left);
    expect(on_copy(&forwarder, &["resume", "out"]), 0, &[]);
    expect(forwarder.execute(&DRAIN_COPY), 0, &[]);
    assert_eq!(forwarder.written("out").len(), 100);

    // The original has the same order, and has meanwhile lost the points.
    forwarder.admin(&["resume", "out"]);
    let is_of_points = |it: &PathBuf| it.extension().is_some_and(|it| it == "kept" || it == "log");
    let files = files_under(&forwarder.queue_dir()).into_iter();
    (files.filter(is_of_points)).for_each(|it| fs::remove_file(it).unwrap());
    let drained = forwarder.execute(&["run", "--drain"]);
    expect(drained, 1, &["the replay of out lacks points"]);
}
