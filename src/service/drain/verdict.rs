//! What a drain has not delivered, why, and what to do about it.

use std::sync::Arc;

use sdp_engine::{Engine, PublisherStatus, Queue};
use sdp_formats::advice;
use sdp_formats::text::{counted, is_or_are};

use super::waiting::hold_on;
use crate::config::Config;
use crate::logging::printable;

pub(super) struct Verdict<'a> {
    engine: &'a Engine,
    config: &'a Config,
    /// Each with its status at the end of the wait.
    queues: Vec<(Arc<Queue>, PublisherStatus)>,
}

impl<'a> Verdict<'a> {
    pub fn new(engine: &'a Engine, config: &'a Config) -> Self {
        let with_status = |queue: Arc<Queue>| (queue.clone(), queue.status(true));
        Self {
            engine,
            config,
            queues: engine.queues().into_iter().map(with_status).collect(),
        }
    }

    /// A sentence for each thing that stays behind or was lost. Call it once the engine has stopped.
    pub fn shortfalls(&self) -> Vec<String> {
        let mut found = self.engine.unopened();
        for (queue, before) in &self.queues {
            found.extend(self.backlog(queue, before));
            found.extend(self.dead_letters(queue));
            found.extend(self.losses(queue));
            found.extend(self.unfinished_replay(queue, before));
        }
        found.extend(self.engine.incompletely_replayed().iter().map(|name| {
            format!(
                "the replay of {} lacks points that were deleted, damaged or refused; see the log",
                printable(name)
            )
        }));
        found
    }

    fn backlog(&self, queue: &Queue, before: &PublisherStatus) -> Option<String> {
        if self.engine.is_drained(queue) {
            return None;
        }
        let name = queue.name();
        let failure = before.failing_for_ms.and(before.last_error.as_ref());
        let cause = if !queue.has_publisher() {
            format!(
                "it has no publisher; add one of that name to the configuration, or run {}",
                advice::admin("move", &[name, "TO"])
            )
        } else if queue.is_paused() {
            format!("it is paused; run {}", advice::admin("resume", &[name]))
        } else if let Some(fault) = hold_on(queue, self.config) {
            format!("an error in the configuration blocks its delivery: {fault}")
        } else if let Some(cause) = &before.awaiting_schema {
            format!("they wait for a schema: {cause}")
        } else if let Some(cause) = failure.or(before.bottleneck.as_ref()) {
            cause.clone()
        } else {
            "the destination has not acknowledged them yet".into()
        };
        let left = queue.queued_points();
        Some(format!(
            "{} of {} {} left: {cause}; then drain again",
            counted(left, "point"),
            printable(name),
            is_or_are(left)
        ))
    }

    fn dead_letters(&self, queue: &Queue) -> Option<String> {
        let letters = queue.contents().dead_points;
        (letters > 0).then(|| {
            format!(
                "{} of {} could not be delivered, and {} among its dead letters; see {}, then \
                 retry or purge them",
                counted(letters, "point"),
                printable(queue.name()),
                is_or_are(letters),
                advice::admin("dead list", &[queue.name()])
            )
        })
    }

    /// Damage need not tell how many points it took.
    fn losses(&self, queue: &Queue) -> Option<String> {
        let metrics = queue.metrics();
        let points = metrics.damaged_points.get() + metrics.dropped_points.get();
        let amount = match points {
            0 if metrics.damaged_blocks.get() == 0 => return None,
            0 => "an unknown number of".to_owned(),
            _ => points.to_string(),
        };
        Some(format!(
            "{amount} points of {} were damaged on the disk, or purged; see the log",
            printable(queue.name())
        ))
    }

    fn unfinished_replay(&self, queue: &Queue, before: &PublisherStatus) -> Option<String> {
        let replay = queue.status(true).replay?;
        let error = before.replay.as_ref().and_then(|it| it.error.as_ref());
        Some(format!(
            "a replay of {} to {} has {} points to go{}; drain again, or run {}",
            printable(queue.name()),
            printable(&replay.to),
            (replay.points).saturating_sub(replay.sent_points + replay.refused_points),
            error.map_or(String::new(), |it| format!(": {it}")),
            advice::admin_with("replay", &[queue.name()], &["--cancel"])
        ))
    }
}
