//! `run --input`: streams files or standard input into the queues.

mod open;
mod progress;
mod reader;
mod records;

use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use futures::future::BoxFuture;
use futures::stream::{FuturesOrdered, StreamExt};
use tokio_util::sync::CancellationToken;

use crate::input::memory::{Budget, Claim};
use crate::logging::printable;
use progress::Progress;
use sdp_engine::{Engine, Input, Refused, Route, Submit};
use sdp_formats::point::Points;

/// Submitting ahead of the syncs lets chunks share them, and keeps the reader busy.
const MAX_UNSYNCED_BYTES: usize = 4 << 20;
const MAX_UNSYNCED_CHUNKS: usize = 256;
/// A file can wait for room for as long as an outage lasts.
const PATIENCE: Duration = Duration::from_secs(365 * 24 * 3600);
const WAIT_NOTICE_AFTER: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Fed {
    /// Points that are durable in every queue.
    pub points: u64,
    /// Faults in the input; each one skipped a line or an element.
    pub bad: u64,
    /// False if it was stopped before the end of the input.
    pub complete: bool,
}

/// What `run --input` names.
#[derive(Clone, Copy)]
pub struct FileInput<'a> {
    pub paths: &'a [PathBuf],
    /// They were written by `admin export --records`.
    pub has_records: bool,
}

/// Reads the files in turn, and returns once their points are durable.
pub async fn feed(
    input: FileInput<'_>,
    engine: &Arc<Engine>,
    budget: &Arc<Budget>,
    stop: &CancellationToken,
) -> anyhow::Result<Fed> {
    // A slip in the last name must not leave the others to be fed twice.
    for path in input.paths.iter().filter(|path| *path != Path::new("-")) {
        let found =
            rustix::fs::access(path, rustix::fs::Access::READ_OK).map_err(std::io::Error::from);
        found.with_context(|| format!("cannot read {}", printable(&path.to_string_lossy())))?;
    }
    let mut all = Fed::default();
    for (at, path) in input.paths.iter().enumerate() {
        let fed = match feed_one((path, input.has_records), engine, budget, stop).await {
            Err(error) if at > 0 => {
                return Err(error.context("the points of the earlier files are stored"));
            }
            fed => fed?,
        };
        all = Fed {
            points: all.points + fed.points,
            bad: all.bad + fed.bad,
            complete: fed.complete,
        };
        if !fed.complete {
            break;
        }
    }
    Ok(all)
}

/// `-` is standard input.
async fn feed_one(
    (path, has_records): (&Path, bool),
    engine: &Arc<Engine>,
    budget: &Arc<Budget>,
    stop: &CancellationToken,
) -> anyhow::Result<Fed> {
    let path = (path != Path::new("-")).then(|| path.to_owned());
    let name = path.as_ref().map_or("standard input".to_owned(), |path| {
        printable(&path.to_string_lossy())
    });
    let progress = Arc::new(Progress::new(name.clone(), path.is_none()));
    let mut feeder = Feeder {
        engine,
        route: engine.route(None).map_err(|unknown| anyhow!("{unknown}"))?,
        origin: format!("file {name}"),
        progress: &progress,
        unsynced: FuturesOrdered::new(),
        unsynced_bytes: 0,
        stored: 0,
    };
    let chunks = reader::spawn(
        path,
        has_records,
        progress.clone(),
        engine.clone(),
        budget.clone(),
    )?;
    let outcome = feeder.run(chunks, stop).await;
    let settled = feeder.settle().await;
    progress.finish();
    let (complete, ()) = outcome
        .and_then(|complete| Ok((complete, settled?)))
        .with_context(|| {
            format!(
                "cannot feed {name} (its first {} points are stored)",
                feeder.stored
            )
        })?;
    Ok(Fed {
        points: feeder.stored,
        bad: progress.faults(),
        complete,
    })
}

struct Feeder<'a> {
    engine: &'a Engine,
    route: Route,
    origin: String,
    progress: &'a Progress,
    unsynced: FuturesOrdered<BoxFuture<'static, Result<Chunk, Refused>>>,
    unsynced_bytes: usize,
    stored: u64,
}

struct Chunk {
    points: u64,
    bytes: usize,
    _claim: Claim,
}

impl Feeder<'_> {
    /// Returns whether it reached the end of the input.
    async fn run(
        &mut self,
        mut chunks: reader::Chunks,
        stop: &CancellationToken,
    ) -> anyhow::Result<bool> {
        loop {
            let has_room = self.unsynced_bytes < MAX_UNSYNCED_BYTES
                && self.unsynced.len() < MAX_UNSYNCED_CHUNKS;
            tokio::select! {
                biased;
                () = stop.cancelled() => return Ok(false),
                Some(synced) = self.unsynced.next() => self.count(synced)?,
                chunk = chunks.recv(), if has_room => {
                    let Some((points, claim)) = chunk.transpose()? else { return Ok(true) };
                    stop.run_until_cancelled(self.submit(points, claim)).await.transpose()?;
                }
            }
        }
    }

    async fn submit(&mut self, points: Points, claim: Claim) -> anyhow::Result<()> {
        let chunk = Chunk {
            points: points.len() as u64,
            bytes: points.bytes(),
            _claim: claim,
        };
        let options = Submit {
            patience: PATIENCE,
            await_broker: false,
            can_wait: true,
            shares_sync: false,
            origin: &self.origin,
            attempt: None,
        };
        let mut submitting = pin!(self.engine.submit(&self.route, points, options));
        let pending = loop {
            match tokio::time::timeout(WAIT_NOTICE_AFTER, &mut submitting).await {
                Ok(pending) => break pending.map_err(|refused| anyhow!("{refused}"))?,
                Err(_) => self.progress.waiting_for_room(),
            }
        };
        self.unsynced_bytes += chunk.bytes;
        self.unsynced
            .push_back(Box::pin(async { pending.synced().await.map(|_| chunk) }));
        Ok(())
    }

    async fn settle(&mut self) -> anyhow::Result<()> {
        while let Some(synced) = self.unsynced.next().await {
            self.count(synced)?;
        }
        Ok(())
    }

    fn count(&mut self, synced: Result<Chunk, Refused>) -> anyhow::Result<()> {
        let chunk = synced.map_err(|refused| anyhow!("{refused}"))?;
        self.unsynced_bytes -= chunk.bytes;
        self.stored += chunk.points;
        self.engine.inputs().accepted(Input::File, chunk.points);
        self.progress.stored(self.stored);
        Ok(())
    }
}
