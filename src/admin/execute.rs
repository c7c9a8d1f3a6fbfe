//! Carrying out one command on open queues.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};

use super::command::{Command, DeadCommand};
use super::inspect::{Inspection, View};
use super::output::Output;
use super::plan::figures::Plan;
use super::reload::Reloader;
use super::{archive, change, drain, replay};
use crate::logging::printable;
use crate::status::Monitor;
use sdp_engine::{Queue, WrongUsage};

pub(super) const NO_SERVICE: &str =
    "the service is not running; it will read the configuration when you start it";

/// The part of a command that only reads log files, and so needs no lock.
#[must_use]
pub(super) struct Rest(Option<Inspection>);

impl Rest {
    pub fn finish(self, out: &mut dyn Output) -> anyhow::Result<()> {
        self.0.map_or(Ok(()), |inspection| inspection.run(out))
    }
}

/// Blocks, and needs a tokio runtime around it. Only the service has a `reloader`.
pub(super) fn execute(
    monitor: &Monitor,
    reloader: Option<&Reloader>,
    command: &Command,
    out: &mut dyn Output,
) -> anyhow::Result<Rest> {
    let engine = &*monitor.engine;
    let find = |name: &str| -> anyhow::Result<Arc<Queue>> {
        let known = engine.queues();
        engine
            .queue(name)
            .ok_or_else(|| unknown(name, known.iter().map(|queue| queue.name())))
    };
    let inspect =
        |view, queues: &[Arc<Queue>]| Ok(Rest(Some(Inspection::new(view, queues, engine))));
    let done = match command {
        Command::Status { .. } | Command::Health => serde_json::to_string(&monitor.report())?,
        Command::Plan { name, .. } => {
            name.as_deref().map(find).transpose()?;
            serde_json::to_string(&Plan::new(monitor, name.as_deref())?)?
        }
        Command::Reload => reloader.context(NO_SERVICE)?.reload(out)?,
        Command::Drain { name, timeout_ms } => {
            let queues = match name {
                Some(name) => vec![find(name)?],
                None => engine.queues(),
            };
            let done = drain::drain(engine, queues, timeout_ms.map(Duration::from_millis), out)?;
            let unopened = engine.unopened();
            ensure!(name.is_some() || unopened.is_empty(), unopened.join("; "));
            done
        }
        Command::Backup { .. } => return archive::send(engine, out).map(|()| Rest(None)),
        Command::Peek { name, count } => return inspect(View::Points(*count), &[find(name)?]),
        Command::Export { name, records } => {
            let view = if *records {
                View::Records
            } else {
                View::Points(u64::MAX)
            };
            return inspect(view, &[find(name)?]);
        }
        Command::Verify { name: Some(name) } => return inspect(View::Checksums, &[find(name)?]),
        Command::Verify { name: None } => return inspect(View::Checksums, &engine.queues()),
        Command::Dead(DeadCommand::List { name }) => {
            return inspect(View::DeadList, &[find(name)?]);
        }
        Command::Dead(DeadCommand::Show { name }) => {
            return inspect(View::DeadWhole, &[find(name)?]);
        }
        Command::Dead(DeadCommand::Retry { name }) => {
            change::retry_dead(engine, &find(name)?, out)?
        }
        Command::Dead(DeadCommand::Purge { name, .. }) => {
            change::purge_dead(engine, &*find(name)?)?
        }
        Command::Pause { name } => change::set_paused(&*find(name)?, true)?,
        Command::Resume { name } => change::set_paused(&*find(name)?, false)?,
        Command::Move { from, to } => change::move_points(engine, &find(from)?, &find(to)?, out)?,
        Command::Replay(arguments) => {
            let to = arguments.to.as_ref().unwrap_or(&arguments.name);
            replay::run(
                engine,
                (&find(&arguments.name)?, &*find(to)?),
                arguments,
                out,
            )?
        }
        Command::Parity(_) => anyhow::bail!("parity does not run inside the service"),
        Command::Purge { name, .. } => change::purge(engine, &*find(name)?)?,
    };
    if command.changes_a_queue() {
        if engine.delivers() {
            tracing::info!("admin: {done}");
        }
        if !engine.flush_cursors() {
            out.warning(
                "the queue's position could not be saved, so some points may reappear after a \
                 restart; check the disk",
            )?;
        }
    }
    out.line(&done)?;
    Ok(Rest(None))
}

pub(super) fn unknown<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> anyhow::Error {
    let known: Vec<String> = known.map(printable).collect();
    let text = format!(
        "there is no publisher or queue named \"{}\"; use one of: {}",
        printable(name),
        known.join(", ")
    );
    WrongUsage(text).into()
}
