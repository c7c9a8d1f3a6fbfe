//! Reading an existing Kafka topic, as a member of a consumer group.
//!
//! Invariants:
//! - An offset is handed to the client to commit only once every point up to it is synced in
//!   every queue that takes it, or is reported as lost.
//! - A point is stored only once its topic is known to have had the same id when it was fetched.
//! - While a queue refuses points the source is paused, but keeps its place in the group.

mod chunk;
mod connect;
mod first_start;
mod groups;
mod history;
mod identity;
mod obstacles;
mod probe;
mod reader;

use std::path::Path;
use std::sync::Arc;

use futures::future::join_all;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

pub use self::connect::connect;
use self::groups::Groups;
use self::reader::Shared;
use crate::config::SourceConfig;
use crate::input::memory::Budget;
use sdp_engine::Engine;

/// Runs the sources until `stop`. When they change, all leave their groups and start again.
pub async fn serve(
    mut sources: watch::Receiver<Vec<SourceConfig>>,
    engine: &Arc<Engine>,
    queue_dir: &Path,
    budget: &Arc<Budget>,
    stop: &CancellationToken,
) {
    while !stop.is_cancelled() {
        let leave = stop.child_token();
        let configs = sources.borrow_and_update().clone();
        let memory = match configs.is_empty() {
            true => None,
            false => stop.run_until_cancelled(budget.for_sources()).await,
        };
        let shared = Arc::new(Shared {
            engine: engine.clone(),
            queue_dir: queue_dir.to_owned(),
            groups: Groups::default(),
            budget: budget.clone(),
            own_bytes: memory.as_ref().map_or(0, |it| it.bytes() / configs.len()),
            leave: leave.clone(),
        });
        let readers = configs.into_iter().map(|config| {
            let shared = shared.clone();
            tokio::task::spawn_blocking(move || reader::run(&config, &shared))
        });
        let readers: Vec<_> = readers.collect();
        if let Some(Err(_)) = stop.run_until_cancelled(sources.changed()).await {
            stop.cancelled().await;
        }
        leave.cancel();
        join_all(readers).await;
    }
}
