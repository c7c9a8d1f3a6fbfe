use std::fs::{File, TryLockError};
use std::path::Path;

use crate::error::{Context, Error, Result};
use crate::os_disk::OsDisk;

/// Keeps other processes out of a queue folder until it is dropped.
///
/// The lock is on the folder itself: a lock file could be deleted, and a full disk might refuse one.
#[derive(Debug)]
pub struct FolderLock {
    _folder: File,
}

impl FolderLock {
    /// Creates the folder if need be. Fails with [`Error::Locked`] rather than wait.
    pub fn acquire(dir: &Path) -> Result<Self> {
        OsDisk::create_dir_plainly(dir).doing("create", dir)?;
        let folder = File::open(dir).doing("open", dir)?;
        match folder.try_lock() {
            Ok(()) => Ok(Self { _folder: folder }),
            Err(TryLockError::WouldBlock) => Err(Error::Locked(dir.to_owned())),
            Err(TryLockError::Error(cause)) => Err(cause).doing("lock", dir),
        }
    }
}
