//! Getting the status, from the running service or from the files.

use std::path::Path;

use anyhow::Context;

use super::command::Command;
use super::output::Captured;
use super::place::Place;
use super::{reach, socket};
use crate::status::Report;

/// That of the service which has `queue_dir` open, if one answers.
pub fn status_of_service(queue_dir: &Path) -> Option<Report> {
    let stream = socket::connect(queue_dir).ok()?;
    ask_for_status(|command, out| socket::ask(queue_dir, stream, command, out)).ok()
}

pub(super) fn status(place: &Place) -> anyhow::Result<Report> {
    ask_for_status(|command, out| reach::perform(place, command, out))
}

fn ask_for_status(
    perform: impl FnOnce(&Command, &mut Captured) -> anyhow::Result<()>,
) -> anyhow::Result<Report> {
    let command = Command::Status {
        json: true,
        watch: false,
    };
    let mut captured = Captured::default();
    perform(&command, &mut captured)?;
    serde_json::from_slice(&captured.0)
        .context("the running service is of another version; restart it")
}
