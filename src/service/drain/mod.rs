//! `run --drain`: deliver what the queue folder holds, and exit.
//!
//! It opens no port and joins no consumer group, so it can run beside the service.

mod verdict;
mod waiting;

use std::pin::pin;
use std::time::{Duration, Instant};

use anyhow::{anyhow, bail};
use sdp_formats::text::counted;
use tokio::sync::Notify;
use tracing::{error, info, warn};

use self::verdict::Verdict;
use self::waiting::Waiting;
use super::signals::Signals;
use super::{credentials, footprint, reload, schema, systemd};
use crate::config::Config;
use crate::process::User;
use crate::queue_folder::shown;
use crate::status::Monitor;
use crate::{admin, host, logging};

const NO_RELOAD: &str = "`run --drain` cannot reload its configuration; stop it and run it again";

pub async fn drain(config: Config, timeout: Option<Duration>) -> anyhow::Result<()> {
    let mut signals = Signals::catch()?;
    logging::set_json(config.logs_json);
    footprint::give_back_freed_memory(&config);
    config.notices.iter().for_each(|notice| warn!("{notice}"));
    let engine = host::start(&config)?;
    let monitor = Monitor::new(engine.clone());
    let refusals = Vec::from_iter(config.refusals.iter().map(ToString::to_string));
    refusals.iter().for_each(|refusal| error!("{refusal}"));
    monitor.setup.lock().refusals = refusals;
    let (mut reloads, never_reloaded) = (admin::Reloads::new(), Notify::new());
    let _admin_socket = admin::Socket::serve(&config.queue_dir, &monitor, &reloads);

    let queues = engine.queues();
    let points: u64 = queues.iter().map(|it| it.queued_points()).sum();
    info!(
        "draining the {} in {}, as the user {}",
        counted(points, "point"),
        shown(&config.queue_dir),
        User::current().name()
    );
    systemd::ready();
    engine.seal();
    let mut waiting = pin!(Waiting::new(&engine, &config).finish(timeout));
    let (mut watch, mut renewed) = (credentials::Watch::default(), config.clone());
    let mut followed = pin!(schema::follow(&engine, &never_reloaded));
    let mut supervised = pin!(systemd::supervise(&engine));
    let interruption = loop {
        tokio::select! {
            _ = signals.terminate.recv() => break Ok(Some("SIGTERM stopped the drain")),
            _ = signals.interrupt.recv() => break Ok(Some("SIGINT stopped the drain")),
            request = reload::wanted(&mut signals.hangup, &mut reloads) => {
                warn!("{NO_RELOAD}");
                request.answer(Err(NO_RELOAD.into()));
            }
            renewals = watch.next(&renewed, &monitor) => credentials::adopt(renewals, &mut renewed, &engine),
            () = engine.broken() => break Err(anyhow!(
                "an internal thread has crashed; no stored point is lost, so run the drain again"
            )),
            is_in_time = &mut waiting => break Ok((!is_in_time).then_some("--timeout-ms has passed")),
            never = &mut followed => match never {},
            never = &mut supervised => match never {},
        }
    };

    drop(reloads);
    systemd::stopping(config.shutdown_timeout);
    // A stop clears the causes of a wait, so they are taken first.
    let verdict = Verdict::new(&engine, &config);
    (engine.shutdown(Instant::now() + config.shutdown_timeout.mul_f32(0.9))).await;
    let delivered = queues.iter().map(|it| it.metrics().delivered_points.get());
    info!("delivered {}", counted(delivered.sum::<u64>(), "point"));
    let (interruption, shortfalls) = (interruption?, verdict.shortfalls());
    if !shortfalls.is_empty() {
        let lead = interruption.map_or(String::new(), |it| format!("{it}. "));
        bail!("{lead}{}", shortfalls.join(". "));
    }
    Ok(())
}
