//! The commands that change a queue. Each returns the line that says what it did.
//!
//! Points that move are durable in their new place before they are released from the old, so a
//! command that is cut short can only repeat some.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use parking_lot::MutexGuard;
use sdp_storage::{Cursor, Log, Record};
use tokio::runtime::Handle;

use super::output::Output;
use super::walk::{Found, Walk};
use crate::cli::WrongUsage;
use crate::logging::printable;
use crate::pipeline::{Letter, Pipeline, Queue, Route, Submit};
use crate::point::{Origin, Points};

const CHUNK_BYTES: usize = 2 << 20;
const ROOM_PATIENCE: Duration = Duration::from_secs(10);

pub(super) fn set_paused(queue: &Queue, paused: bool) -> anyhow::Result<String> {
    queue.set_paused(paused)?;
    let name = printable(&queue.name);
    Ok(match paused {
        true => format!("paused {name}; its points are queued until `admin resume {name}`"),
        false => format!("resumed {name}"),
    })
}

pub(super) fn purge(queue: &Queue) -> anyhow::Result<String> {
    let _alone = exclusive(queue)?;
    let points = queue.discard_before(queue.log.end(), "dropped: the operator purged the queue");
    Ok(format!(
        "discarded {points} points of {}",
        printable(&queue.name)
    ))
}

pub(super) fn purge_dead(queue: &Queue) -> anyhow::Result<String> {
    let _alone = exclusive(queue)?;
    let letters = queue.dead.log.discard_before(queue.dead.log.end());
    queue.save();
    queue.dead.tidy()?;
    Ok(format!(
        "discarded {letters} dead letters of {}",
        printable(&queue.name)
    ))
}

pub(super) fn retry_dead(
    pipeline: &Pipeline,
    queue: &Arc<Queue>,
    out: &mut dyn Output,
) -> anyhow::Result<String> {
    let (_alone, route) = (exclusive(queue)?, route_to(queue)?);
    if let Some(schema) = pipeline.schema()
        && let Err(cause) = tokio::runtime::Handle::current().block_on(schema.refresh())
    {
        anyhow::ensure!(schema.rules().is_some(), "{}", printable(&cause));
        out.warning(&format!(
            "{}; the last schema stays in force",
            printable(&cause)
        ))?;
    }
    let letters = drain_dead(queue, out, |letters| {
        let mut points = Points::default();
        for letter in letters.records().map(Letter::parse) {
            points.set_origin(Origin::Earlier(letter.origin));
            points.push_stored(letter.record);
        }
        store(pipeline, &route, points, "admin dead retry")
    })?;
    pipeline.seal();
    Ok(format!(
        "retried {letters} dead letters of {}; any that fail again come back",
        queue.name
    ))
}

pub(super) fn hand_over(
    pipeline: &Pipeline,
    from: &Queue,
    to: &Arc<Queue>,
    out: &mut dyn Output,
) -> anyhow::Result<String> {
    let name = printable(&from.name);
    if from.settings().is_some() {
        bail!(WrongUsage(format!(
            "{name} still has a publisher; take it out of the configuration and reload, or just correct its address"
        )));
    }
    let (_alone, route) = (exclusive(from)?, route_to(to)?);
    let take = |points| store(pipeline, &route, points, "admin move");
    let release = |cursor| {
        from.release(cursor);
        Ok(())
    };
    let points = drain(from, &from.log, out, take, release)?;
    let letters = drain_dead(from, out, |letters| {
        Ok(to.dead.add(letters.records().map(Letter::parse))?)
    })?;
    Ok(format!(
        "moved {points} points and {letters} dead letters from {name} to {}",
        to.name
    ))
}

fn exclusive(queue: &Queue) -> anyhow::Result<MutexGuard<'_, ()>> {
    let busy = || {
        format!(
            "another admin command is changing {}; wait for it",
            printable(&queue.name)
        )
    };
    queue.admin.try_lock().with_context(busy)
}

fn route_to(queue: &Arc<Queue>) -> Result<Route, WrongUsage> {
    let orphan = || {
        WrongUsage(format!(
            "{} has no publisher; `admin move` it to one that has",
            printable(&queue.name)
        ))
    };
    Route::to(queue).ok_or_else(orphan)
}

fn store(pipeline: &Pipeline, route: &Route, points: Points, origin: &str) -> anyhow::Result<()> {
    let options = Submit {
        patience: ROOM_PATIENCE,
        await_broker: false,
        origin,
    };
    let stored = async {
        pipeline
            .submit(route, points, options)
            .await?
            .synced()
            .await
    };
    Ok(Handle::current().block_on(stored).map(drop)?)
}

fn drain_dead(
    queue: &Queue,
    out: &mut dyn Output,
    take: impl FnMut(Points) -> anyhow::Result<()>,
) -> anyhow::Result<u64> {
    let release = |cursor| {
        queue.dead.log.release(cursor)?;
        queue.save();
        Ok(queue.dead.tidy()?)
    };
    drain(queue, &queue.dead.log, out, take, release)
}

/// Gives `take` the log's records in chunks, releasing each once it is taken, and counts them.
fn drain(
    queue: &Queue,
    log: &Arc<Log>,
    out: &mut dyn Output,
    mut take: impl FnMut(Points) -> anyhow::Result<()>,
    release: impl Fn(Cursor) -> anyhow::Result<()>,
) -> anyhow::Result<u64> {
    let (mut walk, mut chunk, mut moved) = (Walk::new(log), Points::default(), 0);
    loop {
        let found = walk.next(out)?;
        let is_last = found.is_none();
        match found {
            Some(Found::Records(records)) => records
                .into_iter()
                .for_each(|record: Record<'_>| chunk.push_stored(record)),
            Some(Found::Damage(damage)) => {
                queue.note_damage(log, &damage)?;
                out.warning(&format!("skipped {}", printable(&damage.to_string())))?;
            }
            None => {}
        }
        if is_last || chunk.bytes() >= CHUNK_BYTES {
            let count = chunk.len() as u64;
            if count > 0 {
                let stopped =
                    || format!("stopped after {moved} points, and the rest stay where they were");
                take(std::mem::take(&mut chunk)).with_context(stopped)?;
            }
            release(walk.cursor())?;
            moved += count;
        }
        if is_last {
            return Ok(moved);
        }
    }
}
