//! What an operator's monitoring sees of a forwarder: `admin health`, the metrics and the alerts.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::process::Command;

use serde_json::json;

use crate::{Forwarder, promtool, run_ok};

const RULES: &str = include_str!("../../../monitoring/alerts.yml");

/// The samples on health in one scrape, by their series.
#[derive(Clone, Debug, PartialEq)]
pub struct Scrape(BTreeMap<String, u8>);

const UP: &str = r#"up{job="sdp-forwarder"}"#;

impl Scrape {
    /// What Prometheus records of a target that does not answer.
    pub fn failed() -> Self {
        Self([(UP.to_owned(), 0)].into())
    }

    /// Those that the metric `unhealthy` gives. `healthy` must agree.
    pub fn causes(&self) -> BTreeSet<&str> {
        let holding = self.0.iter().filter(|(_, value)| **value == 1);
        let causes = holding.filter_map(|(series, _)| {
            series
                .strip_prefix("sdp_forwarder_unhealthy{cause=\"")?
                .strip_suffix("\"}")
        });
        let causes: BTreeSet<&str> = causes.collect();
        assert_eq!(self.0["sdp_forwarder_healthy"] == 1, causes.is_empty());
        causes
    }

    /// Has `promtool` play ten minutes of this scrape, five of `troubled` and ten of this again.
    /// An alert must fire by the end of the five, and none before or in the end.
    #[track_caller]
    pub fn assert_alert_follows(&self, troubled: &Self) {
        let series = self.0.iter().map(|(series, well)| {
            let meanwhile = troubled
                .0
                .get(series)
                .map_or("stale _x4".into(), |it| format!("{it}x4"));
            json!({"series": series, "values": format!("{well}x10 {meanwhile} {well}x10")})
        });
        let expect = |at: &str, is_firing: bool| {
            let samples = Vec::from_iter(is_firing.then(|| json!({"labels": "{}", "value": 1})));
            json!({"expr": "max(ALERTS{alertstate='firing'})", "eval_time": at, "exp_samples": samples})
        };
        let test = json!({"rule_files": ["alerts.yml"], "tests": [{
            "interval": "1m",
            "input_series": Vec::from_iter(series),
            "promql_expr_test": [expect("10m", false), expect("15m", true), expect("25m", false)],
        }]});
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("alerts.yml"), RULES).unwrap();
        fs::write(folder.path().join("test.yml"), test.to_string()).unwrap();
        run_ok(
            Command::new(promtool())
                .current_dir(folder.path())
                .args(["test", "rules", "test.yml"]),
        );
    }
}

impl Forwarder {
    pub fn scrape(&self) -> Scrape {
        let text = self.metrics();
        let is_on_health = |line: &&str| {
            ["sdp_forwarder_healthy ", "sdp_forwarder_unhealthy{"]
                .iter()
                .any(|it| line.starts_with(it))
        };
        let samples = text
            .lines()
            .filter(is_on_health)
            .filter_map(|it| it.rsplit_once(' '));
        let samples = samples.map(|(series, value)| (series.to_owned(), value.parse().unwrap()));
        Scrape(samples.chain([(UP.to_owned(), 1)]).collect())
    }

    #[track_caller]
    pub fn is_healthy(&self) -> bool {
        let finished = self.admin(&["health"]);
        assert!(matches!(finished.code, Some(0 | 1)), "{finished:?}");
        finished.code == Some(0)
    }
}
