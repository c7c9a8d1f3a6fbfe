//! The metrics, and the alert rules and dashboard that rest on their names.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::process::Command;

use sdp_harness::{Certificates, Config, Forwarder, free_port, points, run_ok, wait_for};
use serde_json::{Value, json};

use crate::operations::tls_of;

const ALERTS: &str = include_str!("../../monitoring/alerts.yml");
const DASHBOARD: &str = include_str!("../../monitoring/dashboard.json");
const MANUAL: &str = include_str!("../../docs/metrics.md");

fn promtool() -> Command {
    let mut command = Command::new(sdp_harness::promtool());
    command.current_dir(env!("CARGO_MANIFEST_DIR"));
    command
}

fn real_metrics() -> String {
    let source = format!(
        "{{topic: t, consumer: {{bootstrap.servers: '127.0.0.1:{}'}}}}",
        free_port()
    );
    let folder = tempfile::tempdir().unwrap();
    let tls = tls_of(&Certificates::create(folder.path()));
    let config = Config::new().publish_to_file("out").kafka_listener(&tls);
    let forwarder = Forwarder::run(&config.forwarder(&format!("sources: [{source}]")));
    forwarder.send(&points(0..10));
    forwarder.wait_drained("out");
    wait_for("the source", || {
        Some(forwarder.metrics()).filter(|it| it.contains("source_up{"))
    })
}

fn names_in(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words
        .filter(|word| word.starts_with("sdp_forwarder_"))
        .collect()
}

#[test]
fn promtool_accepts_the_metrics_and_the_rules_and_sees_the_alerts_fire() {
    let folder = tempfile::tempdir().unwrap();
    let scraped = folder.path().join("metrics");
    fs::write(&scraped, real_metrics()).unwrap();
    run_ok(
        promtool()
            .args(["check", "metrics"])
            .stdin(File::open(scraped).unwrap()),
    );
    run_ok(promtool().args(["check", "rules", "monitoring/alerts.yml"]));
    run_ok(promtool().args(["test", "rules", "tests/alerts.yml"]));
}

#[test]
fn the_dashboards_queries_parse() {
    let dashboard: Value = serde_json::from_str(DASHBOARD).unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter();
    let targets = panels.flat_map(|panel| panel["targets"].as_array().unwrap());
    let queries = targets.map(|it| {
        it["expr"]
            .as_str()
            .unwrap()
            .replace("$__rate_interval", "1m")
    });
    let rules: Vec<Value> = (queries.enumerate())
        .map(|(at, query)| json!({"record": format!("query_{at}"), "expr": query}))
        .collect();
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(
        &file,
        json!({"groups": [{"name": "all", "rules": rules}]}).to_string(),
    )
    .unwrap();
    let verdict = run_ok(promtool().args(["check", "rules"]).arg(file.path()));
    assert!(
        verdict.contains(&format!("{} rules found", rules.len())),
        "{verdict}"
    );
}

#[test]
fn the_rules_and_the_dashboard_use_real_names_and_the_manual_lists_them_all() {
    let metrics = real_metrics();
    let samples: Vec<&str> = metrics
        .lines()
        .filter(|line| !line.starts_with('#'))
        .collect();
    let samples = samples.join("\n");
    let (real, used) = (names_in(&samples), &names_in(ALERTS) | &names_in(DASHBOARD));
    assert!(used.len() > 15);
    assert_eq!(&used - &real, BTreeSet::new());
    for line in metrics
        .lines()
        .filter_map(|line| line.strip_prefix("# TYPE sdp_forwarder_"))
    {
        let (name, _) = line.split_once(' ').unwrap();
        assert!(MANUAL.contains(&format!("`{name}`")), "{name}");
    }
}
