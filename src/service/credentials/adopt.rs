//! Putting new credentials to use.

use sdp_engine::Engine;
use tracing::info;

use super::trial::Renewal;
use crate::config::{Config, Listener, PublisherConfig, SourceConfig};
use crate::logging::printable;
use crate::schema;

/// The publishers that it changes reconnect. The caller passes the rest on to the listeners and
/// the sources, as after a reload.
pub fn adopt(renewals: Vec<Renewal>, running: &mut Config, engine: &Engine) {
    for Renewal {
        only,
        config,
        files,
    } in renewals
    {
        for file in files {
            info!(
                "now using the new contents of {}",
                printable(&file.to_string_lossy())
            );
        }
        match only {
            Some(listener) => adopt_held_back(listener, config, running),
            None => adopt_all_else(config, running, engine),
        }
    }
}

fn adopt_held_back(listener: Listener, new: Config, running: &mut Config) {
    adopt_listener(listener, &new, running);
    if let Some(origin) = running.held_back.get_mut(&listener) {
        *origin = new.origin;
    }
}

fn adopt_all_else(new: Config, running: &mut Config, engine: &Engine) {
    for listener in [Listener::Http, Listener::Metrics, Listener::Kafka] {
        if !running.held_back.contains_key(&listener) {
            adopt_listener(listener, &new, running);
        }
    }
    for (old, new) in running.publishers.iter_mut().zip(&new.publishers) {
        if adopt_destinations(new, old)
            && let Some(queue) = engine.queue(&old.name)
        {
            queue.reconnect();
        }
    }
    for (old, new) in running.sources.iter_mut().zip(new.sources) {
        adopt_source(new, old);
    }
    schema::renew_login(&running.schema, &new.schema);
    running.origin = new.origin;
}

/// Only a restart opens a port, so a listener that is closed stays so.
fn adopt_listener(listener: Listener, new: &Config, running: &mut Config) {
    let (old, new) = match listener {
        Listener::Http => (&mut running.http, &new.http),
        Listener::Metrics => (&mut running.metrics, &new.metrics),
        Listener::Kafka => {
            if let Some((old, new)) = running.kafka.as_mut().zip(new.kafka.clone()) {
                (old.tls, old.sasl_plain) = (new.tls, new.sasl_plain);
            }
            return;
        }
    };
    if let Some((old, new)) = old.as_mut().zip(new.as_ref()) {
        old.clone_from(new);
    }
}

/// Returns whether the publisher's own has changed, or its fallback's.
fn adopt_destinations(new: &PublisherConfig, old: &mut PublisherConfig) -> bool {
    let is_changed = old.destination != new.destination;
    if is_changed {
        old.destination.renew(&new.destination);
    }
    let fallbacks = new.fallback.as_ref().zip(old.fallback.as_mut());
    fallbacks.is_some_and(|((_, new), (_, old))| adopt_destinations(new, old)) || is_changed
}

fn adopt_source(new: SourceConfig, old: &mut SourceConfig) {
    schema::renew_login(&old.schema, &new.schema);
    // The queues send these letters, and are not disturbed for it: their next connection has it.
    if let Some((new, old)) = new.dead_letters.zip(old.dead_letters.as_mut()) {
        adopt_destinations(&new, old);
    }
    (old.consumer, old.namesakes) = (new.consumer, new.namesakes);
}
