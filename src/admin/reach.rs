//! Getting a command to the queues: through the service, or else by opening them here.

use std::io::ErrorKind;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use sdp_engine::Purpose;
use sdp_storage::FolderLock;

use super::execute::{NO_SERVICE, execute};
use super::output::Output;
use super::place::Place;
use super::{Command, socket};
use crate::status::Monitor;
use crate::{host, queue_folder};

/// The lock is held without a socket while the service starts or stops, and by another `admin`.
const LOCK_WAIT: Duration = Duration::from_secs(12);
const CLOSE_TIME: Duration = Duration::from_secs(10);

pub(super) fn perform(
    place: &Place,
    command: &Command,
    out: &mut dyn Output,
) -> anyhow::Result<()> {
    let (dir, began) = (&place.config.queue_dir, Instant::now());
    let lock = loop {
        match socket::connect(dir) {
            Ok(stream) => return socket::ask(dir, stream, command, out),
            Err(error) if error.kind() == ErrorKind::WouldBlock => bail!(socket::FROZEN),
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                bail!(
                    "cannot open {}: {error}; run this as root or as the service's user",
                    dir.display()
                );
            }
            Err(_) if !dir.exists() && !command.changes_a_queue() => break None,
            Err(_) => queue_folder::become_owner(dir, place.configured_dir.as_deref())?,
        }
        match FolderLock::acquire(dir) {
            Err(sdp_storage::Error::Locked(_)) if began.elapsed() < LOCK_WAIT => {
                thread::sleep(Duration::from_millis(20));
            }
            Err(sdp_storage::Error::Locked(_)) => bail!(
                "{} is locked, but nothing answers on its admin.sock; wait for the other `admin` \
                 command to end, or see the service's log",
                dir.display()
            ),
            lock => break Some(lock?),
        }
    };
    ensure!(!matches!(command, Command::Reload), NO_SERVICE);
    if let Some(fault) = (place.broken.clone()).filter(|_| command.needs_the_settings()) {
        bail!(fault);
    }
    if command.changes_a_queue() {
        queue_folder::put_to_use(dir)?;
    }
    let rest = host::block_on(async {
        let engine = host::open(&place.config, lock, Purpose::Inspect)
            .context("the service is not running, and its queues cannot be opened")?;
        let monitor = Monitor::new(engine.clone());
        let rest = tokio::task::block_in_place(|| execute(&monitor, None, command, out));
        engine.shutdown(Instant::now() + CLOSE_TIME).await;
        rest
    })?;
    // The lock is free by now, so an export that sits in a pager does not keep the service down.
    rest.finish(out)
}
