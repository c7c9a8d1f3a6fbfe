//! Where each file of a snapshot is by now.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use crate::disk::{Disk, DiskFile};

const HELD_PREFIX: &str = "backup-";
const HELD_SUFFIX: &str = ".held";
/// Held files may always take this much, or a sixteenth of a small disk. Beyond that, as much
/// again must be free above the reserve.
const HELD_ALLOWANCE_BYTES: u64 = 16 << 20;

#[derive(Debug, thiserror::Error)]
pub enum SnapshotError {
    #[error("another backup is already running; wait for it")]
    Busy,
    #[error("a change to the queue folder hangs; check the disk")]
    Hung,
    #[error("cannot read {}: {cause}; check that file, and the disk", path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error(
        "cannot create a hard link to {} for the backup: {cause}; pause delivery with `admin \
         pause`, and try again",
        path.display()
    )]
    NotHeld { path: PathBuf, cause: io::Error },
    #[error(
        "the backup was too slow: the queue needs the space of delivered files that are not copied \
         yet; free some space, back up to a faster disk, or pause delivery with `admin pause`"
    )]
    NoRoom,
}

pub(super) fn is_held_name(name: &str) -> bool {
    name.starts_with(HELD_PREFIX) && name.ends_with(HELD_SUFFIX)
}

struct Held {
    second_name: PathBuf,
    /// It is 0 until the file is listed, and stays so if the file had gone by then.
    bytes: u64,
}

/// A file that is yet to be read is in `in_place` or in `held`, by the path that it had.
#[derive(Default)]
pub(super) struct Moment {
    /// Any file in these may be wanted.
    unlisted_folders: BTreeSet<PathBuf>,
    /// The paths in those folders that had no file.
    absent: BTreeSet<PathBuf>,
    /// Each with its length.
    in_place: BTreeMap<PathBuf, u64>,
    held: BTreeMap<PathBuf, Held>,
    held_bytes: u64,
    names_used: u64,
    reserve_bytes: u64,
    failure: Option<SnapshotError>,
}

impl Moment {
    pub fn new(folders: &[PathBuf], reserve_bytes: u64) -> Self {
        Self {
            unlisted_folders: folders.iter().cloned().collect(),
            reserve_bytes,
            ..Self::default()
        }
    }

    /// Call it before a file is made, deleted or replaced at `path`.
    pub fn preserve(&mut self, disk: &dyn Disk, path: &Path) {
        let folder = path.parent().unwrap_or(path);
        let is_unknown = self.unlisted_folders.contains(folder)
            && !self.absent.contains(path)
            && !self.held.contains_key(path);
        if is_unknown || self.in_place.contains_key(path) {
            match self.hold(disk, path) {
                Ok(()) => {}
                Err(error) if is_missing(&error) => {
                    self.absent.extend(is_unknown.then(|| path.to_owned()));
                }
                Err(cause) => {
                    let path = path.to_owned();
                    self.fail(disk, SnapshotError::NotHeld { path, cause });
                }
            }
        }
        if self.crowds_the_queue(disk, folder) {
            self.fail(disk, SnapshotError::NoRoom);
        }
    }

    /// The second name is in the same folder, so it needs no free block and no other file system.
    fn hold(&mut self, disk: &dyn Disk, path: &Path) -> io::Result<()> {
        let second_name = loop {
            self.names_used += 1;
            let name = format!("{HELD_PREFIX}{}{HELD_SUFFIX}", self.names_used);
            let second_name = path.with_file_name(name);
            match disk.link(path, &second_name) {
                // An earlier snapshot could not delete it.
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                linked => break linked.map(|()| second_name)?,
            }
        };
        let bytes = self.in_place.remove(path).unwrap_or(0);
        self.held_bytes += bytes;
        (self.held).insert(path.to_owned(), Held { second_name, bytes });
        Ok(())
    }

    fn crowds_the_queue(&self, disk: &dyn Disk, folder: &Path) -> bool {
        self.held_bytes > 0
            && disk.space(folder).is_ok_and(|space| {
                let allowance = HELD_ALLOWANCE_BYTES.min(space.total_bytes / 16);
                self.held_bytes > allowance
                    && space.free_bytes < self.reserve_bytes.saturating_add(allowance)
            })
    }

    fn fail(&mut self, disk: &dyn Disk, failure: SnapshotError) {
        let failed = Self {
            failure: Some(failure),
            ..Self::default()
        };
        std::mem::replace(self, failed).release(disk);
    }

    /// Deletes the second names. One that stays is deleted at the next start.
    pub fn release(self, disk: &dyn Disk) {
        for held in self.held.values() {
            let _ = disk.remove(&held.second_name);
        }
    }

    /// Takes what a listing of `folder` has found, at any time since the snapshot began.
    pub fn add_listing(
        &mut self,
        disk: &dyn Disk,
        folder: &Path,
        listing: Vec<(PathBuf, u64)>,
        is_wanted: impl Fn(&Path) -> bool,
    ) {
        if !self.unlisted_folders.remove(folder) {
            return;
        }
        for (path, bytes) in listing {
            if !self.absent.contains(&path) && !self.held.contains_key(&path) {
                self.in_place.insert(path, bytes);
            }
        }
        self.absent.retain(|path| path.parent() != Some(folder));
        self.held.retain(|path, held| {
            let stays = path.parent() != Some(folder) || is_wanted(path);
            if !stays {
                let _ = disk.remove(&held.second_name);
            }
            stays
        });
    }

    /// Gives up the next file, and returns its path and the open file. Once it is open, no
    /// deletion can take its bytes.
    pub fn open_next(&mut self, disk: &dyn Disk) -> Result<Option<Opened>, SnapshotError> {
        if let Some(failure) = self.failure.take() {
            return Err(failure);
        }
        if let Some((path, held)) = self.held.pop_first() {
            let opened = disk.open(&held.second_name);
            let _ = disk.remove(&held.second_name);
            self.held_bytes -= held.bytes;
            return Ok(Some((path, opened)));
        }
        Ok(self.in_place.pop_first().map(|(path, _)| {
            let opened = disk.open(&path);
            (path, opened)
        }))
    }
}

pub(super) type Opened = (PathBuf, io::Result<Box<dyn DiskFile>>);

pub(super) fn is_missing(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}
