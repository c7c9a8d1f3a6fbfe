//! A queue's delivering task: it feeds the state machine with events, and carries out its actions.

mod commands;
mod failover;
mod perform;
mod probe;
mod reading;

use std::collections::BTreeMap;
use std::future::ready;
use std::sync::Arc;
use std::time::Instant;

use futures::future::{BoxFuture, OptionFuture};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit, mpsc, oneshot};

use self::failover::Failover;
use self::reading::{ScanReader, SchemaWait};
use super::machine::{Machine, Terms};
use super::release::Releaser;
use super::unconfirmed;
use crate::connection::{Answers, Connecting, Connection, Refusal};
use crate::host::Timer;
use crate::progress::Progress;
use crate::settings::Publisher;
use crate::store::Store;

pub(crate) use self::commands::{Command, Discard};

/// After this many actions in a row, commands and answers get their turn.
const ACTIONS_AT_ONCE: usize = 16;

/// The way to a queue's delivering task.
#[derive(Clone)]
pub(crate) struct Delivery {
    commands: mpsc::UnboundedSender<Command>,
    sealed: Arc<Notify>,
    progress: Arc<Mutex<Arc<Progress>>>,
}

impl Delivery {
    /// Also returns the task, which ends after [`Command::Stop`].
    pub fn new(store: Arc<Store>, progress: Progress) -> (Self, BoxFuture<'static, ()>) {
        let (commands, inbox) = mpsc::unbounded_channel();
        let delivery = Self {
            commands,
            sealed: Arc::default(),
            progress: Arc::new(Mutex::new(Arc::new(progress.clone()))),
        };
        let driver = Driver {
            machine: Machine::new(progress, store.host.now()),
            releaser: Releaser {
                store: store.clone(),
                progress: delivery.progress.clone(),
            },
            store,
            publisher: None,
            connecting: None,
            connection: None,
            receipts: FuturesUnordered::new(),
            readers: BTreeMap::new(),
            schema_wait: SchemaWait::default(),
            asking_turn: None,
            turn: None,
            tending: None,
            retaining: None,
            failover: Failover::default(),
            awaiting_rest: Vec::new(),
            is_stopping: false,
        };
        let task = driver.run(inbox, delivery.sealed.clone()).boxed();
        (delivery, task)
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
        self.progress.lock().clone()
    }
}

struct Driver {
    machine: Machine,
    store: Arc<Store>,
    releaser: Releaser,
    /// The one that the connection is for.
    publisher: Option<Arc<Publisher>>,
    connecting: Option<Connecting>,
    connection: Option<Box<dyn Connection>>,
    receipts: FuturesUnordered<BoxFuture<'static, (u32, u64, Answers)>>,
    readers: BTreeMap<usize, ScanReader>,
    schema_wait: SchemaWait,
    asking_turn: Option<BoxFuture<'static, Option<OwnedSemaphorePermit>>>,
    turn: Option<OwnedSemaphorePermit>,
    /// Copies dead letters to their topic, and makes them of what is set aside, while it delivers.
    tending: Option<BoxFuture<'static, ()>>,
    retaining: Option<BoxFuture<'static, ()>>,
    failover: Failover,
    awaiting_rest: Vec<oneshot::Sender<()>>,
    is_stopping: bool,
}

impl Driver {
    async fn run(mut self, mut inbox: mpsc::UnboundedReceiver<Command>, sealed: Arc<Notify>) {
        let host = self.store.host.clone();
        let mut timer = Timer::new(host.clone());
        loop {
            while let Ok(command) = inbox.try_recv() {
                self.obey(command);
            }
            let look_at = self.consider_failover();
            let wake_at = self.act().map(|at| at.into_iter().chain(look_at).min());
            if wake_at.is_some() && self.machine.is_at_rest() {
                self.tending = None;
                self.awaiting_rest
                    .drain(..)
                    .for_each(|at_rest| _ = at_rest.send(()));
                if self.is_stopping {
                    return self.store.save_progress(&self.releaser.progress.lock());
                }
            }
            tokio::select! {
                biased;
                command = inbox.recv(), if !self.is_stopping => self.obey(command.unwrap_or(Command::Stop)),
                Some(answer) = self.receipts.next() => self.take_answers(answer),
                Some(connected) = OptionFuture::from(self.connecting.as_mut()) => self.connected(connected),
                Some(turn) = OptionFuture::from(self.asking_turn.as_mut()) => {
                    (self.asking_turn, self.turn) = (None, turn);
                    self.machine.turn_given(host.now());
                }
                () = sealed.notified() => self.machine.more_is_sealed(host.now()),
                Some(()) = OptionFuture::from(self.tending.as_mut()) => self.tending = None,
                Some(()) = OptionFuture::from(self.retaining.as_mut()) => self.retaining = None,
                Some(()) = OptionFuture::from(self.failover.probing.as_mut()) => self.return_to_primary(),
                Some(()) = OptionFuture::from(self.schema_wait.asking.as_mut()) => self.schema_has_come(),
                () = ready(()), if wake_at.is_none() => {}
                () = timer.reach(wake_at.flatten()) => {}
            }
        }
    }

    /// Returns `None` if there is more to do at once, or else when there will be.
    fn act(&mut self) -> Option<Option<Instant>> {
        for _ in 0..ACTIONS_AT_ONCE {
            if let Some(connection) = &self.connection {
                self.machine.set_terms(terms_of(&**connection));
            }
            let now = self.store.host.now();
            match self.machine.poll(now) {
                Some(action) => self.perform(action, now),
                None => return Some(self.machine.wake_at(now)),
            }
        }
        None
    }

    fn perform_decided(&mut self) {
        while let Some(action) = self.machine.take_decided() {
            self.perform(action, self.store.host.now());
        }
    }

    fn connected(&mut self, connected: Result<Box<dyn Connection>, String>) {
        let now = self.store.host.now();
        self.connecting = None;
        match connected
            .and_then(|connection| self.skip_committed(&*connection, now).map(|()| connection))
        {
            Ok(mut connection) => {
                self.store.report.count_written(connection.take_written());
                self.machine.connected(terms_of(&*connection), now);
                self.connection = Some(connection);
                self.note_confirmation();
            }
            Err(cause) => self.machine.connection_failed(cause, now),
        }
        self.perform_decided();
    }

    fn skip_committed(&mut self, connection: &dyn Connection, now: Instant) -> Result<(), String> {
        let mark = connection
            .committed()
            .map(|mark| self.store.log.read_mark(&mark));
        if let Some(committed) = mark.transpose().map_err(|it| it.to_string())?.flatten() {
            self.machine.release(now);
            self.perform_decided();
            if !committed.is_within(&self.store.log.cursor()) {
                let acked = self
                    .releaser
                    .newly_covered(&committed)
                    .map_err(|it| it.to_string())?;
                self.machine.skip_committed(&committed, acked, now);
            }
        }
        Ok(())
    }

    /// Takes every answer that is in, so that no ack is lost with a connection that has failed.
    fn take_answers(&mut self, first: (u32, u64, Answers)) {
        let (mut next, mut any_failed, now) = (Some(first), false, self.store.host.now());
        while let Some((partition, flight, answers)) = next {
            any_failed |= answers
                .iter()
                .any(|it| matches!(it, Err(Refusal::TryAgain(_))));
            self.machine.answered(partition, (flight, answers), now);
            next = self.receipts.next().now_or_never().flatten();
        }
        if let Some(connection) = &mut self.connection {
            self.store.report.count_written(connection.take_written());
            if let Some(cause) = any_failed.then(|| connection.failure()).flatten() {
                self.machine.connection_failed(cause, now);
            }
        }
        self.note_confirmation();
        self.perform_decided();
    }

    fn note_confirmation(&self) {
        if let (Some(publisher), Some(connection)) = (&self.publisher, &self.connection) {
            unconfirmed::note_connection(&self.store, publisher, &**connection);
        }
    }
}

fn terms_of(connection: &dyn Connection) -> Terms {
    Terms {
        partitions: connection.partitions(),
        max_message_bytes: connection.max_message_bytes(),
        wants_slots: connection.wants_slots(),
        is_full: connection.is_full(),
    }
}
