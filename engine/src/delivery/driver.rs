//! Running one machine: carrying out its actions, and reporting what comes of them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use futures::future::{BoxFuture, OptionFuture};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::sync::OwnedSemaphorePermit;
use tracing::warn;

use super::feed::Feed;
use super::machine::{Action, Machine, ScanId, SendId, Terms};
use crate::connection::{Answers, Connecting, Connection, Refusal, Route, Trouble};
use crate::host::{Host, Timer};
use crate::progress::Progress;
use crate::settings::Publisher;

/// After this many actions in a row, commands, answers and other drivers get their turn.
const ACTIONS_AT_ONCE: usize = 16;

/// Its owner calls [`Driver::act`] and [`Driver::wait`] in turn, and may give the machine commands
/// between them.
pub(crate) struct Driver<F: Feed> {
    pub machine: Machine,
    pub feed: F,
    host: Arc<dyn Host>,
    timer: Timer,
    /// When the machine will have more to do without an event.
    wake: Wake,
    connecting: Option<Connecting>,
    connection: Option<Connection>,
    /// That of `connection`.
    route: Route,
    successor: Option<(Connection, Route)>,
    receipts: FuturesUnordered<BoxFuture<'static, (SendId, Answers)>>,
    handovers: FuturesUnordered<BoxFuture<'static, Option<SendId>>>,
    readers: BTreeMap<ScanId, F::Reader>,
    awaited_turn: Option<BoxFuture<'static, Option<OwnedSemaphorePermit>>>,
    /// A turn, or the parking that it was traded for.
    memory: Option<OwnedSemaphorePermit>,
}

#[derive(Clone, Copy)]
enum Wake {
    Now,
    At(Option<Instant>),
}

impl<F: Feed> Driver<F> {
    pub fn new(feed: F, progress: Progress, host: &Arc<dyn Host>) -> Self {
        Self {
            machine: Machine::new(progress, host.now()),
            feed,
            host: host.clone(),
            timer: Timer::new(host.clone()),
            wake: Wake::Now,
            connecting: None,
            connection: None,
            route: Route::default(),
            successor: None,
            receipts: FuturesUnordered::new(),
            handovers: FuturesUnordered::new(),
            readers: BTreeMap::new(),
            awaited_turn: None,
            memory: None,
        }
    }

    /// Carries out some of what the machine has to do.
    pub fn act(&mut self) {
        self.wake = Wake::Now;
        for _ in 0..ACTIONS_AT_ONCE {
            if let Some(connection) = &self.connection {
                self.machine.set_terms(terms_of(connection));
            }
            let now = self.host.now();
            match self.machine.poll(now) {
                Some(action) => self.perform(action, now),
                None => return self.wake = Wake::At(self.machine.wake_at(now)),
            }
        }
    }

    /// Makes the next [`Self::wait`] return at once, after a command that came too late for `act`.
    pub fn wake(&mut self) {
        self.wake = Wake::Now;
    }

    /// Carries out what the machine has decided already, and nothing new.
    pub fn act_on_decided(&mut self) {
        while let Some(action) = self.machine.poll_decided() {
            self.perform(action, self.host.now());
        }
    }

    /// Has the feed save all that is done with so far.
    pub fn release(&mut self) {
        self.act_on_decided();
        self.machine.release(self.host.now());
        self.act_on_decided();
    }

    /// Returns once there may be more to do. Nothing is lost if it is cancelled.
    pub async fn wait(&mut self) {
        let (is_busy, wake_at) = match self.wake {
            Wake::Now => (true, None),
            Wake::At(at) => (false, at),
        };
        let connecting = self.connecting.as_mut().map(|it| &mut it.outcome);
        tokio::select! {
            biased;
            Some(answered) = self.receipts.next() => self.take_answers(answered),
            Some(handed_over) = self.handovers.next() => {
                if let Some(send) = handed_over {
                    self.machine.handed_over(send, self.host.now());
                }
            }
            Some(connected) = OptionFuture::from(connecting) => self.connected(connected),
            Some(turn) = OptionFuture::from(self.awaited_turn.as_mut()) => {
                (self.awaited_turn, self.memory) = (None, turn);
                self.machine.turn_given(self.host.now());
            }
            () = self.feed.grown() => self.machine.more_is_sealed(self.host.now()),
            () = let_others_run(), if is_busy => {}
            () = self.timer.reach(wake_at) => {}
            () = &mut self.route.moved => {
                self.route.moved = Route::default().moved;
                self.machine.name_moved();
            }
        }
    }

    fn perform(&mut self, action: Action, now: Instant) {
        let publisher = self.machine.publisher().cloned();
        let turns = || publisher.as_ref()?.memory.turns.clone();
        match action {
            Action::Connect(publisher) => self.connecting = Some(self.feed.connect(&publisher)),
            Action::WatchConnecting => {
                if let Some(cause) =
                    (self.connecting.as_ref()).and_then(|it| (it.route.slow_step)())
                {
                    self.machine.connecting_is_slow(cause, now);
                }
            }
            Action::Disconnect => {
                (self.connecting, self.connection, self.successor) = (None, None, None);
                self.route = Route::default();
                self.receipts.clear();
                self.handovers.clear();
            }
            Action::UseSuccessor => {
                if let Some((connection, route)) = self.successor.take() {
                    self.take_into_use(connection, route);
                }
            }
            Action::DropSuccessor => (self.connecting, self.successor) = (None, None),
            Action::OpenScan { scan, from, end } => {
                let reader = publisher.map(|it| self.feed.open(from, end, &it));
                self.readers.extend(reader.map(|reader| (scan, reader)));
            }
            Action::Read(scan) => self.read(scan, publisher.as_deref(), now),
            Action::CloseScan(scan) => _ = self.readers.remove(&scan),
            Action::Send(send, messages) => {
                if let Some(connection) = &mut self.connection {
                    let receipt = connection.send(send.partition, messages);
                    (self.receipts).push(receipt.map(move |answers| (send, answers)).boxed());
                    if let Some(handover) = connection.take_handover() {
                        (self.handovers).push(handover.map(move |it| it.then_some(send)).boxed());
                    }
                }
            }
            Action::Watch(silent) => {
                if let Some(connection) = &mut self.connection {
                    let bottleneck = connection.bottleneck();
                    let slow_step = (self.route.slow_step)().map(|cause| Trouble {
                        cause,
                        is_broker_answering: false,
                    });
                    let trouble = |at| (at, connection.trouble(at).or_else(|| slow_step.clone()));
                    let troubles = silent.into_iter().map(trouble);
                    self.machine.watched(troubles.collect(), bottleneck, now);
                }
            }
            Action::GiveUp(partition) => self.on_connection(|it| it.give_up(partition)),
            Action::Resume(partition) => self.on_connection(|it| it.resume(partition)),
            Action::Flush => self.on_connection(|it| it.flush()),
            Action::Commit(sent) => match self.feed.make_mark(&sent) {
                Ok(mark) => self.on_connection(|it| it.commit(mark)),
                Err(cause) => self.machine.connection_failed(cause, now),
            },
            Action::Dispose(refused) => {
                if let Some(publisher) = publisher {
                    let disposal = self.feed.dispose(&refused, &publisher);
                    self.machine.disposed(refused.partition, disposal);
                }
            }
            Action::Release(progress, count) => self.feed.release(progress, count),
            Action::AskForSplit => {
                if let Some(position) = publisher.and_then(|it| self.feed.split_position(&it)) {
                    self.machine.split_at(position);
                }
            }
            Action::AskForTurn => self.awaited_turn = turns().map(|it| it.take().boxed()),
            Action::Park { held_bytes } => {
                let parking = turns().and_then(|it| it.park(held_bytes));
                self.machine.parked(parking.is_some(), now);
                self.memory = parking.or(self.memory.take());
            }
            Action::Unpark => self.memory = None,
            Action::EndTurn => (self.awaited_turn, self.memory) = (None, None),
            Action::Notify(notice) => self.feed.notify(notice, publisher.as_deref()),
        }
    }

    fn on_connection(&mut self, action: impl FnOnce(&mut Connection)) {
        if let Some(connection) = &mut self.connection {
            action(connection);
        }
    }

    fn read(&mut self, scan: ScanId, publisher: Option<&Publisher>, now: Instant) {
        let step = match (self.readers.get_mut(&scan), publisher) {
            (Some(reader), Some(publisher)) => self.feed.read(reader, publisher),
            _ => Err("the reader of its points is gone".into()),
        };
        match step {
            Ok(step) => self.machine.read(scan, step, now),
            Err(cause) => self.machine.read_failed(scan, cause, now),
        }
    }

    fn connected(&mut self, connected: Result<Connection, String>) {
        let route = self
            .connecting
            .take()
            .map(|it| it.route)
            .unwrap_or_default();
        if self.connection.is_some() {
            return self.successor_connected(connected, route);
        }
        match connected.and_then(|it| self.skip_committed(it.committed()).map(|()| it)) {
            Ok(connection) => {
                (self.machine).connected(terms_of(&connection), self.host.now());
                self.take_into_use(connection, route);
            }
            Err(cause) => self.machine.connection_failed(cause, self.host.now()),
        }
        self.act_on_decided();
    }

    fn successor_connected(&mut self, connected: Result<Connection, String>, route: Route) {
        match connected {
            Ok(connection) => {
                self.successor = Some((connection, route));
                self.machine.successor_connected();
            }
            Err(cause) => {
                let publisher = self.machine.publisher().map(|it| &it.settings.name);
                warn!(
                    publisher,
                    "the old connection is kept, as a new one failed: {cause}"
                );
                self.machine.successor_failed(self.host.now());
            }
        }
        self.act_on_decided();
    }

    fn take_into_use(&mut self, connection: Connection, route: Route) {
        (self.connection, self.route) = (Some(connection), route);
        self.receipts.clear();
        self.handovers.clear();
        self.show_connection_to_feed();
    }

    /// `mark` is that of the last transaction, whose outcome an earlier connection may have missed.
    fn skip_committed(&mut self, mark: Option<Vec<u8>>) -> Result<(), String> {
        if let Some(mark) = mark {
            self.release();
            if let Some((committed, acked)) = self.feed.newly_committed(&mark)? {
                (self.machine).skip_committed(&committed, acked, self.host.now());
            }
        }
        Ok(())
    }

    /// Takes every answer that is in, so that no ack is lost with a connection that has failed.
    fn take_answers(&mut self, first: (SendId, Answers)) {
        let (mut next, mut any_failed, now) = (Some(first), false, self.host.now());
        while let Some((send, answers)) = next {
            any_failed |= (answers.iter())
                .any(|it| matches!(it, Err(Refusal::TryAgain(_) | Refusal::Busy { .. })));
            self.machine.answered(send, answers, now);
            next = self.receipts.next().now_or_never().flatten();
        }
        self.show_connection_to_feed();
        let connection = self.connection.as_mut().filter(|_| any_failed);
        if let Some(cause) = connection.and_then(|it| it.failure()) {
            self.machine.connection_failed(cause, now);
        }
        self.act_on_decided();
    }

    fn show_connection_to_feed(&mut self) {
        if let (Some(connection), Some(publisher)) =
            (&mut self.connection, self.machine.publisher())
        {
            self.feed.inspect(connection, publisher);
        }
    }
}

/// Is pending once, so that whatever else the task waits for is polled too.
async fn let_others_run() {
    let mut has_yielded = false;
    std::future::poll_fn(|context| match std::mem::replace(&mut has_yielded, true) {
        true => std::task::Poll::Ready(()),
        false => {
            context.waker().wake_by_ref();
            std::task::Poll::Pending
        }
    })
    .await;
}

fn terms_of(connection: &Connection) -> Terms {
    Terms {
        partitions: connection.partitions(),
        max_message_bytes: connection.max_message_bytes(),
        wants_slots: connection.wants_slots(),
        is_full: connection.is_full(),
        may_be_compacted: connection.may_be_compacted(),
        is_renewable: connection.is_renewable(),
    }
}
