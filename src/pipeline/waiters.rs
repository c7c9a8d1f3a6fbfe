//! Requests that wait for the broker's ack.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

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
    #[error("{0}; some of the points may be gone, so send them again")]
    Lost(String),
}

/// In the order of their points.
#[derive(Default)]
pub(crate) struct Waiters(Mutex<VecDeque<(RangeInclusive<Position>, Answer)>>);

impl Waiters {
    /// Must come before the commit that shows the points to delivery.
    pub fn add(&self, points: RangeInclusive<Position>, answer: Answer) {
        let mut waiters = self.0.lock();
        while waiters
            .pop_front_if(|(_, answer)| answer.is_closed())
            .is_some()
        {}
        waiters.push_back((points, answer));
    }

    pub fn ack_before(&self, floor: Position) {
        let mut waiters = self.0.lock();
        while let Some((_, answer)) = waiters.pop_front_if(|(points, _)| *points.end() < floor) {
            let _ = answer.send(Ok(()));
        }
    }

    /// Fails every request that has a point in `points`.
    pub fn fail(&self, points: RangeInclusive<Position>, cause: &NoAck) {
        let mut waiters = self.0.lock();
        let from = waiters.partition_point(|(own, _)| own.end() < points.start());
        let to = waiters.partition_point(|(own, _)| own.start() <= points.end());
        for (_, answer) in waiters.drain(from..to.max(from)) {
            let _ = answer.send(Err(cause.clone()));
        }
    }

    pub fn fail_all(&self, cause: &NoAck) {
        for (_, answer) in self.0.lock().drain(..) {
            let _ = answer.send(Err(cause.clone()));
        }
    }
}
