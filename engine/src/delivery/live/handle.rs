//! The way to a queue's delivering task.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc, oneshot};

use super::commands::Command;
use super::task::Task;
use crate::delivery::feed::Snapshot;
use crate::progress::Progress;
use crate::store::Store;

#[derive(Clone)]
pub(crate) struct Delivery {
    commands: mpsc::UnboundedSender<Command>,
    sealed: Arc<Notify>,
    snapshot: Arc<Mutex<Snapshot>>,
}

/// What decides whether it is worth waiting for a queue to drain.
pub(crate) struct Outlook {
    /// When delivery was last seen to fail, unless it has recovered since.
    pub failed_at: Option<Instant>,
    pub awaits_schema: bool,
    /// How long the last ack took, from its send or else from its flush.
    pub answer_time: Option<Duration>,
}

impl Delivery {
    /// Also returns the task, which ends after [`Command::Stop`].
    pub fn new(store: Arc<Store>, progress: Progress) -> (Self, BoxFuture<'static, ()>) {
        let (commands, inbox) = mpsc::unbounded_channel();
        let snapshot = Snapshot {
            progress: Arc::new(progress),
            ..Snapshot::default()
        };
        let delivery = Self {
            commands,
            sealed: Arc::default(),
            snapshot: Arc::new(Mutex::new(snapshot)),
        };
        let task = Task::new(store, delivery.snapshot.clone(), delivery.sealed.clone());
        (delivery, task.run(inbox).boxed())
    }

    /// If the task is gone, so is the need.
    pub fn tell(&self, command: Command) {
        let _ = self.commands.send(command);
    }

    /// `None` if the task is gone.
    pub async fn ask<T>(&self, command: impl FnOnce(oneshot::Sender<T>) -> Command) -> Option<T> {
        let (answer, answered) = oneshot::channel();
        self.tell(command(answer));
        answered.await.ok()
    }

    pub fn more_is_sealed(&self) {
        self.sealed.notify_one();
    }

    /// As of the last release.
    pub fn progress(&self) -> Arc<Progress> {
        self.snapshot.lock().progress.clone()
    }

    pub fn outlook(&self) -> Outlook {
        let snapshot = self.snapshot.lock();
        Outlook {
            failed_at: snapshot.failed_at,
            awaits_schema: snapshot.awaits_schema,
            answer_time: snapshot.answer_time,
        }
    }
}
