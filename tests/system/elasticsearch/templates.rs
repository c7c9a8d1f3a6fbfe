//! Our template beside the user's, and indices that are there already.

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use sdp_harness::{
    Elasticsearch, Forwarder, OpenSearch, Reply, Search, StandIn, copy_files, wait_until,
};
use serde_json::{Value, json};

use super::{
    OUT, above_90, expect_check, follow, publisher, readings, stored, straight_to, wait_unhealthy,
};

on_both_servers!(
    the_first_point_installs_a_template_for_the_publishers_indices_alone,
    a_users_template_that_maps_value_is_left_to_apply,
    points_wait_until_a_users_template_maps_value,
    a_users_template_for_other_days_is_not_hidden,
    an_alias_is_right_before_and_after_a_rollover,
    a_data_stream_takes_points_with_default_settings,
    a_mapping_that_refuses_our_timestamp_gets_the_points_as_they_came,
);

fn typed(kind: &str) -> Value {
    json!({"properties": {"value": {"type": kind}}})
}

fn has_ours(search: &Search, name: &str) -> bool {
    let path = "/_index_template?filter_path=index_templates.name";
    let all = search.call("GET", path, Value::Null).to_string();
    all.contains(&format!("sdp-forwarder-{name}"))
}

#[track_caller]
fn deliver(forwarder: &Forwarder, points: &[String]) {
    forwarder.send(points);
    forwarder.wait_drained(OUT);
}

fn the_first_point_installs_a_template_for_the_publishers_indices_alone(search: &Search) {
    let name = search.unique_name();
    let forwarder = Forwarder::run(&straight_to(search, &format!("{name}-%Y")));
    expect_check(&forwarder, 0, "yet; the first point creates it");
    assert!(!has_ours(search, &name));
    deliver(&forwarder, &readings());
    assert!(has_ours(search, &name));
    assert_eq!(above_90(search, &format!("{name}-2026")), 2);

    for (suffix, is_ours) in [("2031", true), ("app", false)] {
        let path = format!("/{name}-{suffix}");
        search.call("PUT", &path, Value::Null);
        let index = search.call("GET", &path, Value::Null).to_string();
        assert_eq!(index.contains("double"), is_ours, "{index}");
    }
}

fn a_users_template_that_maps_value_is_left_to_apply(search: &Search) {
    let [composed, legacy] = [(); 2].map(|()| search.unique_name());
    let put = |path: String, body| search.call("PUT", &path, body);
    let component = json!({"template": {"mappings": typed("float")}});
    put(format!("/_component_template/{composed}"), component);
    let body = json!({"index_patterns": [format!("{composed}*")], "composed_of": [composed]});
    put(format!("/_index_template/{composed}"), body);
    for (order, kind) in [(1, "keyword"), (2, "float")] {
        let body = json!({"index_patterns": [legacy], "order": order, "mappings": typed(kind)});
        put(format!("/_template/{legacy}-{order}"), body);
    }
    for name in [composed, legacy] {
        let forwarder = Forwarder::run(&straight_to(search, &name));
        deliver(&forwarder, &readings());
        assert_eq!(above_90(search, &name), 2);
        assert!(!has_ours(search, &name) && forwarder.is_healthy());
        expect_check(&forwarder, 0, "as float, which rounds");
    }
}

fn points_wait_until_a_users_template_maps_value(search: &Search) {
    let settings = json!({"settings": {"refresh_interval": "7s"}});
    let kinds = [
        ("_index_template", json!({"template": settings})),
        ("_template", settings),
    ];
    let waiting = kinds.map(|(kind, mut body)| {
        let name = search.unique_name();
        body["index_patterns"] = json!([name]);
        search.call("PUT", &format!("/{kind}/{name}"), body);
        let forwarder = Forwarder::run(&straight_to(search, &name));
        expect_check(&forwarder, 1, "and does not map `value` as a number");
        forwarder.send(&readings());
        let advice = wait_unhealthy(&forwarder, &format!("the template {name} covers"));
        assert!(!search.has(&format!("/{name}")));
        follow(search, &advice);
        (name, forwarder)
    });
    for (name, forwarder) in waiting {
        forwarder.wait_drained(OUT);
        assert_eq!(above_90(search, &name), 2);
        let index = search.call("GET", &format!("/{name}"), Value::Null);
        assert_eq!(index[&name]["settings"]["index"]["refresh_interval"], "7s");
        assert!(!has_ours(search, &name) && forwarder.is_healthy());
    }
}

fn a_users_template_for_other_days_is_not_hidden(search: &Search) {
    let name = search.unique_name();
    let body = json!({"index_patterns": [format!("{name}-2025*")], "mappings": typed("float")});
    search.call("PUT", &format!("/_template/{name}"), body);
    let mut config = straight_to(search, &format!("{name}-%Y"));
    if let Some((administrator, _)) = search.login() {
        config = super::logged_in(config, administrator);
    }
    deliver(&Forwarder::run(&config), &readings());
    assert_eq!(above_90(search, &format!("{name}-2026")), 2);
    assert!(!has_ours(search, &name));
}

fn an_alias_is_right_before_and_after_a_rollover(search: &Search) {
    let alias = search.unique_name();
    let writing = json!({"aliases": {&alias: {"is_write_index": true}}});
    search.call("PUT", &format!("/{alias}-000002"), writing);
    // As an index is left by a lifecycle policy. Its name sorts last.
    let shrunk = json!({"aliases": {&alias: {}}, "settings": {"index.blocks.write": true}});
    search.call("PUT", &format!("/shrink-{alias}-000001"), shrunk);
    let forwarder = Forwarder::run(&straight_to(search, &alias));
    expect_check(&forwarder, 0, &alias);
    deliver(&forwarder, &readings());
    search.call("POST", &format!("/{alias}/_rollover"), Value::Null);
    deliver(&forwarder, &readings());
    assert_eq!(above_90(search, &alias), 4);

    search.set(&format!("{alias}-000003"), "index.blocks.write", true);
    expect_check(&forwarder, 1, &format!("{alias}-000003 is blocked"));
}

fn a_data_stream_takes_points_with_default_settings(search: &Search) {
    let name = search.unique_name();
    let mut template = super::template_for(&name);
    template["data_stream"] = json!({});
    search.call("PUT", &format!("/_index_template/{name}"), template);
    let mut forwarder = Forwarder::run(&straight_to(search, &name));
    deliver(&forwarder, &readings());
    search.call("POST", &format!("/{name}/_rollover"), Value::Null);
    forwarder.restart();
    deliver(&forwarder, &readings());
    assert_eq!(above_90(search, &name), 4);
    assert!(!has_ours(search, &name) && forwarder.is_healthy());
    search.set(&format!(".ds-{name}*000001"), "index.blocks.write", true);
    expect_check(&forwarder, 0, &name);
}

fn a_mapping_that_refuses_our_timestamp_gets_the_points_as_they_came(search: &Search) {
    let index = search.unique_name();
    let fields = json!({"value": {"type": "double"}, "time": {"type": "long"}});
    let body = json!({"mappings": {"dynamic": "strict", "properties": fields}});
    search.call("PUT", &format!("/{index}"), body);
    let forwarder = Forwarder::run(&straight_to(search, &index));
    expect_check(&forwarder, 0, "refuses @timestamp");
    deliver(
        &forwarder,
        &[readings(), vec![r#"{"other":1}"#.into()]].concat(),
    );
    assert_eq!(above_90(search, &index), 2);
    let letters = forwarder.admin(&["dead", "list", OUT]).stdout;
    assert!(letters.contains("introduction of [other]"), "{letters}");
    assert_eq!(forwarder.status(OUT).dead_points, 1);
}

/// As a server without a template makes it.
fn index_of_text(search: &Search) -> String {
    let index = search.unique_name();
    search.call("POST", &format!("/{index}/_doc"), json!({"value": "1000"}));
    index
}

#[test]
fn a_new_queue_waits_for_an_index_of_text_until_the_command_mends_its_old_documents_too() {
    let search = Elasticsearch::shared();
    let index = index_of_text(&search);
    let forwarder = Forwarder::run(&straight_to(&search, &index));
    expect_check(&forwarder, 1, "maps `value` as text");
    forwarder.send(&readings());
    let advice = wait_unhealthy(&forwarder, "points are waiting");
    assert_eq!(search.count(&index), 1);
    follow(&search, &advice);
    forwarder.wait_drained(OUT);
    assert_eq!(above_90(&search, &index), 3);
    assert!(forwarder.is_healthy());
}

#[test]
fn behind_an_alias_of_opensearch_the_command_begins_a_right_index() {
    let search = OpenSearch::shared();
    let alias = search.unique_name();
    let body = json!({"aliases": {&alias: {}}, "mappings": typed("keyword")});
    search.call("PUT", &format!("/{alias}-1"), body);
    let forwarder = Forwarder::run(&straight_to(&search, &alias));
    forwarder.send(&readings());
    follow(&search, &wait_unhealthy(&forwarder, "points are waiting"));
    forwarder.wait_drained(OUT);
    assert_eq!(above_90(&search, &alias), 2);
}

#[test]
fn a_queue_of_the_last_release_goes_on_into_an_index_of_text_and_fails_health_until_it_is_mended() {
    let search = Elasticsearch::shared();
    let index = index_of_text(&search);
    let mut forwarder = Forwarder::prepare(&straight_to(&search, &index));
    let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stored/format-1/queue");
    copy_files(&stored, &forwarder.queue_dir());
    forwarder.start();
    forwarder.admin(&["resume", OUT]);
    forwarder.wait_drained(OUT);
    forwarder.restart();
    deliver(&forwarder, &readings());
    assert!(forwarder.scrape().causes().contains("unconfirmed_delivery"));
    let advice = wait_unhealthy(&forwarder, "maps `value` as text");
    expect_check(&forwarder, 1, "maps `value` as text");

    follow(&search, &advice);
    wait_until("health to pass", || {
        deliver(&forwarder, &readings());
        !forwarder.scrape().causes().contains("unconfirmed_delivery")
    });
}

#[test]
fn nothing_waits_for_a_mapping_that_harms_no_point_or_that_the_file_accepts() {
    let search = OpenSearch::shared();
    let index = index_of_text(&search);
    let forwarder = Forwarder::run(&straight_to(&search, &index));
    deliver(&forwarder, &[r#"{"value":"red"}"#.into()]);
    assert!(forwarder.is_healthy());

    let unmanaged = |index| straight_to(&search, index).publisher(OUT, "manage-template: false");
    let (old, new) = (index_of_text(&search), search.unique_name());
    for index in [&old, &new] {
        let forwarder = Forwarder::run(&unmanaged(index));
        expect_check(&forwarder, 0, "percentiles of it are wrong");
        deliver(&forwarder, &readings());
        assert!(!has_ours(&search, index) && forwarder.is_healthy());
    }
}

#[test]
fn a_server_that_is_busy_for_a_moment_gets_the_template_and_one_that_stays_so_gets_the_points() {
    let search = OpenSearch::shared();
    for refusals in [2, usize::MAX] {
        let (index, relay, asked_so_far) =
            (search.unique_name(), search.relay(), AtomicUsize::new(0));
        let server = StandIn::start(move |asked| {
            let is_for_templates = asked.path.starts_with("/_index_template");
            match is_for_templates && asked_so_far.fetch_add(1, SeqCst) < refusals {
                true => Reply::new(503, ""),
                false => relay(asked),
            }
        });
        deliver(
            &Forwarder::run(&publisher(&server.url(), &index)),
            &readings(),
        );
        assert_eq!(search.count(&index), 3);
        assert_eq!(above_90(&search, &index) == 2, refusals == 2);
    }
}

/// The index is sound and has no template. `mishandle` answers the requests with that method.
fn deliver_through_a_gateway(method: &'static str, mishandle: fn() -> Reply) {
    let settings = json!({"index": {"version": {"created": "8000000"}}});
    let index = json!({"sdp": {"settings": settings, "mappings": typed("double")}});
    let mishandled = std::sync::Arc::new(AtomicUsize::new(0));
    let counted = mishandled.clone();
    let server = StandIn::start(move |asked| match &*asked.method {
        "POST" => stored(&asked),
        it if it == method && asked.path != "/" => {
            counted.fetch_add(1, SeqCst);
            mishandle()
        }
        _ if asked.path.starts_with("/sdp?") => Reply::new(200, &index),
        _ => Reply::new(200, "{}"),
    });
    let config = publisher(&server.url(), "sdp").publisher(OUT, "send-timeout-ms: 3000");
    let forwarder = Forwarder::run(&config);
    deliver(&forwarder, &readings());
    assert_eq!(forwarder.metric(&["delivered_points_total"]), 3.0);
    assert!(mishandled.load(SeqCst) > 0);
}

#[test]
fn a_gateway_that_breaks_off_a_mapping_or_a_needless_template_holds_no_point() {
    for method in ["PUT", "GET"] {
        // That is no status, so the client gives up the connection.
        deliver_through_a_gateway(method, || Reply::new(0, ""));
    }
}

#[test]
fn a_gateway_that_hangs_on_a_mapping_or_a_needless_template_holds_no_point() {
    for method in ["GET", "PUT"] {
        deliver_through_a_gateway(method, || {
            std::thread::sleep(Duration::from_secs(30));
            Reply::new(504, "")
        });
    }
}
