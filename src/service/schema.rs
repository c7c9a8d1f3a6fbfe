//! Keeping the registries' schemas up to date.

use std::convert::Infallible;
use std::time::Duration;

use futures::future::join_all;
use tokio::sync::Notify;
use tokio::time::timeout;
use tracing::{info, warn};

use crate::logging::printable;
use sdp_engine::Engine;

const PERIOD: Duration = Duration::from_secs(60);
const PERIOD_WHILE_POINTS_WAIT: Duration = Duration::from_secs(5);
/// No sender is served meanwhile.
const LONGEST_WAIT_AT_START: Duration = Duration::from_secs(1);

/// So that the first points need not wait, if the registry is up.
pub(super) async fn fetch_if_uncached(engine: &Engine) {
    let schemas = engine.schemas();
    let uncached = schemas.iter().filter(|schema| schema.rules().is_none());
    let fetching = join_all(uncached.map(|schema| schema.refresh()));
    // `follow` tries again at once, and reports.
    let _ = timeout(LONGEST_WAIT_AT_START, fetching).await;
}

pub(super) async fn follow(engine: &Engine, reloaded: &Notify) -> Infallible {
    let mut reported = Vec::new();
    loop {
        let (mut schemas, mut period) = (engine.schemas(), PERIOD);
        schemas.retain(|schema| schema.is_from_a_registry() || schema.rules().is_none());
        let outcomes = join_all(schemas.iter().map(|schema| schema.refresh())).await;
        for (schema, outcome) in schemas.iter().zip(&outcomes) {
            let mut meanwhile = "the last schema stays in force";
            if schema.rules().is_none() {
                (period, meanwhile) = (PERIOD_WHILE_POINTS_WAIT, "points wait until it can be had");
            }
            if let Some(cause) = outcome.as_ref().err().filter(|it| !reported.contains(*it)) {
                warn!("{}; {meanwhile}", printable(cause));
            }
        }
        let troubles: Vec<String> = outcomes.into_iter().filter_map(Result::err).collect();
        if troubles.is_empty() && !reported.is_empty() && !schemas.is_empty() {
            info!("the schema registry answers again");
        }
        reported = troubles;
        let _ = timeout(period, reloaded.notified()).await;
    }
}
