//! The order of a stop.
//!
//! The listeners close as late as they can, because SDP keeps nothing that we do not take. Every
//! send gets time to be acked, because the next start would send it again.
//!
//! 1. Sources and replays end, and each queue delivers what it held when the stop began. One whose
//!    acks would no longer come in time stops sending early. A source that commits what is
//!    delivered reads no more, but stays in its group through step 2.
//! 2. A queue whose destination is slow or failing stops sending, and waits for its answers.
//! 3. The listeners close. The other queues go on delivering, so that the last senders which wait
//!    for the broker's ack get it.
//! 4. Those queues deliver the last points, stop sending and wait for their answers.
//! 5. The cursors are saved.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::{join, join_all};

use super::Engine;
use crate::admission::Refused;
use crate::append::Job;
use crate::delivery::{Command, Hold};
use crate::queue::Queue;
use crate::replay_state::ReplayEnd;
use crate::waiters::NoAck;

/// A destination that acks within this time is still sent to while the listeners close.
const PROMPT_ANSWER: Duration = Duration::from_millis(400);
/// How long step 4 goes on sending. Senders are refused meanwhile, so it is short.
const LAST_SENDS: Duration = Duration::from_millis(300);
/// The part of a stop that is kept for steps 3 to 5.
const CLOSING_TIME: Duration = Duration::from_millis(1500);
/// How often a wait for delivery looks whether the destination has failed or slowed down.
const OUTLOOK_POLL: Duration = Duration::from_millis(100);

/// What a stop needs from those who submit points.
pub struct Inputs<WindDown, Close> {
    /// A future for whatever must happen while the listeners are open, such as ending the sources.
    /// It runs from the start of the stop, and is dropped if it takes too long.
    pub wind_down: WindDown,
    /// Closes the listeners. Its future ends once the requests under way are answered, and is
    /// dropped at the time that it is given.
    pub close: Close,
}

/// The latest time for each step. One that is done sooner does not wait for it.
struct Schedule {
    sending_ends_at: Instant,
    closing_begins_at: Instant,
    closing_ends_at: Instant,
    answers_end_at: Instant,
}

impl Schedule {
    fn new(now: Instant, deadline: Instant) -> Self {
        let closing_time = CLOSING_TIME.min((deadline - now) / 3);
        let closing_begins_at = deadline - closing_time;
        Self {
            sending_ends_at: now + (closing_begins_at - now) * 2 / 3,
            closing_begins_at,
            closing_ends_at: deadline - closing_time / 2,
            answers_end_at: deadline - closing_time / 6,
        }
    }

    /// Whether what `queue` sends now would be acked in time, even if that took half again as long.
    fn has_time_for(&self, queue: &Queue, now: Instant) -> bool {
        let answer_time = queue.delivery.outlook().answer_time;
        now + answer_time.unwrap_or_default() * 3 / 2 < self.answers_end_at
    }
}

impl Engine {
    /// Delivers what it can, closes the inputs, and returns by `deadline`. The rest stays on disk.
    /// It blocks while the cursors are saved.
    pub async fn stop<Closed: Future<Output = ()>>(
        &self,
        deadline: Instant,
        inputs: Inputs<impl Future<Output = ()>, impl FnOnce(Instant) -> Closed>,
    ) {
        let schedule = Schedule::new(self.host.now(), deadline);
        self.end_replays();
        let delivering = async {
            let prompt = tokio::select! {
                biased;
                never = self.hold_late_queues(&schedule) => match never {},
                prompt = self.deliver_backlogs(&schedule) => prompt,
            };
            self.hold_slow_queues(&prompt, schedule.closing_begins_at)
                .await;
            self.backlogs_ended.cancel();
            prompt
        };
        let winding_down = self.run_until(schedule.closing_begins_at, inputs.wind_down);
        let (prompt, _) = join(delivering, winding_down).await;

        let closing = (inputs.close)(schedule.closing_ends_at);
        self.run_until(schedule.closing_ends_at, closing).await;
        self.admission.close();

        let last_sends_end_at = schedule.closing_ends_at.min(self.host.now() + LAST_SENDS);
        self.deliver_last_points(&prompt, last_sends_end_at).await;
        self.end_tasks(schedule.answers_end_at).await;
        self.host.cursors().flush(deadline - self.host.now());
    }

    /// Whether a stop has come past step 2, after which only its last points are delivered.
    pub fn has_ended_backlogs(&self) -> bool {
        self.backlogs_ended.is_cancelled()
    }

    /// A stop for a caller that has no inputs, or has closed them.
    pub async fn shutdown(&self, deadline: Instant) {
        self.admission.close();
        let inputs = Inputs {
            wind_down: async {},
            close: |_| async {},
        };
        self.stop(deadline, inputs).await;
    }

    /// Step 1. Returns the queues whose destinations ack promptly.
    async fn deliver_backlogs(&self, schedule: &Schedule) -> Vec<Arc<Queue>> {
        let publishers = self.publishers().into_iter().filter(|_| self.delivers());
        let deliveries = publishers.map(|(queue, _)| async move {
            let end = queue.hurry();
            let is_over =
                || queue.has_released(end) || !schedule.has_time_for(&queue, self.host.now());
            let delivering = self.deliver_until(&queue, is_over);
            self.run_until(schedule.sending_ends_at, delivering).await;
            let outlook = queue.delivery.outlook();
            let is_prompt = queue.has_released(end)
                && outlook.failed_at.is_none()
                && outlook.answer_time.is_some_and(|it| it < PROMPT_ANSWER);
            is_prompt.then_some(queue)
        });
        join_all(deliveries).await.into_iter().flatten().collect()
    }

    /// Runs beside step 1, which lasts as long as the longest backlog takes.
    async fn hold_late_queues(&self, schedule: &Schedule) -> Infallible {
        loop {
            for (queue, _) in self.publishers() {
                if !schedule.has_time_for(&queue, self.host.now()) {
                    queue.delivery.tell(Command::Hold(Hold::Stopped, true));
                }
            }
            self.host.sleep(OUTLOOK_POLL).await;
        }
    }

    /// Step 2.
    async fn hold_slow_queues(&self, prompt: &[Arc<Queue>], until: Instant) {
        let mut slow = self.queues.read().clone();
        slow.retain(|queue| !prompt.iter().any(|it| Arc::ptr_eq(it, queue)));
        let resting = slow.iter().map(|queue| {
            queue.delivery.tell(Command::Hold(Hold::Stopped, true));
            queue.delivery.ask(Command::AwaitRest)
        });
        self.run_until(until, join_all(resting)).await;
    }

    /// The sends of step 4.
    async fn deliver_last_points(&self, prompt: &[Arc<Queue>], until: Instant) {
        self.seal();
        let deliveries = prompt
            .iter()
            .map(|queue| self.deliver_until(queue, || queue.store.room.is_drained()));
        self.run_until(until, join_all(deliveries)).await;
    }

    /// It waits no further once delivery is paused, waits for a schema, or fails a try.
    async fn deliver_until(&self, queue: &Queue, is_done: impl Fn() -> bool) {
        let began = self.host.now();
        loop {
            let released = queue.store.room.freed.notified();
            let outlook = queue.delivery.outlook();
            let has_failed = outlook.failed_at.is_some_and(|at| at >= began);
            if is_done() || has_failed || outlook.awaits_schema || queue.is_paused() {
                return;
            }
            self.host.timeout(OUTLOOK_POLL, released).await;
        }
    }

    async fn end_tasks(&self, until: Instant) {
        self.tell_tasks_to_end();
        self.tasks.close();
        self.run_until(until, self.tasks.wait()).await;
        for queue in self.queues.read().iter() {
            let cause = NoAck::Kept(Refused::Stopping.to_string());
            queue.store.waiters.fail_all(&cause);
            if self.delivers() {
                queue.store.saved.put_totals();
            }
        }
    }

    fn end_replays(&self) {
        for queue in self.queues.read().iter() {
            if let Some(replay) = &*queue.replay.lock() {
                replay.set_end(ReplayEnd::Stopped);
            }
        }
    }

    fn tell_tasks_to_end(&self) {
        self.end_replays();
        for queue in self.queues.read().iter() {
            queue.delivery.tell(Command::Stop);
            queue.appending.give(Job::Close);
        }
    }

    /// `None` if the time comes first.
    async fn run_until<T>(&self, at: Instant, work: impl Future<Output = T>) -> Option<T> {
        self.host.timeout(at - self.host.now(), work).await
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.tell_tasks_to_end();
    }
}
