//! Reads and splits the input on a thread of its own.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;
use std::sync::Arc;

use tokio::runtime::Handle;
use tokio::sync::mpsc;

use super::progress::Progress;
use super::records::Records;
use crate::input::memory::{Budget, Claim};
use sdp_engine::{Engine, Input};
use sdp_formats::json::{self, Splitter};
use sdp_formats::point::Points;

const READ_BYTES: usize = 512 * 1024;
const CHUNKS_AHEAD: usize = 4;

pub type Chunks = mpsc::Receiver<io::Result<(Points, Claim)>>;
type Sender = mpsc::Sender<io::Result<(Points, Claim)>>;

/// The thread is never joined, so a read that blocks cannot delay the exit.
pub fn spawn(
    path: Option<PathBuf>,
    has_records: bool,
    progress: Arc<Progress>,
    engine: Arc<Engine>,
    budget: Arc<Budget>,
) -> io::Result<Chunks> {
    let (sender, chunks) = mpsc::channel(CHUNKS_AHEAD);
    let runtime = Handle::current();
    std::thread::Builder::new()
        .name("input".to_owned())
        .spawn(move || {
            let report = |error: &dyn Display| {
                engine.inputs().refused(Input::File, "invalid");
                progress.fault(error);
            };
            let claim = |bytes| {
                let mut claim = budget.claim(None);
                runtime.block_on(claim.grow_toward(bytes));
                claim
            };
            let read = open(path, &progress).and_then(|input| match has_records {
                true => {
                    let records = Records::new(input, engine.avro_schemas());
                    pass_on(records, &sender, &progress, report, claim)
                }
                false => split(input, &sender, &progress, report, claim),
            });
            if let Err(error) = read {
                _ = sender.blocking_send(Err(error));
            }
        })?;
    Ok(chunks)
}

fn open(path: Option<PathBuf>, progress: &Progress) -> io::Result<Box<dyn Read>> {
    let Some(path) = path else {
        return Ok(Box::new(io::stdin()));
    };
    let file = File::open(path)?;
    let metadata = file.metadata()?;
    if metadata.is_file() {
        progress.set_length(metadata.len());
    }
    Ok(Box::new(file))
}

fn pass_on(
    mut records: Records<'_, impl Read>,
    sender: &Sender,
    progress: &Progress,
    report: impl Fn(&dyn Display),
    claim: impl Fn(usize) -> Claim,
) -> io::Result<()> {
    loop {
        let (points, length) = records.next(|fault| report(&fault))?;
        progress.read(length as u64, records.skipped_bytes);
        let claim = claim(points.bytes());
        let abandoned = !points.is_empty() && sender.blocking_send(Ok((points, claim))).is_err();
        if length == 0 || abandoned {
            return Ok(());
        }
    }
}

/// Passes on the points of every read at once, so that those from a slow pipe do not wait.
fn split(
    mut input: impl Read,
    sender: &Sender,
    progress: &Progress,
    report: impl Fn(&dyn Display),
    claim: impl Fn(usize) -> Claim,
) -> io::Result<()> {
    let mut splitter = Splitter::default();
    let mut buffer = vec![0; READ_BYTES];
    loop {
        let length = match input.read(&mut buffer) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            result => result?,
        };
        // Framing can double the smallest points.
        let mut claim = claim(2 * length + splitter.held_bytes());
        let mut points = Points::with_capacity(length + length / 32);
        let sink = |item: Result<&[u8], json::Error>| match item {
            Ok(point) => points.push_json(point),
            Err(error) => report(&error),
        };
        match length {
            0 => splitter.finish(sink),
            _ => splitter.feed(&buffer[..length], sink),
        }
        claim.shrink_to(points.bytes());
        progress.read(length as u64, splitter.skipped_bytes());
        let abandoned = !points.is_empty() && sender.blocking_send(Ok((points, claim))).is_err();
        if length == 0 || abandoned {
            return Ok(());
        }
    }
}
