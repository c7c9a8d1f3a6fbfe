//! Requests that wait for the broker's ack.

use std::collections::VecDeque;
use std::ops::Range;

use parking_lot::Mutex;
use sdp_storage::Position;
use tokio::sync::oneshot;

pub(crate) type Answer = oneshot::Sender<Result<(), NoAck>>;

/// Why the broker has not acked all of a request's points.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NoAck {
    #[error(
        "{0}; the points are stored, and will be retried or kept as dead letters; do not send them again"
    )]
    Kept(String),
    #[error("{0}; some of the points may be lost, so send them again")]
    Lost(String),
}

/// Points that follow each other in one log file.
#[derive(Clone, Debug)]
pub(crate) struct Run {
    pub file: u64,
    pub indices: Range<u64>,
}

impl Run {
    pub fn new(first: Position, points: u64) -> Self {
        Self {
            file: first.file,
            indices: first.index..first.index + points,
        }
    }

    pub fn extend(runs: &mut Vec<Self>, first: Position, points: u64) {
        match runs.last_mut() {
            Some(last) if last.end() == (first.file, first.index) => last.indices.end += points,
            _ => runs.push(Self::new(first, points)),
        }
    }

    fn start(&self) -> (u64, u64) {
        (self.file, self.indices.start)
    }

    fn end(&self) -> (u64, u64) {
        (self.file, self.indices.end)
    }
}

struct Waiter {
    points: Run,
    unacked: u64,
    answer: Answer,
}

/// In the order of their points. Only acks count, so however else points leave, none passes for one.
#[derive(Default)]
pub(crate) struct Waiters(Mutex<VecDeque<Waiter>>);

impl Waiters {
    /// Must come before the commit that shows the points to delivery.
    pub fn add(&self, points: Run, answer: Answer) {
        let mut waiters = self.0.lock();
        waiters.retain(|waiter| !waiter.answer.is_closed());
        waiters.push_back(Waiter {
            unacked: points.indices.end - points.indices.start,
            points,
            answer,
        });
    }

    /// Each point is acked once at most.
    pub fn ack(&self, runs: &[Run]) {
        let mut waiters = self.0.lock();
        for run in runs {
            for at in touching(&waiters, run).rev() {
                let (own, acked) = (&waiters[at].points.indices, &run.indices);
                let shared = own.end.min(acked.end) - own.start.max(acked.start);
                waiters[at].unacked = waiters[at].unacked.saturating_sub(shared);
                if waiters[at].unacked == 0
                    && let Some(waiter) = waiters.remove(at)
                {
                    let _ = waiter.answer.send(Ok(()));
                }
            }
        }
    }

    /// Fails every request that has a point in `runs`.
    pub fn fail(&self, runs: &[Run], cause: &NoAck) {
        let mut waiters = self.0.lock();
        for run in runs {
            let touched = touching(&waiters, run);
            fail(waiters.drain(touched), cause);
        }
    }

    pub fn fail_before(&self, end: Position, cause: &NoAck) {
        let mut waiters = self.0.lock();
        let before = waiters.partition_point(|it| it.points.start() < (end.file, end.index));
        fail(waiters.drain(..before), cause);
    }

    pub fn fail_all(&self, cause: &NoAck) {
        fail(self.0.lock().drain(..), cause);
    }
}

fn touching(waiters: &VecDeque<Waiter>, run: &Run) -> Range<usize> {
    let from = waiters.partition_point(|waiter| waiter.points.end() <= run.start());
    from..waiters
        .partition_point(|waiter| waiter.points.start() < run.end())
        .max(from)
}

fn fail(waiters: impl Iterator<Item = Waiter>, cause: &NoAck) {
    for waiter in waiters {
        let _ = waiter.answer.send(Err(cause.clone()));
    }
}
