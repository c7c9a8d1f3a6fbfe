//! `admin`. One piece of code, [`execute`], carries out every command: inside the service when it
//! runs, which is reached over a Unix socket, and otherwise in this process, holding the lock.

mod archive;
mod backup;
mod change;
mod command;
mod drain;
mod execute;
mod health;
mod inputs;
mod inspect;
mod moment;
mod output;
pub mod parity;
mod place;
mod plan;
mod reach;
mod reload;
mod replay;
mod socket;
mod status;
mod table;
mod watch;

use std::io::{self, IsTerminal, Write};
use std::path::Path;

use anyhow::{Context, ensure};
use sdp_engine::{PublisherStatus, QueueState};
use sdp_formats::text::counted;

pub use self::command::Command;
use self::command::DeadCommand;
pub use self::health::Unhealthy;
use self::output::Terminal;
use self::place::Place;
pub use self::reload::{Reloaded, Reloads, Request};
pub use self::socket::Socket;
use self::status::status;
pub use self::status::status_of_service;
use crate::logging::printable;
use crate::queue_folder::{self, shown};

/// `queue_dir` takes the place of the folder that the file names.
pub fn run(config_file: &Path, queue_dir: Option<&Path>, command: Command) -> anyhow::Result<()> {
    let place = &match queue_dir {
        Some(dir) => Place::at(dir, config_file)?,
        None => Place::find(config_file)?,
    };
    match &command {
        Command::Backup { dir } => return backup::run(place, dir),
        Command::Health => return health::run(status(place)),
        Command::Plan { json, .. } => return plan::run(place, &command, *json),
        Command::Status { json, watch: true } => return watch::run(place, *json),
        Command::Status { json, watch: false } => {
            let report = status(place)?;
            let text = match json {
                true => serde_json::to_string_pretty(&report)? + "\n",
                false => table::render(&report, &place.config, table::terminal_width()),
            };
            return Ok(io::stdout().write_all(text.as_bytes())?);
        }
        Command::Purge { name, yes: false } => {
            confirm(place, name, |status| {
                let points = format!("{} undelivered points", status.queued_points);
                match status.state {
                    QueueState::Orphaned => {
                        points + ", any points retained for replay, and the input topics"
                    }
                    _ => points,
                }
            })?;
        }
        Command::Dead(DeadCommand::Purge { name, yes: false }) if io::stdin().is_terminal() => {
            confirm(place, name, |status| {
                counted(status.dead_points, "dead letter")
            })?;
        }
        _ => {}
    }
    reach::perform(place, &command, &mut Terminal::new())?;
    // The engine cannot know that the folder is a copy, which must have a roster or a manifest.
    if matches!(command, Command::Verify { .. }) && queue_dir.is_some() {
        queue_folder::ensure_whole(&place.config.queue_dir, true)?;
    }
    Ok(())
}

fn confirm(
    place: &Place,
    name: &str,
    what: impl Fn(&PublisherStatus) -> String,
) -> anyhow::Result<()> {
    let publishers = status(place)?.publishers;
    let Some(status) = publishers.iter().find(|status| status.name == name) else {
        return Err(execute::unknown(
            name,
            publishers.iter().map(|status| &*status.name),
        ));
    };
    write!(
        io::stderr(),
        "Permanently discard the {} of {} in {}? [y/N] ",
        what(status),
        printable(name),
        shown(&place.config.queue_dir)
    )?;
    let mut answer = String::new();
    io::stdin()
        .read_line(&mut answer)
        .context("cannot read the answer")?;
    let agreed = ["y", "yes"].contains(&answer.trim().to_lowercase().as_str());
    ensure!(agreed, "nothing was discarded; answer y, or add --yes");
    Ok(())
}
