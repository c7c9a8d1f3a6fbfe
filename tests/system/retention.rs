//! What `retain-ms` keeps on disk, when files are lost, the clock is wrong or points come in bursts.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::thread::sleep;
use std::time::Duration;

use sdp_harness::{
    Config, Faults, Finished, Forwarder, bulky_point, files_under, points, wait_until,
};

use crate::topic::OUT;

const HOUR: &str = "retain-ms: 3600000";

fn config() -> Config {
    Config::new().publish_to_file(OUT).queue(HOUR)
}

fn replay(forwarder: &Forwarder) -> Finished {
    forwarder.admin(&["replay", OUT, "--since", "1000h"])
}

fn files_ending(forwarder: &Forwarder, extension: &str) -> Vec<PathBuf> {
    let mut files = files_under(&forwarder.queue_dir().join("queues"));
    files.retain(|path| path.extension().is_some_and(|it| it == extension));
    files
}

/// Leaves a stopped service with three retained files of 100 points each, oldest first.
fn with_three_retained_files() -> (Forwarder, Vec<PathBuf>) {
    let (mut forwarder, mut files) = (Forwarder::prepare(&config()), Vec::new());
    for first in [0, 100, 200] {
        forwarder.start();
        forwarder.send(&points(first..first + 100));
        forwarder.wait_drained(OUT);
        forwarder.stop();
        let new = files_ending(&forwarder, "kept")
            .into_iter()
            .find(|it| !files.contains(it));
        files.push(new.unwrap());
    }
    (forwarder, files)
}

#[track_caller]
fn assert_missing(forwarder: &Forwarder, missing: u64) {
    let (replayed, verified) = (replay(forwarder), forwarder.admin(&["verify"]));
    assert!(
        replayed.code == Some(1)
            && replayed
                .stdout
                .contains(&format!("replayed {} points", 300 - missing))
            && replayed
                .stderr
                .contains(&format!("{missing} more points are missing")),
        "{replayed:?}"
    );
    assert!(
        verified.code == Some(1)
            && verified
                .stdout
                .contains(&format!("{missing} retained points are missing")),
        "{verified:?}"
    );
    assert_eq!(forwarder.admin(&["health"]).code, Some(1));
}

#[test]
fn a_replay_and_verify_count_the_points_of_retained_files_that_are_deleted_or_damaged() {
    let (mut forwarder, files) = with_three_retained_files();
    assert_eq!(forwarder.admin(&["verify"]).code, Some(0));
    fs::remove_file(&files[2]).unwrap();
    forwarder.start();
    assert_missing(&forwarder, 100);

    let mut bytes = fs::read(&files[0]).unwrap();
    bytes[100] ^= 1;
    fs::write(&files[0], bytes).unwrap();
    assert_missing(&forwarder, 200);

    forwarder.stop();
    fs::remove_dir_all(files[1].parent().unwrap()).unwrap();
    forwarder.start();
    assert_missing(&forwarder, 300);
}

#[test]
fn a_replay_knows_of_points_from_before_retention_though_their_counts_were_lost() {
    let mut forwarder = Forwarder::run(&Config::new().publish_to_file(OUT));
    forwarder.send(&points(0..100));
    forwarder.wait_drained(OUT);
    forwarder.stop();
    forwarder.lose_cursors();
    forwarder.start();
    forwarder.configure(&config());
    forwarder.restart();
    forwarder.send(&points(100..110));
    forwarder.wait_drained(OUT);
    let replayed = replay(&forwarder);
    assert!(
        replayed.code == Some(1) && replayed.stderr.contains("not retained"),
        "{replayed:?}"
    );
}

#[test]
fn a_clock_that_is_two_days_ahead_expires_nothing_while_running_or_at_a_start() {
    let (mut forwarder, faults) = Faults::run(&config());
    forwarder.send(&points(0..100));
    wait_until("a retained file", || {
        !files_ending(&forwarder, "kept").is_empty()
    });
    faults.skip_minutes(48 * 60);
    // Retention looks once a second, and there is no sign of a look that does nothing.
    sleep(Duration::from_millis(1500));
    forwarder.restart();
    let replayed = replay(&forwarder);
    assert!(
        replayed.code == Some(0) && replayed.stdout.contains("replayed 100 points"),
        "{replayed:?}"
    );
}

#[test]
fn bursts_share_a_file_that_counts_at_its_size_on_disk_and_a_lost_cursor_resends_none() {
    let mut forwarder = Forwarder::run(&config());
    for burst in 0..4 {
        let markers = || {
            [
                files_ending(&forwarder, "kept"),
                files_ending(&forwarder, "drained"),
            ]
        };
        let before = markers();
        forwarder.send(&points(burst..burst + 1));
        wait_until("the queue to go idle", || markers() != before);
    }
    forwarder.kill();
    forwarder.lose_cursors();
    forwarder.start();
    forwarder.wait_drained(OUT);
    forwarder.restart();
    assert_eq!(forwarder.written(OUT), points(0..4));

    let files = files_ending(&forwarder, "kept");
    let on_disk = files
        .iter()
        .map(|it| fs::metadata(it).unwrap().blocks() * 512);
    assert_eq!(files.len(), 2);
    assert_eq!(
        forwarder.metric(&["retained_bytes", OUT]),
        on_disk.sum::<u64>() as f64
    );
    assert!(replay(&forwarder).stdout.contains("replayed 4 points"));
}

#[test]
fn files_that_go_ahead_of_a_backlog_make_room_at_once_and_are_retained_meanwhile() {
    let slow = "backlog: fresh-first\nmax-messages-per-second: 50";
    let (mut forwarder, faults) =
        Faults::run(&config().queue("max-bytes: 16MiB").publisher(OUT, slow));
    forwarder.send(&points(0..20_000));
    faults.skip_minutes(1);
    wait_until("new points to go first", || {
        forwarder.metric(&["overtaken_points", OUT]) > 0.0
    });
    // Together they are more than the queue may hold. Each waits for its ack, since a sender that
    // outran the rate limit would fill the queue, and the backlog would then go first.
    for serial in 0..40 {
        let point = bulky_point(20_000 + serial, 700_000);
        let answer = forwarder.http().post("?ack=broker", point);
        assert_eq!(answer.status, 200, "{}", answer.body);
    }
    let log_bytes = |forwarder: &Forwarder| {
        let sizes = forwarder
            .log_files(OUT)
            .into_iter()
            .filter_map(|it| fs::metadata(it).ok());
        sizes.map(|it| it.len()).sum::<u64>()
    };
    wait_until("their files to go", || log_bytes(&forwarder) < 4 << 20);
    assert!(forwarder.status(OUT).queued_points > 10_000);
    assert!(forwarder.metric(&["retained_bytes", OUT]) > 5e6);

    forwarder.kill();
    forwarder.start();
    let verified = forwarder.admin(&["verify"]);
    assert_eq!(verified.code, Some(0), "{verified:?}");
}
