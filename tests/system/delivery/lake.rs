//! A lake, which acks only when it writes its files.

use std::fs;
use std::time::{Duration, Instant};

use sdp_harness::{Config, Forwarder, files_under, points, wait_until};

use super::RETAIN;
use crate::topic::OUT;

/// No test outlasts its wait for a flush.
const LAKE: &str = "type: parquet\ntopic: sdp\npath: lake\nflush-max-wait-ms: 3600000";

#[track_caller]
fn assert_holds(forwarder: &Forwarder, lake: &str, sent: &[String]) {
    fs::write(forwarder.folder().join("input"), sent.join("\n")).unwrap();
    let compared = forwarder.admin(&["parity", lake, "input"]);
    assert_eq!(compared.code, Some(0), "{compared:?}");
}

#[test]
fn a_replay_writes_as_few_files_as_live_delivery() {
    let config = Config::new().batching(100, 50).publish_to_file(OUT);
    let forwarder = Forwarder::run(&config.publisher(OUT, RETAIN).publisher("lake", LAKE));
    let sent = points(0..30_000);
    for part in sent.chunks(10_000) {
        let answer = (forwarder.http()).post(&format!("?topic={OUT}"), part.join("\n"));
        assert_eq!(answer.status, 200, "{}", answer.body);
    }
    forwarder.wait_drained(OUT);

    let replayed = forwarder.admin(&["replay", OUT, "--since", "1h", "--to", "lake"]);
    assert_eq!(replayed.code, Some(0), "{replayed:?}");
    assert_eq!(files_under(&forwarder.folder().join("lake/sdp")).len(), 1);
    assert_holds(&forwarder, "lake", &sent);
}

#[test]
fn a_lake_that_failed_for_a_moment_recovers_before_its_next_flush_and_keeps_its_points() {
    const AFTER: Duration = Duration::from_secs(7);
    let fallback = format!(
        "fallback: {{after-ms: {}, type: file, path: spare.ndjson}}",
        AFTER.as_millis()
    );
    let config = Config::new().publisher(OUT, LAKE).publisher(OUT, &fallback);
    let (mut forwarder, mut sent) = (Forwarder::run(&config), points(0..20));
    forwarder.send(&sent[..10]);
    assert_eq!(forwarder.admin(&["drain"]).code, Some(0));

    // A change of its settings makes it connect again, so it fails long before a flush is due.
    let [lake, aside] = ["lake", "aside"].map(|name| forwarder.folder().join(name));
    fs::rename(&lake, &aside).unwrap();
    fs::write(&lake, "a file where the folder should be").unwrap();
    forwarder.configure(&config.publisher(OUT, "flush-size: 500000"));
    assert_eq!(forwarder.admin(&["reload"]).code, Some(0));
    forwarder.send(&sent[10..]);
    let began = Instant::now();
    wait_until("the points to have waited through a failure of 2 s", || {
        let status = forwarder.status(OUT);
        status.state == "retrying" && status.oldest_age_ms > Some(2000)
    });

    fs::remove_file(&lake).unwrap();
    fs::rename(&aside, &lake).unwrap();
    wait_until("the time to pass after which a fallback takes over", || {
        let more = points(sent.len() as u64..sent.len() as u64 + 10);
        forwarder.send(&more);
        sent.extend(more);
        began.elapsed() > AFTER + Duration::from_secs(2)
    });
    assert_eq!(forwarder.written("spare").len(), 0);
    let health = forwarder.admin(&["health"]);
    assert_eq!(health.code, Some(0), "{health:?}");
    assert_eq!(forwarder.admin(&["drain"]).code, Some(0));
    assert_holds(&forwarder, OUT, &sent);
}
