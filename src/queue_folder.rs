//! What a command makes sure of before it opens a queue folder that is to exist already.

use std::io::ErrorKind;
use std::path::Path;
use std::thread;

use anyhow::{Context, bail, ensure};
use sdp_storage::{INCOMPLETE_BACKUP, Manifest, OsDisk};

use crate::logging::printable;
use crate::process::User;

/// Every folder that a service of any version has used has one of these.
const SIGNS_OF_USE: [&str; 5] = [
    "roster",
    "queues",
    "state",
    "backup-manifest",
    INCOMPLETE_BACKUP,
];

pub fn shown(path: &Path) -> String {
    printable(&path.to_string_lossy())
}

/// A mistyped path, or a disk that is not mounted, must not pass for a queue with nothing in it.
pub fn ensure_present(dir: &Path) -> anyhow::Result<()> {
    let denied = |error: std::io::Error| error.kind() == ErrorKind::PermissionDenied;
    let signs = SIGNS_OF_USE.map(|name| dir.join(name).metadata());
    if signs.iter().any(Result::is_ok) {
        return Ok(());
    }
    if signs.into_iter().any(|it| it.is_err_and(denied)) {
        bail!(
            "cannot open {}: permission denied; run this as root or as the folder's owner",
            shown(dir)
        );
    }
    let fault = match dir.exists() {
        true => "is not a queue folder",
        false => "does not exist",
    };
    bail!(
        "{} {fault}; check forwarder.queue.dir, or name the folder with --queue-dir",
        shown(dir)
    )
}

/// As [`ensure_present`], and it must not be a part of a backup either.
pub fn ensure_whole(dir: &Path, is_copy: bool) -> anyhow::Result<()> {
    ensure_present(dir)?;
    let marker = dir.join(INCOMPLETE_BACKUP);
    ensure!(
        !marker.exists(),
        "{} is a backup that is in progress or was cut short, so points may be missing; use \
         another backup, or delete {} to use this one anyway",
        shown(dir),
        shown(&marker)
    );
    refuse(match is_copy {
        true => Manifest::shortfall_of_copy(&OsDisk, dir),
        false => Manifest::shortfall(&OsDisk, dir),
    })
}

/// Comes before `admin` changes a folder at rest, which may be a backup that nothing has used yet.
pub fn put_to_use(dir: &Path) -> anyhow::Result<()> {
    refuse(Manifest::shortfall(&OsDisk, dir))?;
    Ok(Manifest::retire(&OsDisk, dir)?)
}

fn refuse(shortfall: Option<String>) -> anyhow::Result<()> {
    shortfall.map_or(Ok(()), |it| bail!(printable(&it)))
}

/// Files that root made would be closed to the service. It must come before the threads that will
/// use the folder. `configured` is the configuration's own folder, if `dir` is a copy.
///
/// Root stays root if a copy lies where its owner cannot go, as under /root, or if that owner is not
/// the service's user here: on another host, the same number may be anyone's.
pub fn become_owner(dir: &Path, configured: Option<&Path>) -> anyhow::Result<()> {
    let Some(owner) = User::owner_of(dir).filter(|it| it.uid != User::current().uid) else {
        return Ok(());
    };
    let own_user = |it: &Path| User::owner_of(it).filter(|it| it.uid == owner.uid);
    let packaged = || User::packaged().filter(|it| it.uid == owner.uid);
    let Some(owner) = own_user(configured.unwrap_or(dir)).or_else(packaged) else {
        return Ok(());
    };
    let owner = owner.with_its_groups();
    let is_shut_out = || {
        let tries = || owner.assume().is_ok() && dir.metadata().is_err();
        thread::scope(|scope| scope.spawn(tries).join().unwrap_or(false))
    };
    if configured.is_some() && is_shut_out() {
        return Ok(());
    }
    owner.assume().map(drop).with_context(|| {
        format!(
            "cannot become the owner of {}; run this as that user",
            shown(dir)
        )
    })
}
