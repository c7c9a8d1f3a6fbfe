//! `admin replay`: sending retained points again, under their own ids.
//!
//! A replay has its own task and connection, so live points go on beside it. It goes in rounds:
//! some points are read, all of them are sent and answered, and its place is saved.

mod reading;
mod sending;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use anyhow::{Context, bail};
use sdp_formats::text::printable;
use tracing::{info, warn};

use self::reading::Reading;
use self::sending::{FindQueue, Sending, Unanswered};
use crate::delivery::Backoff;
use crate::queue::Queue;
use crate::replay_state::{Order, Replay, ReplayEnd};
use crate::report::Fault;
use crate::transfer::{Observer, WrongUsage};

const COUNTING_BYTES: usize = 4 << 20;

/// Counts the points and puts the order on disk. [`run`] then carries it out.
pub(crate) fn order(
    (from, to): (&Arc<Queue>, &Queue),
    arrived_ms: Range<u64>,
    observer: &mut dyn Observer,
) -> anyhow::Result<Arc<Replay>> {
    let (_alone, store, name) = (from.exclusive()?, &from.store, printable(from.name()));
    if !store.retained.is_on() {
        bail!(WrongUsage(format!(
            "{name} retains no points; set retain-ms, for those that arrive from then on"
        )));
    }
    if !to.has_publisher() {
        bail!(WrongUsage(format!(
            "{} has no publisher; name one with --to",
            printable(to.name())
        )));
    }
    if from.replay.lock().is_some() {
        bail!(
            "a replay of {name} is under way; wait for it, or end it with `admin replay {name} --cancel`"
        );
    }
    let mut order = Order {
        id: store.host.random().context("cannot draw a random number")?,
        to: to.name().into(),
        to_folder: Some(to.folder().into()),
        end: (0, 0),
        points: 0,
        has_gaps: store.retained.deleted().overlaps(&arrived_ms),
        arrived_ms,
    };
    store.is_replaying.store(true, SeqCst);
    let created = count(from, &mut order, observer).and_then(|()| Replay::create(store, order));
    store.is_replaying.store(created.is_ok(), SeqCst);
    Ok(from.replay.lock().insert(created?).clone())
}

fn count(from: &Queue, order: &mut Order, observer: &mut dyn Observer) -> anyhow::Result<()> {
    let mut reading = Reading::new(from, order.arrived_ms.clone(), None, None);
    while let round = reading.next(COUNTING_BYTES)?
        && !round.is_empty()
    {
        order.points += round.iter().map(|it| it.records.len() as u64).sum::<u64>();
        observer.progress(0, order.points)?;
    }
    (order.end, order.has_gaps) = (reading.last_taken, order.has_gaps || reading.has_gaps);
    Ok(())
}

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
        Replay::delete(&queue.store)?;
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
    let (order, place) = (&replay.order, replay.reached.lock().place);
    let mut reading = Reading::new(from, order.arrived_ms.clone(), place, Some(order.end));
    while order.points > 0
        && let mut round = reading
            .next(sending.round_bytes()?)
            .map_err(|it| it.to_string())?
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
        {
            let mut reached = replay.reached.lock();
            reached.place = reading.place;
            reached.has_gaps |= reading.has_gaps;
        }
        replay.save(&from.store);
        backoff.reset();
    }
    {
        let mut reached = replay.reached.lock();
        reached.has_gaps |= order.points > 0 && reading.has_gaps
            || reached.sent_points + reached.refused_points < order.points;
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
