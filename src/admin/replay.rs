//! `admin replay`: ordering one and following it to its end, or cancelling it.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use sdp_engine::{Engine, Queue, Replay, ReplayEnd};
use sdp_formats::advice;
use sdp_formats::text::counted;
use serde::{Deserialize, Serialize};

use super::moment::Moment;
use super::output::Output;
use crate::logging::printable;

const POLL: Duration = Duration::from_millis(50);

#[derive(Clone, Debug, clap::Args, Serialize, Deserialize)]
pub struct Arguments {
    /// The publisher whose delivered points to send
    pub name: String,
    /// Send the points that arrived at this time or later: a time such as 2026-09-21T14:00:00Z, a
    /// date, or an age such as 2h
    #[arg(long, value_name = "TIME", required_unless_present = "cancel")]
    since: Option<Moment>,
    /// Send only the points that arrived before this time [default: now]
    #[arg(long, value_name = "TIME")]
    until: Option<Moment>,
    /// Send the points to this publisher's destination instead
    #[arg(long, value_name = "OTHER")]
    pub to: Option<String>,
    /// Cancel the replay that is in progress
    #[arg(long, conflicts_with_all = ["since", "until", "to"])]
    cancel: bool,
}

/// Returns the line that says what it did.
pub(super) fn run(
    engine: &Engine,
    (from, to): (&Arc<Queue>, &Queue),
    arguments: &Arguments,
    out: &mut dyn Output,
) -> anyhow::Result<String> {
    let name = printable(from.name());
    if arguments.cancel {
        let status = engine
            .cancel_replay(from)?
            .with_context(|| format!("no replay of {name} is in progress"))?
            .status();
        return Ok(format!(
            "cancelled the replay of {name}, after {} of its {} points",
            status.sent_points, status.points
        ));
    }
    let micros =
        Moment::range(arguments.since, arguments.until)?.context("a replay needs --since")?;
    let [since_ms, until_ms] =
        [micros.start, micros.end].map(|it| it.max(0).cast_unsigned().div_ceil(1000));
    let replay = engine.replay((from, to), since_ms..until_ms, out)?;
    if engine.delivers() {
        follow(&replay, out)?;
    }
    let (status, to) = (replay.status(), printable(to.name()));
    let done = match replay.end() {
        None => format!(
            "{} of {name} will be replayed to {to} once the service runs",
            counted(status.points, "point")
        ),
        Some(ReplayEnd::Finished) => {
            format!(
                "replayed {} of {name} to {to}",
                counted(status.sent_points, "point")
            )
        }
        Some(ReplayEnd::Cancelled) => bail!(
            "the replay was cancelled after {} points",
            status.sent_points
        ),
        Some(ReplayEnd::Stopped) => bail!(
            "the service is stopping; the replay will continue after the next start, and `admin \
             status` shows its progress"
        ),
    };
    if status.has_gaps || status.refused_points > 0 {
        out.line(&done)?;
    }
    ensure!(
        status.refused_points == 0,
        "{to} refused {} more points; see `admin status`",
        status.refused_points
    );
    let missing = replay.missing_points();
    ensure!(
        missing == 0,
        "{missing} more points are missing, as their files were deleted or damaged; run {} to list \
         the affected files",
        advice::admin("verify", &[from.name()])
    );
    ensure!(
        !status.has_gaps,
        "other points of that period were deleted, or not retained; `admin status` says how far back a replay reaches"
    );
    Ok(done)
}

/// If the operator leaves, the replay goes on.
fn follow(replay: &Replay, out: &mut dyn Output) -> std::io::Result<()> {
    let mut has_warned = false;
    while replay.end().is_none() {
        let status = replay.status();
        out.progress(status.sent_points, status.points)?;
        if let Some(cause) = status.error.filter(|_| !has_warned) {
            out.warning(&format!("the replay is waiting: {cause}"))?;
            has_warned = true;
        }
        thread::sleep(POLL);
    }
    Ok(())
}
