//! Reads and splits the input on a thread of its own.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use sdp_engine::{Engine, Input};
use sdp_formats::json::{self, Splitter};
use sdp_formats::point::{MAX_REQUEST_BYTES, Points};
#[cfg(feature = "parquet")]
use sdp_formats::provenance::Provenance;
use tokio::runtime::Handle;
use tokio::sync::mpsc;

use super::open::{Opened, open};
use super::progress::Progress;
use super::records::Records;
use crate::input::envelope;
use crate::input::memory::{Budget, Claim};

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
            let read = || {
                open(path.as_deref(), &progress).and_then(|opened| match opened {
                    Opened::Text(input) if has_records => {
                        let records = Records::new(input, engine.avro_schemas());
                        pass_on(records, &sender, &progress, report, claim)
                    }
                    Opened::Text(input) => split(input, &sender, &progress, report, claim),
                    Opened::Parquet(file) => {
                        pass_on_rows((file, &path.unwrap_or_default()), &sender, report, claim)
                    }
                })
            };
            // A channel that only closed would pass for the input's end.
            let crashed = |_| {
                Err(io::Error::other(
                    "the reader crashed, so the rest of this input is not stored",
                ))
            };
            if let Err(error) = catch_unwind(AssertUnwindSafe(read)).unwrap_or_else(crashed) {
                _ = sender.blocking_send(Err(error));
            }
        })?;
    Ok(chunks)
}

/// A file of a lake. Its rows keep their day, and their topic, partition and offset.
#[cfg(feature = "parquet")]
fn pass_on_rows(
    (file, path): (File, &Path),
    sender: &Sender,
    report: impl Fn(&dyn Display),
    claim: impl Fn(usize) -> Claim,
) -> io::Result<()> {
    let named = |key| {
        path.iter()
            .find_map(|part| part.to_str()?.strip_prefix(key))
    };
    let day = ["year=", "month=", "day="]
        .map(|key| named(key).unwrap_or_default())
        .join("-");
    let midnight_ms =
        sdp_formats::point_time::of_text(&day).and_then(|micros| (micros / 1000).try_into().ok());
    let send = |points: Points| {
        let claim = claim(points.bytes());
        sender
            .blocking_send(Ok((points, claim)))
            .map_err(|_| io::Error::other("stopped"))
    };
    let mut points = Points::default();
    let read = sdp_lake::rows(file, &mut |row: sdp_lake::Row<'_>| {
        points.set_provenance(Some(&Provenance {
            sent_ms: row.provenance.sent_ms.or(midnight_ms),
            ..row.provenance
        }));
        match json::check_point(row.point) {
            _ if let Some(column) = row.inexact => report(&format_args!(
                "a row's {column:?} has no exact form in JSON; cast that column to text"
            )),
            Ok(point) => points.push_json(&point),
            Err(error) => report(&format_args!("a row is not a valid point: {}", error.cause)),
        }
        match points.bytes() {
            READ_BYTES.. => send(std::mem::take(&mut points)),
            _ => Ok(()),
        }
    });
    read.map_err(io::Error::other)?;
    send(points)
}

#[cfg(not(feature = "parquet"))]
fn pass_on_rows(
    _: (File, &Path),
    _: &Sender,
    _: impl Fn(&dyn Display),
    _: impl Fn(usize) -> Claim,
) -> io::Result<()> {
    Err(io::Error::other(
        "this build cannot read Parquet; install a release package, or build with the `parquet` \
         feature",
    ))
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
        progress.skipped(records.skipped_bytes);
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
    let mut splitter = Splitter::with_envelopes_of(MAX_REQUEST_BYTES);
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
            Ok(object) => envelope::add(object, &mut points, |fault| report(&fault)),
            Err(error) => report(&error),
        };
        match length {
            0 => splitter.finish(sink),
            _ => splitter.feed(&buffer[..length], sink),
        }
        claim.shrink_to(points.bytes());
        progress.skipped(splitter.skipped_bytes());
        let abandoned = !points.is_empty() && sender.blocking_send(Ok((points, claim))).is_err();
        if length == 0 || abandoned {
            return Ok(());
        }
    }
}
