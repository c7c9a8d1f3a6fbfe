//! Carrying out the state machine's actions.

use std::sync::Arc;
use std::time::Instant;

use futures::FutureExt;
use sdp_formats::point::is_unchecked;

use super::Driver;
use crate::connection::Connection;
use crate::dead::Letter;
use crate::delivery::action::{Action, News, Refused};
use crate::delivery::{dead_topic, unconfirmed};
use crate::report::Fault;
use crate::settings::Publisher;
use crate::waiters::{NoAck, Run};

impl Driver {
    pub(super) fn perform(&mut self, action: Action, now: Instant) {
        match action {
            Action::Connect(publisher) => self.connect(publisher),
            Action::Disconnect => {
                (self.connecting, self.connection) = (None, None);
                self.receipts.clear();
                self.store.report.set_failing_partitions(Vec::new());
            }
            Action::Read { scan, from } => {
                self.take_sample(now);
                self.read(scan, from, now);
            }
            Action::CloseScan(scan) => drop(self.readers.remove(&scan)),
            Action::Send {
                partition,
                flight,
                messages,
            } => {
                if let Some(connection) = &mut self.connection {
                    let receipt = connection.send(partition, messages);
                    (self.receipts).push(
                        receipt
                            .map(move |answers| (partition, flight, answers))
                            .boxed(),
                    );
                }
            }
            Action::Watch(silent) => {
                if let Some(connection) = &mut self.connection {
                    self.store.report.set_bottleneck(connection.bottleneck());
                    let troubles = silent.into_iter().map(|at| (at, connection.trouble(at)));
                    self.machine.watched(troubles.collect(), now);
                }
            }
            Action::GiveUp(partition) => self.on_connection(|it| it.give_up(partition)),
            Action::Resume(partition) => self.on_connection(|it| it.resume(partition)),
            Action::Flush => self.on_connection(|it| it.flush()),
            Action::Commit(sent) => match self.store.log.make_mark(&sent) {
                Ok(mark) => self.on_connection(|it| it.commit(mark)),
                Err(error) => self.machine.connection_failed(error.to_string(), now),
            },
            Action::WriteDeadLetter(refused) => {
                let written = self.write_dead_letter(&refused);
                self.machine.dead_letter_written(refused.partition, written);
            }
            Action::Release(progress, count) => self.releaser.release(progress, count),
            Action::AskTurn => {
                let turns = self
                    .publisher
                    .as_ref()
                    .and_then(|it| it.memory.turns.clone());
                self.asking_turn = Some(async { turns?.acquire_owned().await.ok() }.boxed());
            }
            Action::EndTurn => (self.asking_turn, self.turn) = (None, None),
            Action::Tell(news) => self.tell(news),
        }
    }

    fn on_connection(&mut self, action: impl FnOnce(&mut dyn Connection)) {
        if let Some(connection) = &mut self.connection {
            action(&mut **connection);
        }
    }

    fn connect(&mut self, publisher: Arc<Publisher>) {
        let memory_bytes = publisher.memory.gathering_bytes();
        unconfirmed::note_settings(&self.store, &publisher);
        let connector = unconfirmed::connector_of(&self.store, &publisher);
        // A client's thread may outlive the queue, and must not keep it open.
        let store = Arc::downgrade(&self.store);
        let has_points =
            Arc::new(move || (store.upgrade()).is_some_and(|it| it.log.usage().queued_points > 0));
        self.connecting = Some(connector.connect_live(memory_bytes, has_points));
        let is_new = !(self.publisher.as_ref()).is_some_and(|old| Arc::ptr_eq(old, &publisher));
        if is_new || self.tending.is_none() {
            let copying = dead_topic::copy(self.store.clone(), publisher.clone());
            let tending = self
                .store
                .clone()
                .tend_set_aside(publisher.settings.queue.clone());
            self.tending = Some(futures::future::join(copying, tending).map(drop).boxed());
        }
        self.publisher = Some(publisher);
    }

    fn write_dead_letter(&self, refused: &Refused) -> Result<(), String> {
        let (store, Refused { cause, origin, .. }) = (&self.store, refused);
        let (Some(record), Some(publisher)) = (refused.record.iter().next(), &self.publisher)
        else {
            return Err("the point is not at hand".into());
        };
        let cause = match is_unchecked(record) {
            true => (publisher.screen).cause_of_mark(record, publisher.settings.need()),
            false if publisher.is_fallback => {
                return Err("the fallback refuses a point, which only the first destination may make a dead letter of".into());
            }
            false => cause.clone(),
        };
        let letter = Letter {
            record,
            cause: cause.clone(),
            origin: origin.clone(),
            time_ms: store.host.unix_ms(),
        };
        store.add_refused(letter, refused.position, &publisher.settings.queue)?;
        store.leave_out(
            refused.position.file,
            refused.position.index..refused.position.index + 1,
        );
        let cause = NoAck::Kept(format!("a point became a dead letter: {cause}"));
        store.waiters.fail(&[Run::new(refused.position, 1)], &cause);
        Ok(())
    }

    fn tell(&mut self, news: News) {
        if matches!(news, News::Acked(_))
            && self.publisher.as_ref().is_some_and(|it| !it.is_fallback)
        {
            self.failover.acked();
        }
        let (report, waiters) = (&self.store.report, &self.store.waiters);
        match news {
            News::Acked(acked) => {
                let gathers =
                    (self.publisher.as_ref()).is_some_and(|it| it.settings.gathering.is_some());
                report.count_acked(&acked.messages, acked.arrived_ms, gathers);
                waiters.ack(&acked.points);
            }
            News::TryFailed { cause, points } => {
                report.metrics.retries.inc();
                match points {
                    Some(points) => waiters.fail(&points, &NoAck::Kept(cause)),
                    None => waiters.fail_all(&NoAck::Kept(cause)),
                }
            }
            News::Failing(cause, partitions) => {
                report.faults.report(Fault::Delivery, &cause);
                report.set_failing_partitions(partitions);
            }
            News::Recovered => {
                report.faults.clear(Fault::Delivery);
                report.set_failing_partitions(Vec::new());
            }
            News::Split(cause) => {
                report.metrics.splits.inc();
                if let Some(cause) = cause {
                    let advice = format!("splitting batches: {cause}; or lower batch-max-bytes");
                    report.faults.report(Fault::Split, &advice);
                }
            }
        }
    }
}
