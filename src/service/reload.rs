//! Putting a changed file into force. It takes effect whole or, after an error, not at all.

use std::path::Path;

use sdp_engine::Engine;
use tokio::signal::unix::Signal;
use tokio::sync::watch;
use tracing::{error, info, warn};

use super::systemd;
use crate::admin::{Reloaded, Reloads, Request};
use crate::certificate::Certificate;
use crate::config::{self, Config, written_paths};
use crate::input::access::Access;
use crate::{host, logging};

pub(super) async fn wanted(hangup: &mut Signal, reloads: &mut Reloads) -> Request {
    tokio::select! {
        _ = hangup.recv() => Request::default(),
        request = reloads.next() => request,
    }
}

pub(super) fn run(
    config: &mut Config,
    file: &Path,
    engine: &Engine,
    access: &watch::Sender<Access>,
) -> Result<Reloaded, String> {
    systemd::reloading();
    let outcome = apply(config, file, engine, access).map_err(|cause| format!("{cause:#}"));
    match &outcome {
        Ok(reloaded) => {
            reloaded.warnings.iter().for_each(|text| warn!("{text}"));
            info!("reloaded the configuration");
        }
        Err(cause) => error!("the reload failed, and the old settings stay: {cause}"),
    }
    systemd::ready();
    outcome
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
    let mut reloaded = postpone_what_needs_a_restart(config, &mut new);
    let new_access = Access::new(&new)?;
    engine.configure(host::settings(&new))?;
    access.send_replace(new_access);
    reloaded.warnings.extend(new.notices.iter().cloned());
    reloaded.warnings.extend(warnings(&new, engine));
    logging::set_json(new.logs_json);
    super::give_back_freed_memory(&new);
    *config = new;
    Ok(reloaded)
}

/// What is amiss with a configuration that is in force, beyond what the file alone shows.
pub(super) fn warnings(config: &Config, engine: &Engine) -> Vec<String> {
    let mut warnings = engine.topic_warnings();
    let written = written_paths::of(config);
    warnings.extend(
        written
            .iter()
            .filter_map(|it| it.check_mount(Path::new("/")).err()),
    );
    let certificates = Certificate::all_in(&config.named_files);
    warnings.extend(
        certificates
            .iter()
            .filter_map(|it| it.check_dates().unwrap_or_else(Some)),
    );
    warnings
}

/// A listener that is to move or close keeps all its settings until the restart that does it:
/// the new ones may be safe only at the new address.
fn postpone_what_needs_a_restart(running: &Config, new: &mut Config) -> Reloaded {
    let (mut settings, mut listeners) = (Vec::new(), Vec::new());
    if new.queue_dir != running.queue_dir {
        settings.push("forwarder.queue.dir");
        new.queue_dir.clone_from(&running.queue_dir);
    }
    if new.max_memory_bytes != running.max_memory_bytes {
        settings.push("forwarder.max-memory");
        new.max_memory_bytes = running.max_memory_bytes;
    }
    let http = |config: &Config| config.http.as_ref().map(|http| http.listen);
    if http(running) != http(new) {
        listeners.push("forwarder.http");
        new.http.clone_from(&running.http);
    }
    let kafka = |config: &Config| {
        let kafka = config.kafka.as_ref();
        kafka.map(|kafka| (kafka.listen, kafka.advertise.clone()))
    };
    if kafka(running) != kafka(new) {
        listeners.push("forwarder.kafka");
        new.kafka.clone_from(&running.kafka);
    }
    let of_setting = |name| format!("the change to {name} waits for a restart");
    let of_listener =
        |name| format!("{name} has another address, so its changes wait for a restart");
    Reloaded {
        warnings: (settings.iter().map(of_setting))
            .chain(listeners.iter().map(of_listener))
            .collect(),
        postponed: [settings, listeners].concat(),
    }
}
