//! `admin health`: one line and an exit code, for a monitor or a script.

use std::io::{self, Write};

use sdp_engine::{PublisherStatus, QueueState};

use super::{Report, human};
use crate::logging::printable;

/// A refusal is only seen when a sender tries, so it counts for a while.
const REFUSAL_LASTS_MS: u64 = 60_000;

/// The line has been printed, and only the exit code is left to give.
#[derive(Debug, thiserror::Error)]
#[error("unhealthy")]
pub struct Unhealthy;

pub(super) fn run(report: anyhow::Result<Report>) -> anyhow::Result<()> {
    let problems = match &report {
        Ok(report) => problems(report),
        Err(error) => vec![format!("{error:#}")],
    };
    match report {
        Ok(report) if problems.is_empty() => Ok(writeln!(io::stdout(), "{}", summary(&report))?),
        _ => {
            // The exit code matters even if nobody reads the line.
            let _ = writeln!(io::stdout(), "unhealthy: {}", problems.join(" | "));
            Err(Unhealthy.into())
        }
    }
}

fn summary(report: &Report) -> String {
    let parts = report.publishers.iter().map(|status| {
        let (name, state) = (printable(&status.name), status.state.as_str());
        let queued = human::count(status.queued_points as f64);
        format!("{name} is {state}, with {queued} points queued")
    });
    format!("ok: {}", parts.collect::<Vec<_>>().join("; "))
}

fn problems(report: &Report) -> Vec<String> {
    if !report.running {
        return vec!["the service is not running; start it".into()];
    }
    let mut problems: Vec<String> = report.publishers.iter().filter_map(of_publisher).collect();
    problems.extend(report.publishers.iter().filter_map(|status| {
        let advice = status.possible_double_feed.as_ref()?;
        Some(format!("{}: {advice}", printable(&status.name)))
    }));
    problems.extend(report.publishers.iter().filter_map(|status| {
        let cause = status.fallback_cause.as_ref()?;
        Some(format!(
            "{} uses its fallback; of the first destination: {cause}",
            printable(&status.name)
        ))
    }));
    problems.extend(report.inputs.iter().filter_map(|input| {
        let (name, traffic) = (&input.name, &input.traffic);
        let age_ms = traffic
            .last_error_age_ms
            .filter(|&it| it < REFUSAL_LASTS_MS)?;
        let (ago, cause) = (human::duration(age_ms / 1000), traffic.last_error.as_ref()?);
        Some(format!("{ago} ago the {name} input refused {cause}"))
    }));
    problems.extend(report.sources.iter().filter_map(|source| {
        let (name, cause) = (printable(&source.name), source.error.as_ref()?);
        Some(format!("the source {name} is not reading: {cause}"))
    }));
    problems.extend(
        (report.last_reload_error.iter()).map(|cause| format!("the last reload failed: {cause}")),
    );
    problems
}

fn of_publisher(status: &PublisherStatus) -> Option<String> {
    let what = match status.state {
        QueueState::Retrying => "is retrying",
        QueueState::Full => "is full, and refuses senders",
        QueueState::DiskError => "has a disk-error, and refuses senders",
        _ => return None,
    };
    let cause = status.last_error.as_deref().unwrap_or("see `admin status`");
    Some(format!("{} {what}: {cause}", printable(&status.name)))
}
