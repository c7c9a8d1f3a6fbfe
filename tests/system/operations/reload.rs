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
    let postponed = ["except forwarder.http", "restart"];
    expect(forwarder.admin(&["reload"]), 0, &postponed);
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
        let refused = expect(forwarder.admin(&["reload"]), 2, &["old settings stay"]);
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
