//! Our side of systemd's notify socket. Without one, all of this does nothing.

use std::convert::Infallible;
use std::time::Duration;

use sd_notify::NotifyState;
use tracing::{debug, error};

use sdp_engine::Engine;

const STATUS_PERIOD: Duration = Duration::from_secs(5);

fn notify(states: &[NotifyState<'_>]) {
    if let Err(error) = sd_notify::notify(states) {
        debug!("cannot notify systemd: {error}");
    }
}

pub(super) fn ready() {
    notify(&[NotifyState::Ready]);
}

pub(super) fn reloading() {
    let states = [
        Some(NotifyState::Reloading),
        NotifyState::monotonic_usec_now().ok(),
    ];
    notify(&states.into_iter().flatten().collect::<Vec<_>>());
}

pub(super) fn stopping(within: Duration) {
    let microseconds = u32::try_from(within.as_micros()).unwrap_or(u32::MAX);
    notify(&[
        NotifyState::Stopping,
        NotifyState::ExtendTimeoutUsec(microseconds),
    ]);
}

/// Keeps the status line fresh, and feeds the watchdog for as long as the engine is alive.
pub(super) async fn supervise(engine: &Engine) -> Infallible {
    if std::env::var_os("NOTIFY_SOCKET").is_none() {
        return std::future::pending().await;
    }
    let watchdog = sd_notify::watchdog_enabled();
    let period = watchdog.map_or(STATUS_PERIOD, |limit| STATUS_PERIOD.min(limit / 3));
    loop {
        match engine.alive() {
            Ok(()) => {
                let line = status_line(engine);
                let states = [
                    Some(NotifyState::Status(&line)),
                    watchdog.map(|_| NotifyState::Watchdog),
                ];
                notify(&states.into_iter().flatten().collect::<Vec<_>>());
            }
            Err(cause) => {
                error!("{cause}");
                notify(&[NotifyState::Status(&cause)]);
            }
        }
        tokio::time::sleep(period).await;
    }
}

fn status_line(engine: &Engine) -> String {
    let parts = engine.status().into_iter().map(|status| {
        let name = crate::logging::printable(&status.name);
        format!(
            "{name}: {}, {} points queued",
            status.state.as_str(),
            status.queued_points
        )
    });
    parts.collect::<Vec<_>>().join("; ")
}
