//! Real Elasticsearch and OpenSearch. API keys, TLS and scattered 429s come from a stand-in.

/// Makes two tests of each function that takes a server.
macro_rules! on_both_servers {
    ($($scenario:ident),+ $(,)?) => {
        mod elasticsearch {$(
            #[test]
            fn $scenario() {
                super::$scenario(&sdp_harness::Elasticsearch::shared());
            }
        )+}
        mod opensearch {$(
            #[test]
            fn $scenario() {
                super::$scenario(&sdp_harness::OpenSearch::shared());
            }
        )+}
    };
}

mod access;
mod answers;
mod faults;
mod indices;
mod nodes;
mod obstacles;
mod rights;
mod templates;

use std::process::Command;

use sdp_harness::{Asked, Config, Elasticsearch, Finished, Forwarder, Reply, Search, run_ok};
use serde_json::{Value, json};

const OUT: &str = "out";

/// The answer of a server that stores every point.
pub fn stored(asked: &Asked) -> Reply {
    let points = String::from_utf8_lossy(&asked.body).lines().count() / 2;
    let items = vec![json!({"create": {"status": 201}}); points];
    Reply::new(200, json!({"items": items}))
}

pub fn publisher(url: &str, index: &str) -> Config {
    let settings =
        format!("type: elasticsearch\ntopic: {index}\nurl: {url}\nbatch-max-wait-ms: 100");
    Config::new().publisher(OUT, &settings)
}

/// Where the server wants a login, it has the rights that the manual asks for and no more.
fn straight_to(search: &Search, index: &str) -> Config {
    let config = publisher(&format!("http://{}", search.address()), index);
    match search.login() {
        Some(_) => logged_in(config, "forwarder"),
        None => config,
    }
}

fn logged_in(config: Config, user: &str) -> Config {
    let password = Elasticsearch::PASSWORD;
    config.publisher(OUT, &format!("username: {user}\npassword: {password}"))
}

#[track_caller]
fn ask(search: &Search, index: &str, query: Value) -> Value {
    search.call("POST", &format!("/{index}/_refresh"), Value::Null);
    let found = search.call("POST", &format!("/{index}/_search"), query);
    assert_eq!(found["_shards"]["failed"], 0, "{found}");
    found
}

/// Points of which `value > 90` finds two by number, and none by text.
fn readings() -> Vec<String> {
    let point = |value| format!(r#"{{"time":1790000000,"value":"{value}"}}"#);
    Vec::from(["100", "108144.5", "9"].map(point))
}

#[track_caller]
fn above_90(search: &Search, index: &str) -> Value {
    let query = json!({"query": {"range": {"value": {"gt": 90}}}});
    ask(search, index, query)["hits"]["total"]["value"].take()
}

/// Runs the command that ends a line of `advice`, as an administrator who pastes it would.
#[track_caller]
fn follow(search: &Search, advice: &str) {
    let start = advice.find("curl -X").unwrap_or_else(|| panic!("{advice}"));
    let command = advice[start..].lines().next().unwrap();
    let login = (search.login()).map_or(String::new(), |(name, it)| format!("-u {name}:{it}"));
    let script = format!("{command} --fail --silent --show-error --noproxy '*' {login}");
    run_ok(Command::new("sh").args(["-c", &script]));
}

/// Waits until health fails for `words`, and returns what it says.
#[track_caller]
fn wait_unhealthy(forwarder: &Forwarder, words: &str) -> String {
    sdp_harness::wait_for(&format!("health to fail with `{words}`"), || {
        let health = forwarder.admin(&["health"]);
        (health.code == Some(1) && health.stdout.contains(words)).then_some(health.stdout)
    })
}

/// The one that is shipped, for other indices.
fn template_for(name: &str) -> Value {
    let mut template: Value =
        serde_json::from_str(include_str!("../../../config/elasticsearch-template.json")).unwrap();
    template["index_patterns"] = json!([format!("{name}*")]);
    template
}

/// A name whose indices get the shipped template.
fn templated(search: &Search) -> String {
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
