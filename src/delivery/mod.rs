//! From a queue to its publisher. Retries, splitting and dead letters are written here, once.
//!
//! Invariants:
//! - The cursor moves only over a contiguous run of points that are acked or are dead letters.
//! - A point becomes a dead letter only if it was refused while nothing else was in flight,
//!   because a broker can refuse several messages for the fault of one.
//! - Every other failure drops the connection, and is tried again for ever.

mod caution;
mod dead_topic;
#[cfg(feature = "parquet")]
mod lake;
mod link;
mod rate;
mod sender;
mod window;

use std::sync::Arc;

use self::link::Link;
use self::sender::Sender;
use crate::pipeline::Queue;

/// Delivers until the queue is told to stop. It reads the disk, so it needs a thread of its own.
pub(crate) async fn run(queue: &Queue) {
    let mut orders = queue.orders.subscribe();
    let mut kept_link: Option<Link> = None;
    loop {
        let now = orders.borrow_and_update().clone();
        if now.stopped {
            return;
        }
        let Some(settings) = now.settings.filter(|_| !now.paused) else {
            kept_link = None;
            let _ = orders.changed().await;
            continue;
        };
        let config = &settings.config;
        kept_link.take_if(|link| !Arc::ptr_eq(&link.config, config));
        let topic = config.topic.as_deref().unwrap_or_default();
        let link = kept_link.get_or_insert_with(|| Link::new(config.clone(), topic));

        #[cfg(feature = "parquet")]
        if let crate::config::Destination::Parquet(lake) = &config.destination {
            tokio::select! {
                biased;
                _ = orders.changed() => continue,
                never = lake::run(queue, &settings, lake, link) => match never {},
            }
        }
        let mut sender = Sender::new(queue, &settings, link);
        tokio::select! {
            biased;
            _ = orders.changed() => {}
            never = sender.run() => match never {},
            never = dead_topic::copy(queue, config) => match never {},
        }
        sender.settle().await;
    }
}
