//! Carrying out a replay, until it is finished, cancelled or stopped.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use sdp_formats::advice;
use sdp_formats::text::printable;
use tracing::{info, warn};

use crate::delivery::{Driver, Hold, RetainedFeed, unconfirmed};
use crate::host::Timer;
use crate::queue::Queue;
use crate::replay_order::Order;
use crate::replay_state::{Replay, ReplayEnd};
use crate::settings::Publisher;

/// A reload or a pause of the receiving publisher takes effect within this time.
const FOLLOW_PERIOD: Duration = Duration::from_millis(250);
const CLOSE_RETRY: Duration = Duration::from_secs(1);

/// Finds the receiving queue. One that was not there at the start may come with a reload.
pub(crate) type FindQueue = Box<dyn Fn() -> Option<Arc<Queue>> + Send + Sync>;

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
        queue.store.retention.set_replaying(false);
    }
    replay.set_end(end);
    Ok(())
}

pub(crate) async fn run(from: Arc<Queue>, to: FindQueue, replay: Arc<Replay>) {
    let host = &from.store.host;
    let feed = RetainedFeed::new(from.store.clone(), replay.clone());
    let mut sender = Sender {
        driver: Driver::new(feed, replay.progress(), host),
        publisher: None,
        is_waiting: false,
    };
    let mut timer = Timer::new(host.clone());
    while !sender.driver.feed.is_done() {
        sender.follow(&from, to().as_deref(), &replay);
        let is_stopping = replay.end().is_some();
        sender.driver.machine.hold(Hold::Stopped, is_stopping);
        sender.driver.act();
        // A stop waits for the answers, or the next start would send those points again.
        if is_stopping
            && (replay.end() != Some(ReplayEnd::Stopped) || sender.driver.machine.is_at_rest())
        {
            return;
        }
        if !sender.driver.feed.is_done() {
            tokio::select! {
                biased;
                () = replay.ended(), if !is_stopping => {}
                () = sender.driver.wait() => {}
                () = timer.reach(Some(host.now() + FOLLOW_PERIOD)) => {}
            }
        }
    }
    while let Err(error) = close(&from, &replay, ReplayEnd::Finished) {
        (sender.driver.feed)
            .report_wait(Some(&format!("cannot delete the replay's file: {error}")));
        if host.timeout(CLOSE_RETRY, replay.ended()).await.is_some() {
            return;
        }
    }
    sender.driver.feed.report_wait(None);
    log_outcome(&from, &replay);
}

struct Sender {
    driver: Driver<RetainedFeed>,
    /// The receiving publisher's settings, as the machine was last given them.
    publisher: Option<Arc<Publisher>>,
    /// That publisher is paused or gone.
    is_waiting: bool,
}

impl Sender {
    /// Keeps the machine to the receiving publisher's settings, and to its pause.
    fn follow(&mut self, from: &Queue, to: Option<&Queue>, replay: &Replay) {
        let (Driver { machine, feed, .. }, publisher) =
            (&mut self.driver, to.and_then(Queue::publisher));
        if publisher.as_ref().map(Arc::as_ptr) != self.publisher.as_ref().map(Arc::as_ptr) {
            let for_replay = to.zip(publisher.as_ref()).map(|(to, publisher)| {
                Arc::new(Publisher {
                    connector: unconfirmed::connector_of(&to.store, publisher),
                    ..publisher.for_replay(from.publisher().as_deref())
                })
            });
            feed.configure(for_replay.as_deref());
            machine.configure(for_replay);
            self.publisher = publisher;
        }
        let is_paused = to.is_some_and(Queue::is_paused);
        machine.hold(Hold::Paused, is_paused);
        let name = to.map_or(&*replay.order.to, Queue::name);
        let cause = match self.publisher {
            None => Some(format!(
                "{} was removed from the configuration; put it back, or cancel the replay",
                printable(name)
            )),
            Some(_) if is_paused => Some(format!(
                "{} is paused; run {}",
                printable(name),
                advice::admin("resume", &[name])
            )),
            Some(_) => None,
        };
        if std::mem::replace(&mut self.is_waiting, cause.is_some()) || cause.is_some() {
            feed.report_wait(cause.as_deref());
        }
    }
}

fn log_outcome(from: &Queue, replay: &Replay) {
    let (status, publisher) = (replay.status(), from.name());
    info!(
        publisher,
        "replayed {} points to {}", status.sent_points, status.to
    );
    if status.has_gaps || status.refused_points > 0 {
        warn!(
            publisher,
            refused = status.refused_points,
            "the replay is incomplete, because some points had been deleted or were refused"
        );
    }
}
