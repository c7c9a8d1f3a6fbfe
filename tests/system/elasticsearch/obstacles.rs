//! What one point or one day's index refuses holds up nothing else, and what all meet makes all wait.

use std::ops::Range;
use std::time::UNIX_EPOCH;

use sdp_harness::{
    Elasticsearch, Faults, Forwarder, OpenSearch, Search, points, wait_until, wide_point,
};
use serde_json::{Value, json};

use super::{OUT, logged_in, straight_to, wait_for_error_with};

on_both_servers!(
    late_points_for_an_index_that_is_shut_are_dead_letters_and_can_be_retried,
    a_point_that_finds_no_room_for_its_fields_is_a_dead_letter_if_others_do,
);

/// An index a year, so that no test meets midnight. The harness's points are of 2026.
const YEARLY: &str = "%Y";
const WRITE_BLOCK: &str = "index.blocks.write";
const FLOOD_STAGE: &str = "index.blocks.read_only_allow_delete";

fn run(search: &Search, name: &str) -> Forwarder {
    Forwarder::run(&straight_to(search, &format!("{name}-{YEARLY}")))
}

fn of_year(year: u32, serials: Range<u64>) -> Vec<String> {
    let point =
        |serial| json!({"id": serial, "time": format!("{year}-06-01T00:00:00Z"), "value": 1});
    serials.map(|it| point(it).to_string()).collect()
}

fn of_now(serials: Range<u64>) -> Vec<String> {
    let now = UNIX_EPOCH.elapsed().unwrap().as_secs();
    let point = |serial| json!({"id": serial, "time": now, "value": 1});
    serials.map(|it| point(it).to_string()).collect()
}

/// Makes the index, with no mapping.
fn blocked(search: &Search, index: &str, block: &str) {
    let settings = json!({"settings": {block: true, "number_of_replicas": 0}});
    search.call("PUT", &format!("/{index}"), settings);
}

fn wait_for_retries(forwarder: &Forwarder, count: f64) {
    let goal = forwarder.metric(&["retries_total"]) + count;
    wait_until("more tries", || {
        forwarder.metric(&["retries_total"]) >= goal
    });
}

#[test]
fn beside_a_late_point_for_a_blocked_index_and_one_that_is_too_wide_all_others_are_indexed() {
    let search = OpenSearch::shared();
    let name = search.unique_name();
    blocked(&search, &format!("{name}-2020"), WRITE_BLOCK);
    let forwarder = run(&search, &name);
    let mut sent = points(0..50_000);
    sent.insert(500, of_year(2020, 0..1).remove(0));
    sent.insert(20_500, wide_point(1100));
    sent.chunks(10_000).for_each(|part| forwarder.send(part));
    forwarder.wait_drained(OUT);

    assert_eq!(search.count(&format!("{name}-2026")), 50_000);
    assert_eq!(forwarder.status(OUT).dead_points, 2);
    let letters = forwarder.admin(&["dead", "list", OUT]).stdout;
    for cause in ["cluster_block_exception", "Limit of total fields"] {
        assert!(letters.contains(cause), "{letters}");
    }
}

fn late_points_for_an_index_that_is_shut_are_dead_letters_and_can_be_retried(search: &Search) {
    let name = search.unique_name();
    let index = |year: u32| format!("{name}-{year}");
    let blocks = [
        (2020, WRITE_BLOCK),
        (2021, "index.blocks.read_only"),
        (2022, FLOOD_STAGE),
    ];
    for (year, block) in blocks {
        blocked(search, &index(year), block);
    }
    blocked(search, &index(2023), WRITE_BLOCK);
    search.set(&index(2023), WRITE_BLOCK, false);
    search.call("POST", &format!("/{}/_close", index(2023)), Value::Null);

    // The first comes alone, before anything shows that the server takes any point.
    let forwarder = run(search, &name);
    forwarder.send(&of_year(2022, 0..1));
    wait_for_error_with(&forwarder, "cluster_block_exception");
    for (year, serial) in (2020..2024).cycle().zip((0..8000).step_by(1000)) {
        forwarder.send(&[of_now(serial..serial + 999), of_year(year, 0..1)].concat());
    }
    forwarder.wait_drained(OUT);
    assert_eq!(forwarder.status(OUT).delivered_points, 8 * 999);
    assert_eq!(forwarder.status(OUT).dead_points, 9);

    for (year, block) in blocks {
        search.set(&index(year), block, false);
    }
    search.call("POST", &format!("/{}/_open", index(2023)), Value::Null);
    assert_eq!(forwarder.admin(&["dead", "retry", OUT]).code, Some(0));
    forwarder.wait_drained(OUT);
    assert_eq!(search.count(&format!("{name}-*")), 8 * 999 + 9);
}

#[test]
fn whole_batches_of_late_points_do_not_hold_up_a_forwarder_that_has_just_started() {
    let search = OpenSearch::shared();
    let name = search.unique_name();
    blocked(&search, &format!("{name}-2020"), WRITE_BLOCK);
    let config = straight_to(&search, &format!("{name}-{YEARLY}"))
        .publisher(OUT, "max-in-flight: 1\nbatch-size: 10");
    let mut forwarder = Forwarder::run(&config);
    forwarder.send(&of_now(0..1));
    forwarder.wait_drained(OUT);
    forwarder.restart();
    forwarder.send(&[of_year(2020, 0..50), of_now(1..10)].concat());
    forwarder.wait_drained(OUT);
    assert_eq!(search.count(&format!("{name}-*")), 10);
    assert_eq!(forwarder.status(OUT).dead_points, 50);
}

#[test]
fn a_backlog_whose_index_was_blocked_meanwhile_does_not_keep_the_next_from_being_made() {
    const YEAR_SECONDS: u64 = 366 * 86_400;
    let search = OpenSearch::shared();
    let name = search.unique_name();
    let config = straight_to(&search, &format!("{name}-{YEARLY}"))
        .publisher(OUT, "max-in-flight: 1\nbatch-size: 10");
    let (forwarder, faults) = Faults::run(&config);
    forwarder.send(&of_now(0..1));
    forwarder.wait_drained(OUT);
    forwarder.admin(&["pause", OUT]);
    forwarder.send(&of_now(1..51));

    search.set(&format!("{name}-*"), WRITE_BLOCK, true);
    faults.skip_minutes(YEAR_SECONDS / 60);
    let then = UNIX_EPOCH.elapsed().unwrap().as_secs() + YEAR_SECONDS;
    forwarder.send(&[json!({"id": 51, "time": then, "value": 1}).to_string()]);
    forwarder.admin(&["resume", OUT]);
    forwarder.wait_drained(OUT);
    assert_eq!(search.count(&format!("{name}-*")), 2);
    assert_eq!(forwarder.status(OUT).dead_points, 50);
}

#[test]
fn a_late_point_whose_index_the_login_may_not_create_is_a_dead_letter() {
    let search = Elasticsearch::shared();
    let name = search.unique_name();
    let mappings = json!({"properties": {"value": {"type": "double"}}});
    search.call(
        "PUT",
        &format!("/{name}-2021"),
        json!({"mappings": mappings}),
    );
    let config = straight_to(&search, &format!("{name}-{YEARLY}"));
    let forwarder = Forwarder::run(&logged_in(config, "creates_no_index"));
    forwarder.send(&[of_year(2020, 0..1), of_year(2021, 0..10)].concat());
    forwarder.wait_drained(OUT);
    assert_eq!(search.count(&format!("{name}-*")), 10);
    assert_eq!(forwarder.status(OUT).dead_points, 1);
}

#[test]
fn while_the_current_index_is_blocked_its_points_wait_and_so_do_late_ones() {
    let search = OpenSearch::shared();
    for (block, current) in [
        (FLOOD_STAGE, of_now(0..20)),
        (WRITE_BLOCK, of_now(0..20)),
        (WRITE_BLOCK, points(0..20)),
    ] {
        let name = search.unique_name();
        let (forwarder, all) = (run(&search, &name), format!("{name}-*"));
        forwarder.send(&[&current[..10], &of_year(2020, 0..1)].concat());
        forwarder.wait_drained(OUT);

        search.set(&all, block, true);
        forwarder.send(&of_year(2020, 1..2));
        wait_for_error_with(&forwarder, "cluster_block_exception");
        // A wrong clock makes a new index, which is not blocked and must prove nothing.
        forwarder.send(&[&current[10..], &of_year(2090, 0..1)].concat());
        wait_for_retries(&forwarder, 3.0);
        search.set(&all, block, false);
        forwarder.wait_drained(OUT);
        assert_eq!(
            (search.count(&all), forwarder.status(OUT).dead_points),
            (23, 0),
            "{block}"
        );
    }
}

fn a_point_that_finds_no_room_for_its_fields_is_a_dead_letter_if_others_do(search: &Search) {
    let index = search.unique_name();
    let forwarder = Forwarder::run(&straight_to(search, &index));
    // No index would take it, so it needs no other point to show that.
    forwarder.send(&[wide_point(1100)]);
    forwarder.wait_drained(OUT);
    assert_eq!(forwarder.status(OUT).dead_points, 1);

    search.set(&index, "index.mapping.total_fields.limit", 50);
    forwarder.send(&[wide_point(60)]);
    // The dead letter's error has the same advice. Points that are sent before this refusal prove
    // nothing, as they may have come before the limit.
    wait_for_error_with(&forwarder, "fields [50]");
    wait_for_error_with(&forwarder, "raise index.mapping.total_fields.limit");
    forwarder.send(&points(0..10));
    forwarder.wait_drained(OUT);
    assert_eq!(
        (search.count(&index), forwarder.status(OUT).dead_points),
        (10, 2)
    );
}
