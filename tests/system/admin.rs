//! `admin`, with the service running and stopped.

use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown};
use std::{fs, process};

use sdp_harness::{Config, Forwarder, files_under, points, run_ok};

#[track_caller]
fn admin(forwarder: &Forwarder, arguments: &[&str]) -> String {
    let finished = forwarder.admin(arguments);
    assert_eq!(finished.code, Some(0), "{finished:?}");
    finished.stdout
}

/// Runs `test` on a backlog of 250 points for `old`, first running and then stopped.
fn on_a_backlog(test: impl Fn(&mut Forwarder, &dyn Fn(&mut Forwarder, &Config))) {
    for is_running in [true, false] {
        let config = Config::new().batching(100, 60_000).publish_to_nobody("old");
        let mut forwarder = Forwarder::run(&config);
        forwarder.send(&points(0..250));
        if !is_running {
            forwarder.kill();
        }
        test(&mut forwarder, &|forwarder, config| {
            forwarder.configure(config);
            if is_running {
                forwarder.restart();
            }
        });
    }
}

#[test]
fn peek_export_and_verify_show_the_backlog_and_change_nothing() {
    on_a_backlog(|forwarder, _| {
        let lines = |arguments| {
            admin(forwarder, arguments)
                .lines()
                .map(String::from)
                .collect::<Vec<_>>()
        };
        assert_eq!(lines(&["peek", "old", "--count", "3"]), points(0..3));
        assert_eq!(lines(&["export", "old"]), points(0..250));
        assert!(admin(forwarder, &["verify"]).contains("old: ok"));
        assert_eq!(forwarder.status("old").queued_points, 250);
        let unknown = forwarder.admin(&["peek", "odl"]);
        assert_eq!(unknown.code, Some(2));
        assert!(unknown.stderr.contains("use one of: old"), "{unknown:?}");
    });
}

#[test]
fn purge_needs_a_yes_and_counts_what_it_drops() {
    on_a_backlog(|forwarder, _| {
        assert_eq!(forwarder.admin(&["purge", "old"]).code, Some(1));
        assert_eq!(forwarder.status("old").queued_points, 250);
        admin(forwarder, &["purge", "old", "--yes"]);
        let status = forwarder.status("old");
        assert_eq!((status.queued_points, status.dropped_points), (0, 250));
        assert_eq!(admin(forwarder, &["export", "old"]), "");
    });
}

#[test]
fn an_orphaned_queue_is_shown_and_can_be_moved() {
    on_a_backlog(|forwarder, reconfigure| {
        reconfigure(forwarder, &Config::new().publish_to_file("new"));
        let states: Vec<_> = forwarder
            .statuses()
            .into_iter()
            .map(|it| (it.name, it.state))
            .collect();
        assert_eq!(
            (&*states[0].0, &*states[1].0, &*states[1].1),
            ("new", "old", "orphaned")
        );
        assert!(admin(forwarder, &["move", "old", "new"]).contains("moved 250 points"));
        if states[0].1 == "stopped" {
            forwarder.start();
        }
        forwarder.wait_drained("new");
        assert_eq!(forwarder.written("new"), points(0..250));
        assert_eq!(forwarder.statuses().len(), 1);
    });
}

#[test]
fn a_pause_holds_delivery_across_a_restart_while_input_goes_on() {
    let mut forwarder = Forwarder::run(&Config::new().publish_to_file("out"));
    admin(&forwarder, &["pause", "out"]);
    forwarder.send(&points(0..10));
    forwarder.restart();
    forwarder.send(&points(10..20));
    let status = forwarder.status("out");
    assert_eq!((&*status.state, status.queued_points), ("paused", 20));
    assert_eq!(forwarder.written("out"), points(0..0));
    admin(&forwarder, &["resume", "out"]);
    forwarder.wait_drained("out");
    assert_eq!(forwarder.written("out"), points(0..20));
}

#[test]
fn status_says_what_waits_and_why_within_80_columns() {
    let forwarder = Forwarder::run(&Config::new().publish_to_nobody("analytics"));
    forwarder.send(&points(0..250));
    forwarder.wait_error("analytics");
    let table = admin(&forwarder, &["status"]);
    for expected in [
        "retrying",
        "250",
        "Failing for",
        "bootstrap.servers",
        "of room",
    ] {
        assert!(
            table.replace("\n  ", " ").contains(expected),
            "{expected}: {table}"
        );
    }
    assert!(
        table.lines().all(|line| line.chars().count() <= 80),
        "{table}"
    );
}

fn hand_over_the_queue_if_root(forwarder: &Forwarder) {
    let queue = forwarder.queue_dir();
    if lchown(&queue, Some(65534), Some(65534)).is_ok() {
        run_ok(
            process::Command::new("chown")
                .args(["-R", "65534:65534"])
                .arg(&queue),
        );
        fs::set_permissions(forwarder.folder(), fs::Permissions::from_mode(0o755)).unwrap();
    }
}

#[test]
fn admin_leaves_no_file_that_is_not_the_queue_owners() {
    let mut forwarder = Forwarder::run(&Config::new().publish_to_nobody("out"));
    forwarder.send(&points(0..10));
    forwarder.kill();
    let queue = forwarder.queue_dir();
    // So that `admin` has to make it.
    forwarder.lose_cursors_if_saved();
    // Only root can hand the queue to someone else, and only root could then spoil it.
    hand_over_the_queue_if_root(&forwarder);
    admin(&forwarder, &["pause", "out"]);
    admin(&forwarder, &["purge", "out", "--yes"]);
    assert!(queue.join("state").exists());
    let owner = queue.metadata().unwrap().uid();
    for file in files_under(&queue) {
        assert_eq!(file.metadata().unwrap().uid(), owner, "{file:?}");
    }
}

#[test]
fn a_queue_that_cannot_be_read_does_not_hide_that_the_service_is_down() {
    let mut forwarder = Forwarder::run(&Config::new().publish_to_nobody("out"));
    forwarder.send(&points(0..10));
    forwarder.kill();
    let queue = forwarder.queue_dir();
    // Root may read anything, but `admin` becomes the folder's owner.
    hand_over_the_queue_if_root(&forwarder);
    let set_mode = |mode| {
        fs::set_permissions(queue.join("queues/out"), fs::Permissions::from_mode(mode)).unwrap()
    };
    set_mode(0o000);
    let answers = ["health", "status"].map(|command| forwarder.admin(&[command]));
    set_mode(0o700);
    for answer in answers {
        let said = format!("{}{}", answer.stdout, answer.stderr);
        assert_eq!(answer.code, Some(1), "{answer:?}");
        assert!(
            said.contains("the service is not running") && said.contains("chown -R"),
            "{answer:?}"
        );
    }
}

#[test]
fn a_request_that_waits_for_the_broker_is_told_to_resend_points_that_are_purged() {
    let forwarder = Forwarder::run(&Config::new().publish_to_file("out"));
    admin(&forwarder, &["pause", "out"]);
    let http = forwarder.http();
    let waiting = std::thread::spawn(move || http.post("?ack=broker", "{}"));
    sdp_harness::wait_until("the point", || forwarder.status("out").queued_points == 1);
    admin(&forwarder, &["purge", "out", "--yes"]);
    let answer = waiting.join().unwrap();
    assert_eq!(answer.status, 502);
    let says_resend = answer.body.contains("so send them again") && !answer.body.contains("stored");
    assert!(says_resend, "{answer:?}");
}
