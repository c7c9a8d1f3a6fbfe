//! Getting the status, from the running service or from the files.

use std::path::Path;

use anyhow::Context;
use serde::de::DeserializeOwned;

use super::command::Command;
use super::output::Captured;
use super::place::Place;
use super::{reach, socket};
use crate::status::Report;

const STATUS: Command = Command::Status {
    json: true,
    watch: false,
};

/// That of the service which has `queue_dir` open, if one answers.
pub fn status_of_service(queue_dir: &Path) -> Option<Report> {
    let stream = socket::connect(queue_dir).ok()?;
    parsed(|out| socket::ask(queue_dir, stream, &STATUS, out)).ok()
}

pub(super) fn status(place: &Place) -> anyhow::Result<Report> {
    document(place, &STATUS)
}

/// The answer to a command that prints JSON.
pub(super) fn document<T: DeserializeOwned>(place: &Place, command: &Command) -> anyhow::Result<T> {
    parsed(|out| reach::perform(place, command, out))
}

fn parsed<T: DeserializeOwned>(
    perform: impl FnOnce(&mut Captured) -> anyhow::Result<()>,
) -> anyhow::Result<T> {
    let mut captured = Captured::default();
    perform(&mut captured)?;
    serde_json::from_slice(&captured.0).context(
        "the running service is a different version from this command; restart the service",
    )
}
