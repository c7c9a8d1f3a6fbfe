//! `admin drain`: waiting until what is queued now has been delivered.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{bail, ensure};
use sdp_engine::{Engine, PublisherStatus, Queue, QueueState};
use sdp_formats::advice;
use sdp_formats::text::{counted, is_or_are};
use sdp_storage::Position;

use super::output::Output;
use crate::logging::printable;

const POLL: Duration = Duration::from_millis(50);

struct Backlog {
    queue: Arc<Queue>,
    end: Position,
    before: PublisherStatus,
    dead_letters_before: u64,
    has_warned: bool,
}

/// Returns the line that says what it did.
pub(super) fn drain(
    engine: &Engine,
    queues: Vec<Arc<Queue>>,
    timeout: Option<Duration>,
    out: &mut dyn Output,
) -> anyhow::Result<String> {
    let began = Instant::now();
    let mut backlogs: Vec<Backlog> = queues.into_iter().map(Backlog::hurry).collect();
    let points: u64 = backlogs.iter().map(|it| it.before.queued_points).sum();
    ensure!(
        engine.delivers() || points == 0,
        "the service is not running, and {} {} queued; {}",
        counted(points, "point"),
        is_or_are(points),
        crate::health::how_to_deliver()
    );
    while backlogs.iter().any(Backlog::may_yet_drain) {
        if timeout.is_some_and(|timeout| began.elapsed() >= timeout) {
            break;
        }
        for backlog in backlogs.iter_mut().filter(|it| !it.has_warned) {
            if let Some(obstacle) = backlog.obstacle().filter(|_| backlog.may_yet_drain()) {
                out.warning(&format!("waiting for {}: {obstacle}", backlog.name()))?;
                backlog.has_warned = true;
            }
        }
        let left: u64 = backlogs.iter().map(Backlog::left).sum();
        out.progress(points - left, points)?;
        thread::sleep(POLL);
    }
    let failures: Vec<String> = backlogs.iter().filter_map(Backlog::failure).collect();
    if !failures.is_empty() {
        bail!(failures.join("; "));
    }
    Ok(format!(
        "delivered the {} in the queue",
        counted(points, "point")
    ))
}

impl Backlog {
    fn hurry(queue: Arc<Queue>) -> Self {
        let (dead_letters_before, before) =
            (queue.metrics().dead_letters.get(), queue.status(true));
        Self {
            end: queue.hurry(),
            before,
            dead_letters_before,
            has_warned: false,
            queue,
        }
    }

    fn name(&self) -> String {
        printable(self.queue.name())
    }

    fn may_yet_drain(&self) -> bool {
        !self.queue.has_released(self.end) && self.queue.has_publisher()
    }

    fn left(&self) -> u64 {
        let at_most = self.queue.queued_points().min(self.before.queued_points);
        self.queue.points_before(self.end).min(at_most)
    }

    fn obstacle(&self) -> Option<String> {
        let (status, name) = (self.queue.status(true), self.queue.name());
        match status.state {
            QueueState::Orphaned => Some(format!(
                "its queue has no publisher; to give the points to another one, run {}",
                advice::admin("move", &[name, "TO"])
            )),
            _ if status.paused => Some(format!(
                "it is paused until you run {}",
                advice::admin("resume", &[name])
            )),
            _ if status.failing_for_ms.is_some() => status.last_error,
            _ => (status.awaiting_schema).map(|it| format!("its points wait for a schema: {it}")),
        }
    }

    /// A point also leaves the queue by being dropped or refused, which is no delivery. Dead
    /// letters from before count too, since an operator drains a host in order to retire it.
    fn failure(&self) -> Option<String> {
        let (name, now) = (self.name(), self.queue.status(true));
        if !self.queue.has_released(self.end) {
            let cause = self.obstacle().or(now.bottleneck);
            let cause = cause.unwrap_or("the destination has not acknowledged them yet".into());
            let left = self.left();
            return Some(format!(
                "{} of {name} {} left: {cause}",
                counted(left, "point"),
                is_or_are(left)
            ));
        }
        let dead = self.queue.metrics().dead_letters.get() - self.dead_letters_before;
        let lost = |it: &PublisherStatus| it.dropped_points + it.damaged_points;
        match (now.dead_points.max(dead), lost(&now) - lost(&self.before)) {
            (0, 0) => None,
            (dead, 0) => Some(format!(
                "{} of {name} could not be delivered, and {} among its dead letters; see {}, then \
                 retry or purge them",
                counted(dead, "point"),
                is_or_are(dead),
                advice::admin("dead list", &[self.queue.name()])
            )),
            (_, lost) => Some(format!(
                "{lost} points of {name} were dropped or damaged during the drain; see `admin \
                 status`"
            )),
        }
    }
}
