//! Asking for the archive, and making a copy of it.

use std::collections::BTreeMap;
use std::io::{self, BufReader, PipeWriter, Read, Write};
use std::path::Path;
use std::thread;

use anyhow::{Context, anyhow};
use bytesize::ByteSize;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use sdp_engine::Observer;
use sdp_formats::text::counted;

use super::copy::FolderCopy;
use crate::admin::archive::{self, Part, Summary};
use crate::admin::command::Command;
use crate::admin::output::Output;
use crate::admin::place::Place;
use crate::admin::reach;
use crate::queue_folder::{self, shown};

pub(in crate::admin) fn run(place: &Place, dir: &Path) -> anyhow::Result<()> {
    let original = &place.config.queue_dir;
    queue_folder::ensure_whole(original, false)?;
    let mut copy = FolderCopy::begin(original, dir)?;
    let (archive, pipe) = io::pipe().context("cannot make a pipe")?;
    let style = ProgressStyle::with_template("{wide_bar} {bytes} of {total_bytes}, {eta} left");
    let bar = ProgressBar::no_length()
        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
        .with_finish(ProgressFinish::AndClear);
    let mut out = ToPipe {
        pipe,
        bar: bar.clone(),
    };
    let command = Command::Backup { dir: dir.into() };
    // With the service stopped, root's thread becomes the queue's owner, who may not write to `dir`.
    let (received, sent) = thread::scope(|scope| {
        let sending = scope.spawn(move || reach::perform(place, &command, &mut out));
        let received = receive(BufReader::new(archive), &mut copy, &bar);
        (received, sending.join())
    });
    bar.finish_and_clear();
    let Some(summary) = received? else {
        let cause = sent.ok().and_then(Result::err);
        // As text, since a broken pipe would otherwise pass for a reader who has seen enough.
        let cause = cause.map_or("the transfer was interrupted; try again".into(), |it| {
            format!("{it:#}")
        });
        return Err(anyhow!("no backup was made: {cause}"));
    };
    let bytes = copy.finish()?;
    Ok(writeln!(
        io::stdout(),
        "backed up {} and {} to {} ({})",
        counted(summary.queued_points, "queued point"),
        counted(summary.dead_points, "dead letter"),
        shown(dir),
        ByteSize(bytes)
    )?)
}

/// `None` if the archive breaks off.
fn receive(
    mut archive: impl Read,
    copy: &mut FolderCopy,
    bar: &ProgressBar,
) -> anyhow::Result<Option<Summary>> {
    let (mut buffer, mut summary, mut cursors) = (Vec::new(), None, BTreeMap::new());
    while let Some(part) = archive::next_part(&mut archive, &mut buffer)? {
        match part {
            Part::Summary(told) => {
                copy.plan_room(told.bytes, told.min_free_bytes)?;
                bar.set_length(told.bytes);
                summary = Some(told);
            }
            Part::Cursor(key, value) => _ = cursors.insert(key.to_owned(), value.to_vec()),
            Part::File(path) => copy.add_file(path)?,
            Part::Bytes(bytes) => {
                copy.append(bytes)?;
                bar.inc(bytes.len() as u64);
            }
            Part::SecondName { path, first } => copy.add_second_name(path, first)?,
            Part::End => return copy.add_cursors(cursors).map(|()| summary),
        }
    }
    Ok(None)
}

struct ToPipe {
    pipe: PipeWriter,
    bar: ProgressBar,
}

impl Output for ToPipe {
    fn result(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.pipe.write_all(bytes)
    }
}

impl Observer for ToPipe {
    fn warning(&mut self, text: &str) -> io::Result<()> {
        (self.bar).suspend(|| writeln!(io::stderr(), "warning: {text}"))
    }

    fn progress(&mut self, _: u64, _: u64) -> io::Result<()> {
        Ok(())
    }
}
