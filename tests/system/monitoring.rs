//! The metrics, and the alert rules and dashboard that rest on their names.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::process::Command;

use sdp_harness::{Certificates, Config, Forwarder, free_port, points, run_ok, wait_for};

use crate::manual::{self, example};
use crate::operations::tls_of;

const ALERTS: &str = include_str!("../../monitoring/alerts.yml");
const DASHBOARD: &str = include_str!("../../monitoring/dashboard.json");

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
    run_ok(promtool().args(["check", "config", "monitoring/prometheus.yml"]));
    run_ok(promtool().args(["test", "rules", "tests/alerts/one-host.yml"]));
}

#[test]
fn promtool_accepts_the_manuals_scrape_configuration_and_its_list_of_senders() {
    let folder = tempfile::tempdir().unwrap();
    let scrape = example("docs/monitoring.md", "yaml prometheus", "scrape_configs").text;
    let senders = example("docs/monitoring.md", "yaml prometheus", "record:").text;
    for (file, text) in [
        ("prometheus.yml", &*scrape.replace("/etc/prometheus/", "")),
        ("senders.yml", &senders),
        ("alerts.yml", ALERTS),
        ("sdp-forwarder.token", "token"),
    ] {
        fs::write(folder.path().join(file), text).unwrap();
    }
    for check in [["config", "prometheus.yml"], ["rules", "senders.yml"]] {
        run_ok(promtool().current_dir(&folder).arg("check").args(check));
    }
}

#[test]
fn the_alerts_tell_a_failover_from_a_silent_pair() {
    let files = ["tests/alerts/pairs.yml", "tests/alerts/senders.yml"];
    run_ok(promtool().args(["test", "rules"]).args(files));
}

/// As GitHub makes it of a heading.
fn anchor_of(heading: &str) -> String {
    let is_kept = |c: &char| c.is_alphanumeric() || matches!(c, ' ' | '-');
    let kept: String = heading.chars().filter(is_kept).collect();
    kept.to_lowercase().replace(' ', "-")
}

/// The text under the heading with that anchor.
fn runbook_entry(anchor: &str) -> Option<String> {
    let runbook = manual::read("docs/runbook.md");
    let mut sections = runbook.split("\n## ").filter_map(|it| it.split_once('\n'));
    let found = sections.find(|(heading, _)| anchor_of(heading) == anchor);
    found.map(|(_, text)| text.to_owned())
}

#[test]
fn each_alert_names_a_runbook_entry_that_names_it_and_the_manual_lists_it() {
    let rules = Vec::from_iter(ALERTS.split("- alert: ").skip(1));
    assert!(rules.len() >= 20);
    for rule in rules {
        let name = format!("`{}`", rule.lines().next().unwrap());
        let anchor =
            (rule.lines()).find_map(|line| line.trim().strip_prefix("runbook: docs/runbook.md#"));
        let entry = anchor.and_then(runbook_entry);
        assert!(
            entry.is_some_and(|it| it.contains(&name)),
            "{name}: {anchor:?}"
        );
        assert!(manual::read("docs/monitoring.md").contains(&name), "{name}");
    }
}

#[test]
fn the_runbook_leads_from_each_cause_of_bad_health_to_an_entry() {
    let metrics = real_metrics();
    let causes = (metrics.lines()).filter_map(|line| {
        line.strip_prefix("sdp_forwarder_unhealthy{cause=\"")?
            .split_once('"')
    });
    let causes = Vec::from_iter(causes.map(|(cause, _)| format!("`{cause}`")));
    assert!(causes.len() >= 20);
    let index = runbook_entry("health-fails").unwrap();
    for cause in causes {
        let row = index.lines().find(|row| row.contains(&cause));
        let anchor = row.and_then(|row| row.split_once("](#")?.1.split(')').next());
        assert!(anchor.and_then(runbook_entry).is_some(), "{cause}: {row:?}");
    }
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
        assert!(
            manual::read("docs/metrics.md").contains(&format!("`{name}`")),
            "{name}"
        );
    }
}
