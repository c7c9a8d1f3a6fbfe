//! Taking the order for a replay.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, bail};
use sdp_formats::advice;
use sdp_formats::text::printable;

use crate::queue::Queue;
use crate::replay_order::Order;
use crate::replay_state::Replay;
use crate::retained::{Count, Selection};
use crate::transfer::{Observer, WrongUsage};

/// Counts the points and puts the order on disk. The caller then starts the task that carries it out.
pub(crate) fn order(
    (from, to): (&Arc<Queue>, &Queue),
    arrived_ms: Range<u64>,
    observer: &mut dyn Observer,
) -> anyhow::Result<Arc<Replay>> {
    let (_alone, store, name) = (from.exclusive()?, &from.store, printable(from.name()));
    if !store.retention.files.is_on() && store.retention.files.oldest_release_ms().is_none() {
        bail!(WrongUsage(format!(
            "{name} retains no points, so there is nothing to replay; set retain-ms to retain the \
             points that arrive from then on"
        )));
    }
    if !to.has_publisher() {
        bail!(WrongUsage(format!(
            "{} has no publisher; choose a publisher to replay to with --to",
            printable(to.name())
        )));
    }
    if from.replay.lock().is_some() {
        bail!(
            "a replay of {name} is already running; wait for it, or cancel it with {}",
            advice::admin_with("replay", &[from.name()], &["--cancel"])
        );
    }
    store.retention.set_replaying(true);
    let order = write_order(from, to, arrived_ms, observer);
    store.retention.set_replaying(order.is_ok());
    Ok(from
        .replay
        .lock()
        .insert(Replay::of(&store.saved, order?))
        .clone())
}

fn write_order(
    from: &Queue,
    to: &Queue,
    arrived_ms: Range<u64>,
    observer: &mut dyn Observer,
) -> anyhow::Result<Order> {
    let (store, delivered) = (&from.store, from.delivery.progress());
    let (selection, count) =
        Selection::make(&store.log, &delivered, arrived_ms.clone(), |points| {
            observer.progress(0, points)
        })?;
    let Count {
        points,
        missing_points,
        has_gaps,
    } = count;
    // This comes after the count, as a file may give way to a backlog during it.
    let some_are_deleted = store.retention.files.has_deleted_within(&arrived_ms);
    let order = Order {
        id: store
            .host
            .random()
            .context("cannot generate a random number")?,
        to: to.name().into(),
        to_folder: to.folder().into(),
        selection: Arc::new(selection),
        points,
        missing_points,
        has_gaps: has_gaps || some_are_deleted || !store.retention.files.is_on(),
    };
    order.write(store)?;
    Ok(order)
}
