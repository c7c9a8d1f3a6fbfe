//! Putting a changed file into force. It takes effect whole or, after an error, not at all.

use std::path::Path;

use sdp_engine::Engine;
use sdp_formats::advice;
use tokio::signal::unix::Signal;
use tokio::sync::watch;
use tracing::{error, info, warn};

use super::{footprint, systemd};
use crate::admin::{Reloaded, Reloads, Request};
use crate::certificate::Certificate;
use crate::config::{self, Config, Listener, written_paths};
use crate::health::Setup;
use crate::input::access::Access;
use crate::input::capacity::{self, Demand};
use crate::logging::printable;
use crate::status::Monitor;
use crate::{host, left_behind, logging};

pub(super) async fn wanted(hangup: &mut Signal, reloads: &mut Reloads) -> Request {
    tokio::select! {
        _ = hangup.recv() => Request::default(),
        request = reloads.next() => request,
    }
}

pub(super) fn run(
    config: &mut Config,
    file: &Path,
    monitor: &Monitor,
    access: &watch::Sender<Access>,
) -> Result<Reloaded, String> {
    systemd::reloading();
    let outcome =
        apply(config, file, &monitor.engine, access).map_err(|cause| format!("{cause:#}"));
    match &outcome {
        Ok(reloaded) => {
            *monitor.setup.lock() = setup(config, reloaded.postponed.clone());
            (reloaded.warnings.iter().chain(&reloaded.postponed)).for_each(|text| warn!("{text}"));
            info!("reloaded the configuration");
        }
        Err(cause) => {
            monitor.setup.lock().last_reload_error = Some(cause.clone());
            error!("the reload failed, so the service keeps its old settings: {cause}");
        }
    }
    systemd::ready();
    outcome
}

/// What health needs to know of a configuration that has just come into force.
pub(super) fn setup(config: &Config, awaiting_restart: Vec<String>) -> Setup {
    let listeners = [
        config.http.as_ref().map(|_| "http"),
        config.kafka.as_ref().map(|_| "kafka"),
    ];
    Setup {
        refusals: config.refusals.iter().map(ToString::to_string).collect(),
        last_reload_error: None,
        awaiting_restart,
        refused_files: Vec::new(),
        listeners: listeners.into_iter().flatten().collect(),
        input_silence: config.input_silence,
        publishers: config.publishers.as_slice().into(),
    }
}

fn apply(
    config: &mut Config,
    file: &Path,
    engine: &Engine,
    access: &watch::Sender<Access>,
) -> anyhow::Result<Reloaded> {
    let mut new = config::load(file)?;
    let written_now = written_paths::of(config);
    for written in written_paths::of(&new)
        .iter()
        .filter(|it| !written_now.contains(it))
    {
        written
            .check_mount(Path::new("/"))
            .map_err(anyhow::Error::msg)?;
    }
    let postponed = postpone_what_needs_a_restart(config, &mut new, engine);
    let new_access = Access::new(&new)?;
    let settings = host::settings(&new);
    engine.try_on_samples(&settings)?;
    engine.configure(settings)?;
    access.send_replace(new_access);
    let warnings = [new.notices.clone(), warnings(&new, engine)].concat();
    logging::set_json(new.logs_json);
    footprint::give_back_freed_memory(&new);
    *config = new;
    Ok(Reloaded {
        warnings,
        postponed,
    })
}

/// What is amiss with a configuration that is in force, beyond what the file alone shows.
pub(super) fn warnings(config: &Config, engine: &Engine) -> Vec<String> {
    let mut warnings = engine.topic_warnings();
    // A pause belongs to the queue, so a publisher inherits it with `renamed-from`.
    let queues = engine.queues();
    let paused = (queues.iter()).filter(|it| it.is_paused() && it.has_publisher());
    warnings.extend(paused.map(|it| {
        let resume = advice::admin("resume", &[it.name()]);
        format!("{} is paused until you run {resume}", printable(it.name()))
    }));
    let open_files = capacity::open_files();
    warnings.extend(capacity::warnings(config, engine.memory(), open_files));
    let written = written_paths::of(config);
    warnings.extend(
        written
            .iter()
            .filter_map(|it| it.check_mount(Path::new("/")).err()),
    );
    let certificates = Certificate::all_in(&config.origin.files);
    warnings.extend(
        certificates
            .iter()
            .filter_map(|it| it.check_dates().unwrap_or_else(Some)),
    );
    warnings
}

/// A listener that is to move or close keeps all its settings until the restart that does it:
/// the new ones may be safe only at the new address.
fn postpone_what_needs_a_restart(
    running: &Config,
    new: &mut Config,
    engine: &Engine,
) -> Vec<String> {
    let mut postponed = Vec::new();
    let of_setting = |name| format!("the change to {name} waits for a restart");
    let of_listener =
        |name| format!("the address of {name} has changed, so its changes wait for a restart");
    if new.queue_dir != running.queue_dir {
        let contents = engine.queues().iter().map(|it| it.contents()).sum();
        let left = left_behind::describe(&running.queue_dir, contents);
        let left = left.map_or(String::new(), |it| format!(". Note that {it}"));
        postponed.push(of_setting("forwarder.queue.dir") + &left);
        new.queue_dir.clone_from(&running.queue_dir);
    }
    if new.max_memory_bytes != running.max_memory_bytes {
        postponed.push(of_setting("forwarder.max-memory"));
        new.max_memory_bytes = running.max_memory_bytes;
    }
    let http = |config: &Config| config.http.as_ref().map(|http| http.listen);
    if http(running) != http(new) {
        postponed.push(of_listener("forwarder.http"));
        new.http.clone_from(&running.http);
        keep_origin(Listener::Http, running, new);
    }
    let metrics = |config: &Config| config.metrics.as_ref().map(|metrics| metrics.listen);
    if metrics(running) != metrics(new) {
        postponed.push(of_setting("forwarder.http.metrics-listen"));
        new.metrics.clone_from(&running.metrics);
        keep_origin(Listener::Metrics, running, new);
    }
    let kafka = |config: &Config| {
        let kafka = config.kafka.as_ref();
        kafka.map(|kafka| (kafka.listen, kafka.advertise.clone()))
    };
    if kafka(running) != kafka(new) {
        postponed.push(of_listener("forwarder.kafka"));
        new.kafka.clone_from(&running.kafka);
        keep_origin(Listener::Kafka, running, new);
    }
    let after_a_restart = capacity::memory_of(new);
    if let (Some(old), Some(kafka)) = (&running.kafka, &mut new.kafka)
        && kafka.max_connections() > old.max_connections()
        && Demand::of(kafka).within(engine.memory()) < Demand::of(kafka).within(after_a_restart)
    {
        postponed.push(of_setting("forwarder.kafka.max-connections") + ", as it needs more memory");
        kafka.written_max_connections = old.written_max_connections;
    }
    postponed
}

/// So that the files which the listener goes on using are still watched.
fn keep_origin(listener: Listener, running: &Config, new: &mut Config) {
    let mut origin = (running.held_back.get(&listener).unwrap_or(&running.origin)).clone();
    if let Ok(listeners) = config::listeners_again(&origin) {
        origin = listeners.origin;
    }
    new.held_back.insert(listener, origin);
}
