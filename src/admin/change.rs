//! The commands that change a queue. Each returns the line that says what it did.

use std::sync::Arc;

use sdp_engine::{Engine, Queue};
use sdp_formats::advice;
use sdp_formats::text::counted;
use tokio::runtime::Handle;

use super::output::Output;
use crate::logging::printable;
use crate::schema::refresh_all;

pub(super) fn set_paused(queue: &Queue, paused: bool) -> anyhow::Result<String> {
    queue.set_paused(paused)?;
    let name = printable(queue.name());
    Ok(match paused {
        true => format!(
            "paused {name}; its points are queued until you run {}",
            advice::admin("resume", &[queue.name()])
        ),
        false => format!("resumed {name}"),
    })
}

pub(super) fn purge(engine: &Engine, queue: &Queue) -> anyhow::Result<String> {
    if !queue.has_publisher() {
        // First, so that it accepts no more points behind those that go.
        engine.review_orphans(Some(queue))?;
    }
    let points = Handle::current().block_on(queue.purge())?;
    Ok(format!(
        "discarded {} of {}",
        counted(points, "point"),
        printable(queue.name())
    ))
}

pub(super) fn purge_dead(engine: &Engine, queue: &Queue) -> anyhow::Result<String> {
    let letters = queue.purge_dead()?;
    if !queue.has_publisher() {
        engine.review_orphans(None)?;
    }
    Ok(format!(
        "discarded {} of {}",
        counted(letters, "dead letter"),
        printable(queue.name())
    ))
}

pub(super) fn retry_dead(
    engine: &Engine,
    queue: &Arc<Queue>,
    out: &mut dyn Output,
) -> anyhow::Result<String> {
    let schemas = engine.schemas();
    // A topic that lacks its schema has had no point stored, and is no reason to hold others' back.
    let mut in_use = schemas.of_topics();
    in_use.retain(|schema| schema.rules().is_some());
    in_use.extend(schemas.named());
    Handle::current().block_on(refresh_all(&in_use));
    for schema in &in_use {
        if let Some(cause) = schema.failure() {
            anyhow::ensure!(schema.rules().is_some(), "{}", printable(&cause));
            out.warning(&format!(
                "{}; the previous schema is still in use",
                printable(&cause)
            ))?;
        }
    }
    let letters = Handle::current().block_on(engine.retry_dead(queue, out))?;
    Ok(format!(
        "retried {} of {}; any that fail again become dead letters again",
        counted(letters, "dead letter"),
        queue.name()
    ))
}

pub(super) fn move_points(
    engine: &Engine,
    from: &Arc<Queue>,
    to: &Arc<Queue>,
    out: &mut dyn Output,
) -> anyhow::Result<String> {
    let (points, letters) = Handle::current().block_on(engine.move_points((from, to), out))?;
    let (from, to) = (printable(from.name()), to.name());
    Ok(format!(
        "moved {} and {} from {from} to {to}",
        counted(points, "point"),
        counted(letters, "dead letter")
    ))
}
