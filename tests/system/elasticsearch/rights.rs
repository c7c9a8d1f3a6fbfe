//! Logins of real Elasticsearch that lack some of the rights which the manual asks for.

use sdp_harness::{Elasticsearch, Forwarder, Search};
use serde_json::json;

use super::{
    OUT, above_90, expect_check, follow, logged_in, readings, straight_to, wait_unhealthy,
};

fn run_as(user: &str, search: &Search, index: &str) -> Forwarder {
    Forwarder::run(&logged_in(straight_to(search, index), user))
}

#[test]
fn check_fails_for_a_login_that_cannot_write_or_cannot_create_the_index() {
    let search = Elasticsearch::shared();
    let index = search.unique_name();
    let reader = run_as("writes_nothing", &search, &index);
    expect_check(&reader, 1, "give it the privilege create_doc");
    let users = ["creates_no_index", "sees_but_creates_no_index"];
    let forwarders = users.map(|user| run_as(user, &search, &index));
    for forwarder in &forwarders {
        expect_check(forwarder, 1, "this login may not create it");
    }
    assert!(!search.has(&format!("/{index}")));

    let mappings = json!({"properties": {"value": {"type": "double"}}});
    search.call("PUT", &format!("/{index}"), json!({"mappings": mappings}));
    for forwarder in &forwarders {
        expect_check(forwarder, 0, &index);
        forwarder.send(&readings());
        forwarder.wait_drained(OUT);
    }
    assert_eq!(search.count(&index), 6);
}

#[test]
fn points_wait_for_a_template_that_the_login_may_not_install() {
    let search = Elasticsearch::shared();
    let name = search.unique_name();
    let forwarder = run_as("reads_templates", &search, &format!("{name}-%Y.%m.%d"));
    let checked = expect_check(
        &forwarder,
        1,
        "manage_index_templates, and this login lacks it",
    );
    forwarder.send(&readings());
    wait_unhealthy(&forwarder, "curl -X PUT");
    assert!(!search.has(&format!("/{name}-2026.09.21")));
    follow(&search, &checked.stdout);
    forwarder.wait_drained(OUT);
    assert_eq!(above_90(&search, &format!("{name}-2026.09.21")), 2);
    assert!(forwarder.is_healthy());
}

#[test]
fn a_login_that_sees_only_mappings_delivers_and_then_tells_of_the_wrong_one_for_good() {
    let search = Elasticsearch::shared();
    let index = search.unique_name();
    let mut forwarder = run_as("reads_mappings", &search, &index);
    expect_check(&forwarder, 0, "cannot see whether a template");
    for _ in 0..2 {
        forwarder.send(&readings());
        forwarder.wait_drained(OUT);
        wait_unhealthy(&forwarder, "maps `value` as text");
        forwarder.restart();
    }
    assert_eq!(search.count(&index), 6);
}

#[test]
fn a_mapping_that_the_login_cannot_read_holds_nothing_up() {
    let search = Elasticsearch::shared();
    let index = search.unique_name();
    search.call("POST", &format!("/{index}/_doc"), json!({"value": "1"}));
    let forwarder = run_as("reads_nothing", &search, &index);
    expect_check(&forwarder, 0, "view_index_metadata");
    forwarder.send(&readings());
    forwarder.wait_drained(OUT);
    assert!(forwarder.is_healthy());
    assert_eq!(search.count(&index), 4);
}
