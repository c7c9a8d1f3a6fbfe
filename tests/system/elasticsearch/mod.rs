//! Real OpenSearch. Logins, TLS and scattered 429s come from a stand-in before it.

mod access;
mod faults;
mod indices;

use sdp_harness::{Config, Finished, Forwarder, OpenSearch};
use serde_json::{Value, json};

const OUT: &str = "out";

fn publisher(url: &str, index: &str) -> Config {
    let settings =
        format!("type: elasticsearch\ntopic: {index}\nurl: {url}\nbatch-max-wait-ms: 100");
    Config::new().publisher(OUT, &settings)
}

fn straight_to(search: &OpenSearch, index: &str) -> Config {
    publisher(&format!("http://{}", search.address()), index)
}

/// The one that is shipped, for other indices.
fn template_for(name: &str) -> Value {
    let mut template: Value =
        serde_json::from_str(include_str!("../../../config/elasticsearch-template.json")).unwrap();
    template["index_patterns"] = json!([format!("{name}*")]);
    template
}

/// A name whose indices get the shipped template.
fn templated(search: &OpenSearch) -> String {
    let name = search.unique_name();
    search.call(
        "PUT",
        &format!("/_index_template/{name}"),
        template_for(&name),
    );
    name
}

#[track_caller]
fn expect_check(forwarder: &Forwarder, code: i32, words: &str) -> Finished {
    let checked = forwarder.execute(&["check", "--connect"]);
    assert!(
        checked.code == Some(code) && checked.stdout.contains(words),
        "{checked:?}"
    );
    checked
}

#[track_caller]
fn wait_for_error_with(forwarder: &Forwarder, words: &str) {
    sdp_harness::wait_until(&format!("an error with `{words}`"), || {
        forwarder
            .status(OUT)
            .last_error
            .is_some_and(|it| it.contains(words))
    });
}
