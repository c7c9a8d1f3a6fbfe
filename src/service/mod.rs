//! `run`: start-up, signals and shutdown.

mod feed;
mod listeners;
mod schema;
mod systemd;

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::pin::pin;
use std::sync::Arc;

use anyhow::{Context, anyhow};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{error, info, warn};

use self::listeners::Listeners;
use crate::config::{self, Config};
use crate::input::access::Access;
use crate::input::source;
use crate::{admin, host};
use sdp_engine::Engine;

struct Signals {
    terminate: Signal,
    interrupt: Signal,
    hangup: Signal,
}

impl Signals {
    fn catch() -> std::io::Result<Self> {
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
            hangup: signal(SignalKind::hangup())?,
        })
    }
}

/// With `input`, delivers that file in place of opening the listeners and the sources.
pub async fn run(
    mut config: Config,
    config_file: &Path,
    input: Option<&Path>,
) -> anyhow::Result<()> {
    let mut signals = Signals::catch().context("cannot catch signals")?;
    config.notices.iter().for_each(|notice| warn!("{notice}"));
    warn_if_root_would_own_the_files(&config.queue_dir);
    let access = watch::Sender::new(Access::new(&config)?);
    let engine = host::start(&config)?;
    schema::fetch_if_uncached(&engine).await;
    let (sources, reloaded) = (watch::Sender::new(config.sources.clone()), Notify::new());
    let listeners = match input {
        None => Listeners::bind(&config, access.subscribe()).await?,
        Some(_) => Listeners::default(),
    };
    let _admin_socket = admin::Socket::serve(&config.queue_dir, &engine);

    let stop = CancellationToken::new();
    let mut inputs = pin!(async {
        match input {
            None => {
                tokio::join!(
                    listeners.serve(&engine, &stop),
                    source::serve(sources.subscribe(), &engine, &stop)
                );
                Ok(())
            }
            Some(path) => feed::deliver(path, &engine, &stop).await,
        }
    });
    let mut supervised = pin!(systemd::supervise(&engine));
    let mut followed = pin!(schema::follow(&engine, &reloaded));
    info!(version = env!("CARGO_PKG_VERSION"), "ready");
    systemd::ready();

    let mut outcome = loop {
        tokio::select! {
            _ = signals.terminate.recv() => break None,
            _ = signals.interrupt.recv() => break None,
            _ = signals.hangup.recv() => {
                reload(&mut config, config_file, &engine, &access);
                if *sources.borrow() != config.sources {
                    sources.send_replace(config.sources.clone());
                }
                reloaded.notify_one();
            }
            () = engine.broken() => break Some(Err(anyhow!("a thread of the engine has died; no stored point is lost"))),
            outcome = &mut inputs => break Some(outcome),
            never = &mut followed => match never {},
            never = &mut supervised => match never {},
        }
    };

    // A little is kept back for the process to end in.
    let allowed = config.shutdown_timeout.mul_f32(0.9);
    let deadline = Instant::now() + allowed;
    systemd::stopping(config.shutdown_timeout);
    stop.cancel();
    if outcome.is_none() {
        info!("stopping");
        outcome = timeout(allowed / 2, inputs).await.ok();
    }
    engine.shutdown(deadline.into()).await;
    for queue in engine.queues() {
        match queue.queued_points() {
            0 => {}
            points => info!(publisher = queue.name(), "{points} points stay on disk"),
        }
    }
    outcome.unwrap_or_else(|| match input {
        None => Ok(()),
        Some(_) => Err(anyhow!("stopped before the input was known to be stored")),
    })
}

fn reload(
    config: &mut Config,
    config_file: &Path,
    engine: &Arc<Engine>,
    access: &watch::Sender<Access>,
) {
    systemd::reloading();
    let apply = || -> anyhow::Result<Config> {
        let mut new = config::load(config_file)?;
        if new.queue_dir != config.queue_dir {
            warn!("the change to forwarder.queue.dir waits for a restart");
            new.queue_dir.clone_from(&config.queue_dir);
        }
        if new.max_memory_bytes != config.max_memory_bytes {
            warn!("the change to forwarder.max-memory waits for a restart");
            new.max_memory_bytes = config.max_memory_bytes;
        }
        listeners::keep_bound(config, &mut new);
        let new_access = Access::new(&new)?;
        engine.configure(host::settings(&new))?;
        access.send_replace(new_access);
        new.notices.iter().for_each(|notice| warn!("{notice}"));
        Ok(new)
    };
    match apply() {
        Ok(new) => {
            *config = new;
            info!("reloaded the configuration");
        }
        Err(cause) => error!("the reload failed, and the old settings stay: {cause:#}"),
    }
    systemd::ready();
}

fn warn_if_root_would_own_the_files(queue_dir: &Path) {
    let owner = queue_dir.metadata().map_or(0, |metadata| metadata.uid());
    if rustix::process::geteuid().is_root() && owner != 0 {
        warn!(
            "{} belongs to user {owner}, who will not be able to read what root writes there; run as that user",
            queue_dir.display()
        );
    }
}
