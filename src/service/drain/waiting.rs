//! Waiting for as long as a drain can get further by itself.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use indicatif::{HumanCount, ProgressBar, ProgressFinish};
use sdp_engine::{Engine, Queue};
use tracing::warn;

use crate::config::Config;
use crate::logging::printable;

const POLL: Duration = Duration::from_millis(50);
/// Long enough for a registry to be asked again after a failure.
const SCHEMA_PATIENCE: Duration = Duration::from_secs(10);

pub(super) struct Waiting<'a> {
    engine: &'a Engine,
    config: &'a Config,
    /// For each queue that waits for a schema: how many points it had then, and since when.
    awaiting_schema: BTreeMap<String, (u64, Instant)>,
    /// The queues whose failure has been logged.
    reported: BTreeSet<String>,
}

/// The fault in the file for which the queue's publisher may not deliver.
pub(super) fn hold_on<'a>(queue: &Queue, config: &'a Config) -> Option<&'a str> {
    let mut publishers = config.publishers.iter();
    publishers
        .find(|it| it.name == queue.name())?
        .hold
        .as_deref()
}

impl<'a> Waiting<'a> {
    pub fn new(engine: &'a Engine, config: &'a Config) -> Self {
        Self {
            engine,
            config,
            awaiting_schema: BTreeMap::new(),
            reported: BTreeSet::new(),
        }
    }

    /// Returns false if the time ran out. A destination that fails is waited for, as by `admin drain`.
    pub async fn finish(mut self, timeout: Option<Duration>) -> bool {
        let began = Instant::now();
        let spinner = ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear);
        loop {
            let (queues, mut goes_on) = (self.engine.queues(), false);
            for queue in &queues {
                goes_on |= self.is_delivering(queue) || self.is_replaying(queue);
            }
            if !goes_on || timeout.is_some_and(|it| began.elapsed() >= it) {
                return !goes_on;
            }
            let left = queues.iter().map(|it| it.queued_points()).sum();
            spinner.set_message(format!("{} points are left", HumanCount(left)));
            spinner.tick();
            tokio::time::sleep(POLL).await;
        }
    }

    fn may_send(&self, queue: &Queue) -> bool {
        queue.has_publisher() && !queue.is_paused() && hold_on(queue, self.config).is_none()
    }

    fn is_replaying(&self, queue: &Queue) -> bool {
        (self.engine.receiver_of_replay(queue)).is_some_and(|to| self.may_send(&to))
    }

    fn is_delivering(&mut self, queue: &Queue) -> bool {
        if self.engine.is_drained(queue) || !self.may_send(queue) {
            return false;
        }
        let status = queue.status(true);
        if status.failing_for_ms.is_some() && self.reported.insert(status.name.clone()) {
            warn!(
                "waiting for {}, whose delivery is failing; if you stop the drain, its points stay \
                 on disk",
                printable(&status.name)
            );
        }
        if status.awaiting_schema.is_none() {
            self.awaiting_schema.remove(&status.name);
            return true;
        }
        let now = (status.queued_points, Instant::now());
        let wait = self.awaiting_schema.entry(status.name).or_insert(now);
        if wait.0 != now.0 {
            *wait = now;
        }
        wait.1.elapsed() < SCHEMA_PATIENCE
    }
}
