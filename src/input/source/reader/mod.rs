//! One source's thread. It joins the group, reads, and joins again whenever that ends.

mod member;
mod surveying;

use std::time::{Duration, Instant};

use tokio::runtime::Handle;
use tokio::time::timeout;

use self::member::{Lasting, POLL, Reader};
use super::chunk::Chunk;
use super::ending::End;
use super::first_start::FirstStart;
use super::history::History;
use super::obstacles::Obstacles;
use super::shared::Shared;
use crate::config::{Commit, SourceConfig};

const RETRY: Duration = Duration::from_secs(2);
/// Once a stop has delivered the backlogs, the last chunk and its letters get this long.
const LAST_ACKS: Duration = Duration::from_millis(300);
/// Or this long, if a rebalance has their partitions: the members hear of it within 3 s by default.
const LAST_REBALANCE: Duration = Duration::from_secs(4);
const STOP_POLL: Duration = Duration::from_millis(20);

pub(super) fn run(config: &SourceConfig, shared: &Shared) {
    let leave = &shared.leave;
    let health = shared.engine.sources().enter(&config.name, &config.topic);
    if let Some(cause) = &config.hold {
        health.report(cause);
        return Handle::current().block_on(leave.cancelled());
    }
    let mut lasting = Lasting {
        history: History::default(),
        first_start: FirstStart::new(config, &shared.queue_dir),
        obstacles: Obstacles::new(config, &health, leave),
    };
    while !leave.is_cancelled() {
        let read = Reader::join(config, shared, &health, &mut lasting).and_then(Reader::read);
        if let Err(End::Failed(cause)) = read {
            health.report(&cause);
            let _ = Handle::current().block_on(async { timeout(RETRY, leave.cancelled()).await });
        }
    }
}

impl Reader<'_, '_> {
    /// Ends without an error when it is to leave. Its client then commits what it was handed.
    fn read(mut self) -> Result<(), End> {
        let leave = &self.shared.leave;
        while !leave.is_cancelled() {
            self.show();
            let (mut chunk, mut wait) = (Chunk::new(!self.config.lakes.is_empty()), POLL);
            while chunk.bytes() < self.chunk_bytes && self.poll(Some(&mut chunk), wait)? {
                wait = Duration::ZERO;
            }
            if !chunk.topics.is_empty() {
                self.subscription.confirm(&chunk.topics)?;
                self.store(&chunk)?;
            }
            drop(chunk);
            // When it is to leave, the chunk may not have been stored, and nothing may be passed.
            if !leave.is_cancelled() {
                self.pass_losses()?;
                self.follow_delivery()?;
                self.begin()?;
                self.survey()?;
            }
        }
        if self.config.commit == Commit::Delivered && self.shared.stop.is_cancelled() {
            self.await_last_deliveries()?;
        }
        Ok(())
    }

    /// A stop flushes the lakes. The source stays in its group meanwhile, to commit what they take.
    /// Each member that is done sooner starts a rebalance by leaving.
    fn await_last_deliveries(&mut self) -> Result<(), End> {
        self.assignment.pause_all(&self.consumer)?;
        self.feeding.hurry();
        let mut backlogs_ended_at = None;
        loop {
            if self.assignment.has_interrupted_commits() && !self.assignment.waiting().is_empty() {
                self.begin()?;
                self.assignment.pause_all(&self.consumer)?;
            }
            if self.shared.engine.has_ended_backlogs() {
                backlogs_ended_at.get_or_insert_with(Instant::now);
                self.committing.hurry();
            }
            self.follow_delivery()?;
            let patience = match self.assignment.has_interrupted_commits() {
                true => LAST_REBALANCE,
                false if self.assignment.uncommitted_offsets() > 0 => LAST_ACKS,
                false => return Ok(()),
            };
            if backlogs_ended_at.is_some_and(|at| at.elapsed() >= patience) {
                return Ok(());
            }
            self.poll(None, STOP_POLL)?;
        }
    }
}
