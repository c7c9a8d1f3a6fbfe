//! The loop that obeys commands, and runs the drivers of the queue, its dead letters and its probes.

use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::{BoxFuture, OptionFuture};
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc, oneshot};

use super::commands::Command;
use super::dead_topics::DeadTopics;
use super::probing::Prober;
use crate::delivery::driver::Driver;
use crate::delivery::failover::Failover;
use crate::delivery::feed::{QueueFeed, Snapshot};
use crate::delivery::machine::Hold;
use crate::host::Timer;
use crate::progress::Progress;
use crate::settings::Publisher;
use crate::store::Store;

/// How often the queue's room is looked at while new points go ahead of a backlog.
const ROOM_PERIOD: Duration = Duration::from_millis(100);

pub(super) struct Task {
    pub store: Arc<Store>,
    pub driver: Driver<QueueFeed>,
    /// The publisher as it is configured. It is `None` for an orphan.
    pub primary: Option<Arc<Publisher>>,
    pub failover: Failover,
    /// Set while the fallback is in use and delivery is not held.
    pub prober: Option<Prober>,
    /// How long the last probe that was answered took.
    pub probe_time: Duration,
    snapshot: Arc<Mutex<Snapshot>>,
    dead_topics: DeadTopics,
    /// Makes dead letters of the points that are set aside, as room allows.
    writing_set_aside: Option<BoxFuture<'static, ()>>,
    expiring_retained: Option<BoxFuture<'static, ()>>,
    room_checked_at: Option<Instant>,
    awaiting_rest: Vec<oneshot::Sender<()>>,
    is_stopping: bool,
}

impl Task {
    pub fn new(store: Arc<Store>, snapshot: Arc<Mutex<Snapshot>>, sealed: Arc<Notify>) -> Self {
        let progress = Progress::clone(&snapshot.lock().progress);
        let feed = QueueFeed::new(store.clone(), snapshot.clone(), sealed);
        Self {
            driver: Driver::new(feed, progress, &store.host),
            primary: None,
            failover: Failover::START,
            prober: None,
            probe_time: Duration::ZERO,
            snapshot,
            dead_topics: DeadTopics::new(store.clone()),
            writing_set_aside: None,
            expiring_retained: None,
            room_checked_at: None,
            awaiting_rest: Vec::new(),
            is_stopping: false,
            store,
        }
    }

    pub async fn run(mut self, mut inbox: mpsc::UnboundedReceiver<Command>) {
        let mut timer = Timer::new(self.store.host.clone());
        loop {
            while let Ok(command) = inbox.try_recv() {
                self.obey(command);
            }
            let failover_at = self.consider_failover();
            self.act();
            if self.driver.machine.is_at_rest() && self.dead_topics.are_at_rest() {
                (self.awaiting_rest.drain(..)).for_each(|at_rest| _ = at_rest.send(()));
                if self.is_stopping {
                    let progress = self.driver.feed.releaser.progress();
                    return self.store.saved.put_progress(&progress, &self.store.log);
                }
            }
            // The drivers come last, since in a drain they nearly always have something to do.
            tokio::select! {
                biased;
                command = inbox.recv(), if !self.is_stopping => self.obey(command.unwrap_or(Command::Stop)),
                Some(()) = OptionFuture::from(self.writing_set_aside.as_mut()) => self.writing_set_aside = None,
                Some(()) = OptionFuture::from(self.expiring_retained.as_mut()) => self.expiring_retained = None,
                () = timer.reach(failover_at) => {}
                () = wait_for_any(&mut self.driver, &mut self.dead_topics, self.prober.as_mut()) => {}
            }
        }
    }

    fn act(&mut self) {
        self.check_room();
        self.driver.act();
        self.snapshot.lock().answer_time = self.driver.machine.answer_time();
        let is_held = self.driver.machine.is_held();
        self.dead_topics.act(is_held);
        match self.primary.as_ref().filter(|_| !is_held) {
            None => self.writing_set_aside = None,
            Some(publisher) if self.writing_set_aside.is_none() => {
                let limits = publisher.settings.queue.clone();
                self.writing_set_aside = Some(
                    self.store
                        .dead
                        .clone()
                        .keep_writing_set_aside(limits)
                        .boxed(),
                );
            }
            Some(_) => {}
        }
    }

    fn check_room(&mut self) {
        let (Driver { machine, feed, .. }, now) = (&mut self.driver, self.store.host.now());
        if let Some(publisher) = self.primary.as_ref().filter(|_| machine.is_overtaking())
            && self
                .room_checked_at
                .is_none_or(|at| now >= at + ROOM_PERIOD)
        {
            self.room_checked_at = Some(now);
            machine.set_short_of_room(feed.is_short_of_room(publisher));
        }
    }

    fn obey(&mut self, command: Command) {
        let (machine, now) = (&mut self.driver.machine, self.store.host.now());
        match command {
            Command::Configure(publisher) => self.configure(publisher),
            Command::Retain(limits) => {
                // Its first step comes before anything more is released.
                let mut expiring = self.store.retention.clone().enforce(limits).boxed();
                self.expiring_retained =
                    (&mut expiring).now_or_never().is_none().then_some(expiring);
            }
            Command::Hold(hold, is_held) => machine.hold(hold, is_held),
            Command::AwaitRest(at_rest) => self.awaiting_rest.push(at_rest),
            Command::Hurry => machine.hurry(now),
            Command::RetryNow => machine.retry_now(now),
            Command::Discard(what, answer) => _ = answer.send(self.discard(what)),
            Command::Stop => {
                machine.hold(Hold::Stopped, true);
                self.is_stopping = true;
            }
        }
    }

    fn configure(&mut self, publisher: Option<Arc<Publisher>>) {
        self.driver.feed.configure(publisher.as_deref());
        if publisher.is_none() {
            self.store.report.set_unconfirmed_delivery(None);
        }
        (self.primary, self.writing_set_aside) = (publisher, None);
        self.choose_destination();
    }

    pub fn deliver_to(&mut self, publisher: Option<Arc<Publisher>>) {
        self.dead_topics.configure(publisher.as_ref());
        self.driver.machine.configure(publisher);
    }
}

/// Polls every driver even when one is ready, so that a busy one starves none of the others.
async fn wait_for_any(
    queue: &mut Driver<QueueFeed>,
    dead_topics: &mut DeadTopics,
    prober: Option<&mut Prober>,
) {
    let mut others: Vec<_> = dead_topics.waits().collect();
    others.extend(prober.into_iter().flat_map(Prober::waits));
    let mut queue = std::pin::pin!(queue.wait());
    std::future::poll_fn(|context| {
        let mut is_any_ready = queue.as_mut().poll(context).is_ready();
        for other in &mut others {
            is_any_ready |= other.poll_unpin(context).is_ready();
        }
        if is_any_ready {
            Poll::Ready(())
        } else {
            Poll::Pending
        }
    })
    .await;
}
