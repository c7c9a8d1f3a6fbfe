//! `admin replay`: sending retained points again, under their own ids.
//!
//! A replay has its own task and connection, so live points go on beside it. It goes in rounds:
//! some points are read, all of them are sent and answered, and its place is saved.

mod ordering;
mod sending;

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use anyhow::Context;
use sdp_formats::text::printable;
use tracing::{info, warn};

pub(crate) use self::ordering::order;
use self::sending::{FindQueue, Sending, Unanswered};
use crate::delivery::Backoff;
use crate::delivery::copies::Stretch;
use crate::progress::Point;
use crate::queue::Queue;
use crate::replay_order::Order;
use crate::replay_state::{Replay, ReplayEnd};
use crate::report::Fault;
use crate::retained::RetainedReader;

/// `None` if there is none.
pub(crate) fn cancel(queue: &Queue) -> anyhow::Result<Option<Arc<Replay>>> {
    let Some(replay) = queue.replay.lock().clone() else {
        return Ok(None);
    };
    close(queue, &replay, ReplayEnd::Cancelled).context("cannot delete the replay's file")?;
    Ok(Some(replay))
}

fn close(queue: &Queue, replay: &Arc<Replay>, end: ReplayEnd) -> std::io::Result<()> {
    let mut current = queue.replay.lock();
    if current.as_ref().is_some_and(|it| Arc::ptr_eq(it, replay)) {
        Order::delete(&queue.store)?;
        *current = None;
        queue.store.is_replaying.store(false, SeqCst);
    }
    replay.set_end(end);
    Ok(())
}

pub(crate) async fn run(from: Arc<Queue>, to: FindQueue, replay: Arc<Replay>) {
    let tries = async {
        let mut backoff = Backoff::default();
        let mut sending = Sending::new(&from, to, &replay);
        while let Err(cause) = carry_out(&from, &replay, &mut sending, &mut backoff).await {
            wait(&from, &replay, &cause, &mut backoff).await;
        }
    };
    tokio::select! {
        biased;
        () = replay.ended() => {}
        () = tries => {}
    }
}

async fn wait(from: &Queue, replay: &Replay, cause: &str, backoff: &mut Backoff) {
    let said = format!("the replay waits: {cause}");
    from.store.report.faults.report(Fault::Replay, &said);
    *replay.error.lock() = Some(printable(cause));
    from.store.host.sleep(backoff.next()).await;
}

async fn carry_out(
    from: &Queue,
    replay: &Arc<Replay>,
    sending: &mut Sending<'_>,
    backoff: &mut Backoff,
) -> Result<(), String> {
    let (log, selection) = (from.store.log.clone(), replay.order.selection.clone());
    let mut reader = RetainedReader::new(log, selection, replay.cursor(), sending.round_bytes()?);
    while let mut round =
        read_round(&mut reader, sending.round_bytes()?).map_err(|it| it.to_string())?
        && !round.is_empty()
    {
        sending.check_marked(&mut round).await?;
        let mut left = Unanswered::all_of(&round, from.store.host.now());
        while !left.is_empty() {
            match sending.step(&round, &mut left).await {
                Ok(()) => *replay.error.lock() = None,
                Err(cause) => wait(from, replay, &cause, backoff).await,
            }
        }
        replay.set_cursor(&reader.cursor());
        replay.save(&from.store);
        backoff.reset();
    }
    close(from, replay, ReplayEnd::Finished)
        .map_err(|error| format!("cannot delete its file: {error}"))?;
    let (status, publisher) = (replay.status(), from.name());
    info!(
        publisher,
        "replayed {} points to {}", status.sent_points, status.to
    );
    if status.has_gaps || status.refused_points > 0 {
        warn!(
            publisher,
            refused = status.refused_points,
            "the replay lacks points that were deleted or refused"
        );
    }
    Ok(())
}

fn read_round(reader: &mut RetainedReader, max_bytes: usize) -> sdp_storage::Result<Vec<Stretch>> {
    let (mut round, mut bytes) = (Vec::<Stretch>::new(), 0);
    while bytes < max_bytes
        && let Some(batch) = reader.read()?
    {
        for (at, (record, &position)) in batch.records.iter().zip(&batch.positions).enumerate() {
            bytes += record.size() + size_of::<sdp_formats::message::Message>();
            let point = Point {
                record,
                position,
                stream: batch.stream,
                number: batch.first + at as u64,
                is_single: batch.singles,
            };
            if at == 0 || !round.last_mut().is_some_and(|it| it.add(&point)) {
                round.push(Stretch::starting_with(&point, batch.arrived_ms));
            }
        }
    }
    Ok(round)
}
