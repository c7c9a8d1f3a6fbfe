//! What others ask of a queue's delivering task.

use std::sync::Arc;

use futures::FutureExt;
use sdp_storage::Position;
use tokio::sync::oneshot;

use super::Driver;
use crate::delivery::machine::Hold;
use crate::report::Fault;
use crate::settings::{Publisher, QueueLimits};
use crate::waiters::NoAck;

pub(crate) enum Command {
    /// `None` makes the queue an orphan.
    Configure(Option<Arc<Publisher>>),
    /// By these limits, or else no longer.
    Retain(Option<QueueLimits>),
    Hold(Hold, bool),
    /// Answers once it is held, or an orphan, with nothing in flight.
    AwaitRest(oneshot::Sender<()>),
    /// A destination that gathers is to write what is sealed.
    Hurry,
    RetryNow,
    /// Answers how many undelivered points went.
    Discard(Discard, oneshot::Sender<u64>),
    Stop,
}

pub(crate) enum Discard {
    /// Whole files, oldest first, until the rest fit in this many bytes.
    Oldest(u64),
    All,
    /// Another queue durably holds the points before this place.
    Moved(Position),
}

impl Driver {
    pub(super) fn obey(&mut self, command: Command) {
        let now = self.store.host.now();
        match command {
            Command::Configure(publisher) => {
                self.await_schema_of(publisher.as_deref());
                if publisher.is_none() {
                    self.store.report.set_unconfirmed_delivery(None);
                }
                self.configure(publisher);
            }
            Command::Retain(limits) => {
                // Its first step comes before anything more is released.
                let mut tending = self.store.clone().tend_retained(limits).boxed();
                self.retaining = (&mut tending).now_or_never().is_none().then_some(tending);
            }
            Command::Hold(hold, is_held) => self.machine.hold(hold, is_held),
            Command::AwaitRest(at_rest) => self.awaiting_rest.push(at_rest),
            Command::Hurry => self.machine.hurry(now),
            Command::RetryNow => self.machine.retry_now(now),
            Command::Discard(what, answer) => _ = answer.send(self.discard(what)),
            Command::Stop => {
                self.machine.hold(Hold::Stopped, true);
                self.is_stopping = true;
            }
        }
    }

    fn discard(&mut self, what: Discard) -> u64 {
        self.perform_decided();
        self.machine.release(self.store.host.now());
        self.perform_decided();
        match what {
            Discard::Oldest(max_bytes) => self.drop_oldest(max_bytes),
            Discard::All => {
                let cause = NoAck::Lost("dropped: the operator purged the queue".into());
                self.machine.reconnect(self.store.host.now());
                self.failover.probing = None;
                self.discard_before(self.store.log.end(), &cause)
            }
            Discard::Moved(end) => {
                let cause =
                    NoAck::Kept("the operator moved the points to another publisher".into());
                self.discard_before(end, &cause)
            }
        }
    }

    fn drop_oldest(&mut self, max_bytes: u64) -> u64 {
        let (store, mut total) = (self.store.clone(), 0);
        let is_over = || store.log.usage().disk_bytes > max_bytes;
        // While released files stay on disk, dropping more would free nothing.
        let deletes = || {
            store
                .log
                .delete_released()
                .map_err(|it| store.report.disk_failed(&it))
        };
        while is_over()
            && deletes().is_ok()
            && is_over()
            && let Some(end) = store.log.end_of_oldest_file()
            && self.releaser.beyond_floor(end).is_some()
        {
            let why = "the queue is full, and when-full is drop-oldest";
            let dropped = self.discard_before(end, &NoAck::Lost(format!("dropped: {why}")));
            let report = format!(
                "dropped the {dropped} oldest points: {why}; restore delivery or raise max-bytes"
            );
            store.report.faults.report(Fault::Drop, &report);
            total += dropped;
        }
        total
    }

    fn discard_before(&mut self, end: Position, cause: &NoAck) -> u64 {
        let Some(end) = self.releaser.beyond_floor(end) else {
            return 0;
        };
        let points = self.releaser.queued_before(end);
        let done = self.releaser.progress.lock().clone();
        self.store.leave_out_undelivered(done, end);
        self.failover.forget_sample();
        self.end_schema_wait();
        self.store.waiters.fail_before(end, cause);
        if matches!(cause, NoAck::Lost(_)) {
            self.store.report.count_dropped(points);
        }
        self.machine
            .discard_before(end, points, self.store.host.now());
        self.perform_decided();
        points
    }
}
