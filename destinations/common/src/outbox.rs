//! A partition's messages, on their way from delivery to the task that sends them.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sdp_engine::connection::{Answers, Receipt, Refusal};
use sdp_formats::message::Message;
use tokio::sync::{Notify, oneshot};
use tokio_util::sync::CancellationToken;

const CLOSED: &str = "the connection was closed";

/// Delivery's side: an outbox for each partition in use. Dropping it ends them all.
#[derive(Default)]
pub struct Outboxes(HashMap<u32, Arc<Outbox>>);

impl Outboxes {
    /// `start` is given the partition's outbox if that is new, and must see that it is served.
    pub fn send(
        &mut self,
        partition: u32,
        mut messages: Vec<Message>,
        mut start: impl FnMut(Arc<Outbox>),
    ) -> Receipt {
        if let Some(outbox) = self.0.get(&partition)
            && let Some(receipt) = outbox.push_unless_retired(&mut messages)
        {
            return receipt;
        }
        let outbox = self.open(partition);
        let receipt = outbox.push(&mut outbox.state.lock(), messages);
        start(outbox);
        receipt
    }

    pub fn open(&mut self, partition: u32) -> Arc<Outbox> {
        let outbox = Arc::new(Outbox::default());
        self.0.insert(partition, outbox.clone());
        outbox
    }

    pub fn give_up(&self, partition: u32) {
        if let Some(outbox) = self.0.get(&partition) {
            let cause = outbox.state.lock().waiting_for.clone();
            outbox.fail(cause.unwrap_or_else(|| "no answer from the broker".into()));
        }
    }

    pub fn resume(&mut self, partition: u32) {
        if (self.0.get(&partition)).is_some_and(|outbox| outbox.ended.is_cancelled()) {
            self.0.remove(&partition);
        }
    }

    /// The cause of one that failed, if none is still served or was throttled.
    pub fn failure_of_all(&self) -> Option<String> {
        let mut found = None;
        for outbox in self.0.values() {
            match &outbox.state.lock().failure {
                Some(Refusal::TryAgain(cause)) => found = Some(cause.clone()),
                None if outbox.ended.is_cancelled() => {}
                _ => return None,
            }
        }
        found
    }
}

impl Drop for Outboxes {
    fn drop(&mut self) {
        for outbox in self.0.values() {
            outbox.fail(CLOSED.into());
        }
    }
}

/// It numbers its messages from 0, and ends only once: failed, or retired while empty. So a late
/// answer from a task that was given up cannot be taken for that of a resend.
#[derive(Default)]
pub struct Outbox {
    state: Mutex<State>,
    arrived: Notify,
    /// Cancelled only with `state` locked.
    ended: CancellationToken,
}

#[derive(Default)]
struct State {
    /// Delivery's window bounds them.
    untaken: VecDeque<Message>,
    taken: u64,
    sends: VecDeque<Unanswered>,
    failure: Option<Refusal>,
    waiting_for: Option<String>,
}

/// One call of `send`.
struct Unanswered {
    first: u64,
    answers: Vec<Option<Result<(), Refusal>>>,
    missing: usize,
    done: oneshot::Sender<Answers>,
}

impl Outbox {
    fn push_unless_retired(&self, messages: &mut Vec<Message>) -> Option<Receipt> {
        let mut state = self.state.lock();
        let is_retired = self.ended.is_cancelled() && state.failure.is_none();
        (!is_retired).then(|| self.push(&mut state, std::mem::take(messages)))
    }

    fn push(&self, state: &mut State, messages: Vec<Message>) -> Receipt {
        let count = messages.len();
        let (done, answered) = oneshot::channel();
        let send = Unanswered {
            first: state.taken + state.untaken.len() as u64,
            answers: vec![None; count],
            missing: count,
            done,
        };
        if state.failure.is_some() || count == 0 {
            send.finish(state.failure.as_ref());
        } else {
            state.sends.push_back(send);
            state.untaken.extend(messages);
            self.arrived.notify_one();
        }
        let lost = move |_| vec![Err(Refusal::TryAgain(CLOSED.into())); count];
        Box::pin(async move { answered.await.unwrap_or_else(lost) })
    }

    /// The next message, and its number.
    pub fn take(&self) -> Option<(u64, Message)> {
        let mut state = self.state.lock();
        let message = state.untaken.pop_front()?;
        state.taken += 1;
        Some((state.taken - 1, message))
    }

    /// Returns once there is something to take.
    pub async fn filled(&self) {
        while self.state.lock().untaken.is_empty() {
            self.arrived.notified().await;
        }
    }

    /// In any order. Only the first answer for a message that was taken counts.
    pub fn answer(&self, number: u64, answer: Result<(), Refusal>) {
        let mut state = self.state.lock();
        if number < state.taken {
            state.answer(number, answer);
        }
    }

    /// The cause, should delivery give up waiting.
    pub fn set_waiting_for(&self, cause: String) {
        self.state.lock().waiting_for = Some(cause);
    }

    /// Answers "try again" for all that has no answer, and for all that follows.
    pub fn fail(&self, cause: String) {
        self.end_with(Refusal::TryAgain(cause));
    }

    /// As [`Self::fail`], for a broker that pushes back. The connection is then kept.
    pub fn throttle(&self, cause: String, wait: Option<Duration>) {
        self.end_with(Refusal::Busy { cause, wait });
    }

    fn end_with(&self, refusal: Refusal) {
        let mut state = self.state.lock();
        if !self.ended.is_cancelled() {
            state.untaken.clear();
            (state.sends.drain(..)).for_each(|send| send.finish(Some(&refusal)));
            state.failure = Some(refusal);
            self.ended.cancel();
        }
    }

    /// Ends it, with no error, unless a message has no answer. The next send gets a new one.
    pub fn retire(&self) -> bool {
        let state = self.state.lock();
        if state.sends.is_empty() {
            self.ended.cancel();
        }
        state.sends.is_empty()
    }

    /// `None` if the outbox ends first.
    pub async fn while_open<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        self.ended.run_until_cancelled(work).await
    }
}

impl State {
    fn answer(&mut self, number: u64, answer: Result<(), Refusal>) -> Option<()> {
        let index = (self.sends.partition_point(|send| send.first <= number)).checked_sub(1)?;
        let send = self.sends.get_mut(index)?;
        let place = send.answers.get_mut((number - send.first) as usize)?;
        if place.is_none() {
            *place = Some(answer);
            send.missing -= 1;
        }
        if send.missing == 0 {
            self.sends.remove(index)?.finish(None);
        }
        Some(())
    }
}

impl Unanswered {
    fn finish(self, failure: Option<&Refusal>) {
        let closed = || Refusal::TryAgain(CLOSED.into());
        let try_again = || Err(failure.cloned().unwrap_or_else(closed));
        let answers = self.answers.into_iter();
        let answers = answers.map(|answer| answer.unwrap_or_else(try_again));
        // Nobody may be waiting for it any more.
        let _ = self.done.send(answers.collect());
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use sdp_formats::message::BatchId;

    use super::*;

    /// Sends to partition 0. Returns the outbox too, if it is new.
    fn send(outboxes: &mut Outboxes, count: usize) -> (Receipt, Option<Arc<Outbox>>) {
        let message = Message {
            id: BatchId {
                stream: sdp_storage::Stream { run: 1, lane: 0 },
                first: 0,
                count: 1,
            },
            key: None,
            body: None,
            headers: Vec::new(),
            timestamp_ms: None,
            slot: None,
            is_batch: false,
            arrived_ms: 0,
            details: None,
        };
        let mut new = None;
        let receipt = outboxes.send(0, vec![message; count], |outbox| new = Some(outbox));
        (receipt, new)
    }

    fn try_again(cause: &str) -> Result<(), Refusal> {
        Err(Refusal::TryAgain(cause.into()))
    }

    #[test]
    fn a_failure_keeps_the_acks_so_far_and_refuses_all_else_until_resumed() {
        let mut outboxes = Outboxes::default();
        let (first, outbox) = send(&mut outboxes, 3);
        let outbox = outbox.unwrap();
        outbox.take().unwrap();
        outbox.take().unwrap();
        outbox.answer(1, Ok(()));
        // It was never taken, so it cannot have been stored.
        outbox.answer(2, Ok(()));
        outbox.fail("sick".into());
        let expected = vec![try_again("sick"), Ok(()), try_again("sick")];
        assert_eq!(first.now_or_never(), Some(expected));

        let (later, new) = send(&mut outboxes, 1);
        assert!(new.is_none());
        assert_eq!(later.now_or_never(), Some(vec![try_again("sick")]));
        assert_eq!(outboxes.failure_of_all().as_deref(), Some("sick"));
        outboxes.resume(0);
        assert!(send(&mut outboxes, 1).1.is_some());
    }

    #[test]
    fn throttling_refuses_as_busy_and_is_no_failure_of_the_connection() {
        let mut outboxes = Outboxes::default();
        outboxes.open(1).fail("sick".into());
        let (first, outbox) = send(&mut outboxes, 1);
        outbox.unwrap().throttle("slow down".into(), None);
        let (cause, wait) = ("slow down".into(), None);
        let busy = Some(vec![Err(Refusal::Busy { cause, wait })]);
        assert_eq!(first.now_or_never(), busy);
        assert_eq!(send(&mut outboxes, 1).0.now_or_never(), busy);
        assert_eq!(outboxes.failure_of_all(), None);
    }

    #[test]
    fn a_late_ack_is_not_taken_for_that_of_the_resend() {
        let mut outboxes = Outboxes::default();
        let old = send(&mut outboxes, 1).1.unwrap();
        let (number, _) = old.take().unwrap();
        outboxes.give_up(0);
        outboxes.resume(0);
        let (resend, new) = send(&mut outboxes, 1);
        new.unwrap().take().unwrap();
        old.answer(number, Ok(()));
        assert_eq!(resend.now_or_never(), None);
    }

    #[test]
    fn only_an_empty_outbox_retires_and_the_next_send_gets_another() {
        let mut outboxes = Outboxes::default();
        let outbox = send(&mut outboxes, 1).1.unwrap();
        let (number, _) = outbox.take().unwrap();
        assert!(!outbox.retire());
        outbox.answer(number, Ok(()));
        assert!(outbox.retire());
        assert_eq!(outboxes.failure_of_all(), None);
        assert!(send(&mut outboxes, 1).1.is_some());
    }
}
