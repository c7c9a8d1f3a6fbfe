//! `run`: start-up, signals and shutdown.

mod credentials;
mod drain;
mod feed;
mod footprint;
mod listeners;
mod reload;
mod schema;
mod signals;
mod sockets;
mod systemd;

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::pin::pin;
use std::time::Instant;

use anyhow::anyhow;
use futures::future::join;
use sdp_engine::Inputs;
use sdp_formats::text::counted;
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;
use tracing::{error, info, warn};

pub use self::drain::drain;
use self::signals::Signals;
pub use self::sockets::Inherited;
use self::sockets::Sockets;
use crate::config::{Config, written_paths};
use crate::input::access::Access;
use crate::input::closing::Closing;
use crate::input::file::FileInput;
use crate::input::memory::Budget;
use crate::input::{capacity, source};
use crate::status::Monitor;
use crate::{admin, host, left_behind, logging};

/// With `input`, delivers that file in place of opening the listeners and the sources.
pub async fn run(
    mut config: Config,
    config_file: &Path,
    input: Option<FileInput<'_>>,
    inherited: Inherited,
) -> anyhow::Result<()> {
    let mut signals = Signals::catch()?;
    logging::set_json(config.logs_json);
    footprint::give_back_freed_memory(&config);
    capacity::allow_more_open_files();
    config.notices.iter().for_each(|notice| warn!("{notice}"));
    warn_if_root_would_own_the_files(&config.queue_dir);
    let (access, fault_of_metrics) = Access::at_a_start(&config)?;
    let access = watch::Sender::new(access);
    // A folder that exists may hold a backlog, which can be delivered from a read-only disk.
    if !config.queue_dir.exists() {
        let writable = written_paths::of_queue(&config).check_mount(Path::new("/"));
        writable.map_err(anyhow::Error::msg)?;
    }
    let engine = host::start(&config)?;
    for warning in reload::warnings(&config, &engine) {
        warn!("{warning}");
    }
    let monitor = Monitor::new(engine.clone());
    *monitor.setup.lock() = reload::setup(&config, Vec::new());
    let refusals = config.refusals.iter().map(ToString::to_string);
    for refusal in refusals.chain(engine.refusals()) {
        error!(
            "{refusal}; the service keeps running, but is unhealthy until you fix this and reload"
        );
    }
    if let Some(warning) = left_behind::in_default_folder(&config, config_file) {
        warn!("{warning}");
    }
    let sockets = match input {
        None => Sockets::open(&config, inherited, fault_of_metrics).await?,
        Some(_) => Sockets::default(),
    };
    schema::fetch_if_uncached(&engine).await;
    let (sources, reloaded) = (watch::Sender::new(config.sources.clone()), Notify::new());
    let mut reloads = admin::Reloads::new();
    let _admin_socket = admin::Socket::serve(&config.queue_dir, &monitor, &reloads);

    let budget = Budget::new(engine.memory());
    let (stop_reading, closing) = (CancellationToken::new(), Closing::default());
    let current = access.subscribe();
    let servers = listeners::serve(sockets, &config, &current, &monitor, &budget, &closing)?;
    let queue_dir = config.queue_dir.clone();
    let mut reading = pin!(async {
        match input {
            None => {
                let sources = sources.subscribe();
                source::serve(sources, &engine, &queue_dir, &budget, &stop_reading).await;
                Ok(())
            }
            Some(file) => feed::deliver(file, &engine, &budget, &stop_reading).await,
        }
    });
    let mut supervised = pin!(systemd::supervise(&engine));
    let mut followed = pin!(schema::follow(&engine, &reloaded));
    let mut watch = credentials::Watch::default();
    footprint::let_go_of_start_up_code();
    info!(version = env!("CARGO_PKG_VERSION"), "ready");
    systemd::ready();

    let mut outcome = loop {
        tokio::select! {
            _ = signals.terminate.recv() => break None,
            _ = signals.interrupt.recv() => break None,
            request = reload::wanted(&mut signals.hangup, &mut reloads) => {
                let outcome = reload::run(&mut config, config_file, &monitor, &access);
                sources.send_replace(config.sources.clone());
                reloaded.notify_one();
                request.answer(outcome);
            }
            renewals = watch.next(&config, &monitor) => {
                credentials::adopt(renewals, &mut config, &engine);
                match Access::at_a_start(&config) {
                    Ok((new, _)) => _ = access.send_replace(new),
                    Err(cause) => error!("the listeners keep their old credentials: {cause:#}"),
                }
                monitor.setup.lock().publishers = config.publishers.as_slice().into();
                sources.send_replace(config.sources.clone());
                reloaded.notify_one();
            }
            () = engine.broken() => break Some(Err(anyhow!(
                "an internal thread has crashed; no stored point is lost, so start the service again"
            ))),
            outcome = &mut reading => break Some(outcome),
            never = &mut followed => match never {},
            never = &mut supervised => match never {},
        }
    };

    drop(reloads);
    // A little is kept back for the process to end in.
    let deadline = Instant::now() + config.shutdown_timeout.mul_f32(0.9);
    systemd::stopping(config.shutdown_timeout);
    stop_reading.cancel();
    let reading_ends = async {
        if outcome.is_none() {
            info!("stopping");
            outcome = Some(reading.await);
        }
    };
    let inputs = Inputs {
        wind_down: async { _ = join(closing.announce(&budget.clients), reading_ends).await },
        close: |deadline: Instant| closing.close(servers, deadline.into()),
    };
    engine.stop(deadline, inputs).await;
    for queue in engine.queues() {
        match queue.queued_points() {
            0 => {}
            points => info!(
                publisher = queue.name(),
                "{} will stay on disk",
                counted(points, "point")
            ),
        }
    }
    outcome.unwrap_or_else(|| match input {
        None => Ok(()),
        Some(_) => Err(anyhow!(
            "stopped before the input was known to be stored; run the command again, which may \
             deliver some points twice"
        )),
    })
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
