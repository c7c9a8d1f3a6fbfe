//! `admin health`: one line and an exit code, for a monitor or a script.

use std::io::{self, Write};

use sdp_formats::text::counted;

use crate::human;
use crate::logging::printable;
use crate::status::Report;

/// The line has been printed, and only the exit code is left to give.
#[derive(Debug, thiserror::Error)]
#[error("unhealthy")]
pub struct Unhealthy;

pub(super) fn run(report: anyhow::Result<Report>) -> anyhow::Result<()> {
    let problems = match &report {
        Ok(report) => report
            .problems
            .iter()
            .map(|it| it.message.clone())
            .collect(),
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
        let queued = counted(human::count(status.queued_points as f64), "point");
        format!("{name} is {state}, with {queued} queued")
    });
    format!("ok: {}", parts.collect::<Vec<_>>().join("; "))
}
