//! Reading existing Kafka topics, as a member of a consumer group.
//!
//! A *reading* is the group's pass through one partition, from one reset of its offset to the next.
//! Each commit names its reading, and so does each stored point. A queue takes a reading's point
//! only once, so whatever a crash or a rebalance has read again reaches no destination twice.
//!
//! Invariants:
//! - An offset is handed to the client to commit only once every point before it is synced in
//!   every queue that takes it, or is reported as lost. With `commit: delivered`, each of those
//!   points must have been delivered too.
//! - A point is stored only once its reading is committed, and its topic is known to have had the
//!   same id when it was fetched.
//! - A reading's points are stored in their order, from the group's offset on, with none left out.
//! - While a queue refuses points the source is paused, but keeps its place in the group.

mod assignment;
mod beginning;
mod catalog;
mod chunk;
mod committing;
mod connect;
mod contact;
mod ending;
mod first_start;
mod groups;
mod held_topics;
mod history;
mod note;
mod obstacles;
mod probe;
mod reader;
mod running;
mod shared;
mod subscription;
mod undelivered;

use std::path::Path;
use std::sync::Arc;

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

pub use self::catalog::readable_topics;
use self::groups::Groups;
use self::running::Running;
use self::shared::Shared;
use crate::config::SourceConfig;
use crate::input::memory::Budget;
use sdp_engine::Engine;

/// Runs the sources until `stop`. One whose settings change leaves its group and starts again. If a
/// source comes or goes they all do, since they share their memory.
pub async fn serve(
    mut sources: watch::Receiver<Vec<SourceConfig>>,
    engine: &Arc<Engine>,
    queue_dir: &Path,
    budget: &Arc<Budget>,
    stop: &CancellationToken,
) {
    while !stop.is_cancelled() {
        let configs = sources.borrow_and_update().clone();
        let memory = match configs.is_empty() {
            true => None,
            false => stop.run_until_cancelled(budget.for_sources()).await,
        };
        let shared = Shared {
            engine: engine.clone(),
            queue_dir: queue_dir.to_owned(),
            groups: Groups::default(),
            budget: budget.clone(),
            own_bytes: memory.as_ref().map_or(0, |it| it.bytes() / configs.len()),
            leave: stop.clone(),
            stop: stop.clone(),
        };
        let mut running = Running::start(configs, shared);
        while let Some(changed) = stop.run_until_cancelled(sources.changed()).await {
            if changed.is_err() {
                stop.cancelled().await;
                break;
            }
            let configs = sources.borrow_and_update().clone();
            if !running.has_the_names_of(&configs) {
                break;
            }
            running.restart_changed(configs).await;
        }
        running.end().await;
    }
}
