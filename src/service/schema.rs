//! Keeping the registries' schemas up to date.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use futures::future::join_all;
use tokio::sync::Notify;
use tokio::time::timeout;
use tracing::{info, warn};

use crate::logging::printable;
use crate::schema::refresh_all;
use sdp_engine::Engine;

const PERIOD: Duration = Duration::from_secs(60);
const PERIOD_WHILE_POINTS_WAIT: Duration = Duration::from_secs(5);
/// No sender is served meanwhile.
const LONGEST_WAIT_AT_START: Duration = Duration::from_secs(1);

/// So that the first points need not wait, if the registry is up.
pub(super) async fn fetch_if_uncached(engine: &Engine) {
    let schemas = engine.schemas().named();
    let uncached = schemas.iter().filter(|schema| schema.rules().is_none());
    let fetching = join_all(uncached.map(|schema| schema.refresh()));
    // `follow` tries again at once, and reports.
    let _ = timeout(LONGEST_WAIT_AT_START, fetching).await;
}

pub(super) async fn follow(engine: &Engine, reloaded: &Notify) -> Infallible {
    let (mut reported, mut all_refreshed_at) = (Vec::new(), None::<Instant>);
    loop {
        let all = engine.schemas();
        let mut schemas = [all.named(), all.of_topics()].concat();
        schemas.retain(|schema| schema.is_from_a_registry() || schema.rules().is_none());
        let mut due = schemas.clone();
        match all_refreshed_at.is_none_or(|at| at.elapsed() >= PERIOD) {
            true => all_refreshed_at = Some(Instant::now()),
            false => due.retain(|schema| schema.rules().is_none()),
        }
        refresh_all(&due).await;
        let mut troubles = Vec::new();
        for schema in &schemas {
            let Some(cause) = schema.failure() else {
                continue;
            };
            let meanwhile = match schema.rules() {
                Some(_) => "the previous schema is still in use",
                None => "points wait on disk until the schema can be loaded",
            };
            if !reported.contains(&cause) {
                warn!("{}; {meanwhile}", printable(&cause));
            }
            troubles.push(cause);
        }
        if troubles.is_empty() && !reported.is_empty() && !schemas.is_empty() {
            info!("the schema registry answers again");
        }
        reported = troubles;
        // A topic's first record may come at any time, and find that its subject is missing.
        if (timeout(PERIOD_WHILE_POINTS_WAIT, reloaded.notified()).await).is_ok() {
            all_refreshed_at = None;
        }
    }
}
