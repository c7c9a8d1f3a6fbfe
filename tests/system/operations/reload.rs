//! `admin reload` and `admin health`.

use std::fs;

use sdp_harness::{Config, Forwarder, Signal, free_port, point, points};

use super::{expect, expect_health, report};

#[test]
fn a_reload_is_in_force_when_the_command_returns_and_fails_without_a_service() {
    let config = Config::new().publish_to_file("out");
    let mut forwarder = Forwarder::run(&config);
    forwarder.configure(&config.clone().http("bearer-token: new"));
    expect(forwarder.admin(&["reload"]), 0, &["reloaded"]);
    assert_eq!(forwarder.http().post("", point(0)).status, 401);

    forwarder.configure(&config.http(&format!("listen: {}", free_port())));
    let postponed = ["forwarder.http", "wait for a restart"];
    expect(forwarder.admin(&["reload"]), 1, &postponed);
    expect_health(&forwarder, 1, &postponed);
    forwarder.restart();
    expect_health(&forwarder, 0, &[]);
    forwarder.stop();
    expect(forwarder.admin(&["reload"]), 1, &["not running"]);
    expect_health(&forwarder, 1, &["not running"]);
}

#[test]
fn a_refused_reload_gives_its_cause_and_fails_health_until_one_succeeds() {
    let config = Config::new().publish_to_file("out");
    let mut forwarder = Forwarder::run(&config);
    expect_health(&forwarder, 0, &["ok", "out is idle"]);
    // The shell has the variable, and the service does not.
    let needs_more = config.clone().http("bearer-token: ${NEW_TOKEN}");
    for (bad, cause) in [
        (needs_more.env("NEW_TOKEN", "x"), "NEW_TOKEN is not set"),
        (config.clone().queue("max-byte: 1GiB"), "`max-bytes`"),
        (config.clone().sdp("batch-size: [1"), "not valid YAML"),
    ] {
        forwarder.configure(&bad);
        let refused = expect(forwarder.admin(&["reload"]), 2, &["keeps its old settings"]);
        assert!(refused.stderr.contains(cause), "{refused:?}");
        let remembered = report(&forwarder)["last_reload_error"].to_string();
        assert!(remembered.contains(cause), "{remembered}");
        expect_health(&forwarder, 1, &["the last reload failed", cause]);
        forwarder.send(&points(0..1));

        forwarder.configure(&config);
        expect(forwarder.admin(&["reload"]), 0, &[]);
        assert!(report(&forwarder)["last_reload_error"].is_null());
        expect_health(&forwarder, 0, &[]);
    }
    fs::write(forwarder.config_file(), "").unwrap();
    forwarder.signal(Signal::HUP);
    forwarder.wait_log("the file is empty");
    expect_health(&forwarder, 1, &["the last reload failed"]);
}

#[test]
fn health_names_a_publisher_that_is_retrying_while_status_still_succeeds() {
    let forwarder = Forwarder::run(&Config::new().publish_to_nobody("out"));
    forwarder.send(&points(0..1));
    forwarder.wait_error("out");
    expect_health(&forwarder, 1, &["out is retrying", "bootstrap.servers"]);
    expect(forwarder.admin(&["status"]), 0, &["retrying"]);
}

#[test]
fn an_alert_follows_a_failed_reload() {
    let config = Config::new().publish_to_file("out");
    let mut forwarder = Forwarder::run(&config);
    let healthy = forwarder.scrape();
    forwarder.configure(&config.queue("max-byte: 1GiB"));
    expect(forwarder.admin(&["reload"]), 2, &[]);
    assert_eq!(forwarder.scrape().causes(), ["reload_failed"].into());
    healthy.assert_alert_follows(&forwarder.scrape());
}

#[test]
fn check_and_the_reload_mention_the_points_that_another_queue_folder_would_leave_behind() {
    let forwarder = Forwarder::run(&Config::new().publish_to_file("out"));
    forwarder.admin(&["pause", "out"]);
    forwarder.send(&points(0..239));
    let (file, old) = (
        forwarder.config_file(),
        forwarder.queue_dir().display().to_string(),
    );
    let text = fs::read_to_string(&file).unwrap();
    fs::write(&file, text.replace(&old, &format!("{old}-2"))).unwrap();
    let left = [
        &*format!("{old} holds 239 undelivered points"),
        "admin drain",
    ];
    expect(forwarder.execute(&["check"]), 0, &left);
    expect(forwarder.admin(&["reload"]), 1, &left);
    expect_health(&forwarder, 1, &left);

    fs::write(&file, text).unwrap();
    expect(forwarder.admin(&["reload"]), 0, &[]);
    expect_health(&forwarder, 0, &[]);
}
