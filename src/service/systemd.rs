//! Our side of systemd's notify socket. Without one, all of this does nothing.

use std::convert::Infallible;
use std::io::{self, IoSlice};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::time::Duration;

use sd_notify::NotifyState;
use sdp_formats::text::counted;
use socket2::{Domain, MsgHdr, SockAddr, Socket, Type};
use tracing::{debug, error, warn};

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

/// The descriptors in `LISTEN_FDS`, with their names. Call it once, before any file is opened.
pub(super) fn inherited() -> Vec<(OwnedFd, String)> {
    let descriptors = sd_notify::listen_fds()
        .inspect_err(|error| warn!("cannot use the sockets in LISTEN_FDS: {error}"));
    let names = std::env::var("LISTEN_FDNAMES").unwrap_or_default();
    let names = names.split(':').chain(std::iter::repeat(""));
    (descriptors.into_iter().flatten().zip(names))
        // SAFETY: `listen_fds` found each to be open, and they were handed to this process alone.
        .map(|(number, name)| (unsafe { OwnedFd::from_raw_fd(number) }, name.to_owned()))
        .collect()
}

/// Has systemd hold a socket open, and hand it to our next start.
pub(super) fn store(socket: BorrowedFd<'_>, name: &str) -> io::Result<()> {
    let Some(path) = std::env::var_os("NOTIFY_SOCKET") else {
        return Ok(());
    };
    // A `cmsghdr` and one descriptor.
    let length = size_of::<libc::cmsghdr>() + size_of::<libc::c_int>();
    let fields = [libc::SOL_SOCKET, libc::SCM_RIGHTS, socket.as_raw_fd(), 0];
    let mut control = length.to_ne_bytes().to_vec();
    control.extend(fields.into_iter().flat_map(i32::to_ne_bytes));
    let (address, text) = (SockAddr::unix(path)?, format!("FDSTORE=1\nFDNAME={name}\n"));
    let text = [IoSlice::new(text.as_bytes())];
    let message = (MsgHdr::new().with_addr(&address))
        .with_buffers(&text)
        .with_control(&control);
    let sender = Socket::new(Domain::UNIX, Type::DGRAM, None)?;
    sender.sendmsg(&message, 0).map(drop)
}

pub(super) fn unstore(name: &str) {
    let name = format!("FDNAME={name}");
    notify(&["FDSTOREREMOVE=1", &name].map(NotifyState::Custom));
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
            "{name}: {}, {} queued",
            status.state.as_str(),
            counted(status.queued_points, "point")
        )
    });
    parts.collect::<Vec<_>>().join("; ")
}
