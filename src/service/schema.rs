//! Keeping a registry's schema up to date.

use std::convert::Infallible;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::timeout;
use tracing::{info, warn};

use crate::logging::printable;
use sdp_engine::Engine;

const PERIOD: Duration = Duration::from_secs(60);
const PERIOD_WHILE_UNCHECKED: Duration = Duration::from_secs(5);

/// So that the first points are checked too, if the registry is up.
pub(super) async fn fetch_if_uncached(engine: &Engine) {
    if let Some(schema) = engine.schema().filter(|schema| schema.rules().is_none()) {
        // `follow` tries again at once, and reports.
        let _ = schema.refresh().await;
    }
}

pub(super) async fn follow(engine: &Engine, reloaded: &Notify) -> Infallible {
    let mut reported = None;
    loop {
        let mut period = PERIOD;
        if let Some(schema) = engine.schema().filter(|it| it.is_from_a_registry()) {
            let trouble = schema.refresh().await.err();
            let mut meanwhile = "the last schema stays in force";
            if schema.rules().is_none() {
                (period, meanwhile) = (PERIOD_WHILE_UNCHECKED, "points pass unchecked");
            }
            match &trouble {
                _ if trouble == reported => {}
                Some(cause) => warn!("{}; {meanwhile}", printable(cause)),
                None => info!("the schema registry answers again"),
            }
            reported = trouble;
        }
        let _ = timeout(period, reloaded.notified()).await;
    }
}
