//! Writing a copy of a queue folder that never looks whole before it is.
//!
//! 1. The empty folder gets a durable marker, which says that it is incomplete.
//! 2. Each file is written and synced. Until then, only this user may open it.
//! 3. Each folder is synced, the manifest is written, the marker is deleted, and that is synced too.
//!
//! After an error, all that was written is deleted, the marker last. A kill leaves the marker.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File, Metadata, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use bytesize::ByteSize;
use sdp_engine::WrongUsage;
use sdp_storage::{Disk, FolderLock, INCOMPLETE_BACKUP, Manifest, OsDisk, State};

use crate::queue_folder::shown;

/// A new file system has it.
const LOST_AND_FOUND: &str = "lost+found";
const CURSORS_PATIENCE: Duration = Duration::from_secs(120);

pub(super) struct FolderCopy {
    original: PathBuf,
    original_metadata: Metadata,
    dir: PathBuf,
    /// It was made for the copy, and so goes with it.
    is_new: bool,
    is_whole: bool,
    /// The one that is being written, with its path in the copy.
    file: Option<(PathBuf, File)>,
    written_bytes: u64,
    /// What must stay free for the service. It is 0 on another file system.
    min_free_bytes: u64,
    /// `None` on a file system that has no locks, where the marker alone keeps others out.
    _lock: Option<FolderLock>,
}

impl FolderCopy {
    pub fn begin(original: &Path, dir: &Path) -> anyhow::Result<Self> {
        let original_metadata = original.metadata().map_err(failed("read", original))?;
        let dir = std::path::absolute(dir).map_err(failed("find", dir))?;
        ensure_outside(&dir, &original_metadata)?;
        let is_new = !dir.exists();
        if !is_new {
            ensure_empty(&dir)?;
        }
        OsDisk.create_dir(&dir).map_err(failed("create", &dir))?;
        let lock = match FolderLock::acquire(&dir) {
            Err(sdp_storage::Error::Locked(_)) => bail!(WrongUsage(format!(
                "another sdp-forwarder is using {}; name a new folder",
                shown(&dir)
            ))),
            lock => lock.ok(),
        };
        // Another backup may have come and gone before the lock.
        ensure_empty(&dir)?;
        let marker = dir.join(INCOMPLETE_BACKUP);
        create_private(&marker).map_err(failed("create", &marker))?;
        let copy = Self {
            original: original.to_owned(),
            original_metadata,
            dir,
            is_new,
            is_whole: false,
            file: None,
            written_bytes: 0,
            min_free_bytes: 0,
            _lock: lock,
        };
        sync_folder(&copy.dir)?;
        Ok(copy)
    }

    /// Fails unless `bytes` fit, and leave the service the `min_free_bytes` that it needs on its own
    /// file system.
    pub fn plan_room(&mut self, bytes: u64, min_free_bytes: u64) -> anyhow::Result<()> {
        let own = self.dir.metadata().map_err(failed("read", &self.dir))?;
        if own.dev() == self.original_metadata.dev() {
            self.min_free_bytes = min_free_bytes;
        }
        self.ensure_room(bytes)
    }

    fn ensure_room(&self, bytes: u64) -> anyhow::Result<()> {
        // If the file system does not tell, the writes will.
        let space = OsDisk.space(&self.dir).ok().filter(|it| it.total_bytes > 0);
        let free_bytes = space.map_or(u64::MAX, |it| it.free_bytes);
        let (dir, needed, free) = (shown(&self.dir), ByteSize(bytes), ByteSize(free_bytes));
        ensure!(
            bytes <= free_bytes,
            "the backup needs {needed}, and {dir} has {free} free; free some space, or name a \
             folder on another file system"
        );
        ensure!(
            self.min_free_bytes <= free_bytes - bytes,
            "{dir} is on the queue's own file system, which has {free} free, and the backup would \
             leave it below min-free ({}), so senders would be refused; name a folder on another \
             file system",
            ByteSize(self.min_free_bytes)
        );
        Ok(())
    }

    /// `path` is relative, as all paths here are.
    pub fn add_file(&mut self, path: &Path) -> anyhow::Result<()> {
        let whole = self.prepare_for(path)?;
        let file = create_private(&whole).map_err(failed("create", &whole))?;
        self.file = Some((path.to_owned(), file));
        Ok(())
    }

    pub fn append(&mut self, bytes: &[u8]) -> anyhow::Result<()> {
        let (path, file) = self.file.as_mut().context("bytes came without a file")?;
        (file.write_all(bytes)).map_err(failed("write", &self.dir.join(path)))?;
        self.written_bytes += bytes.len() as u64;
        Ok(())
    }

    pub fn add_second_name(&mut self, path: &Path, first: &Path) -> anyhow::Result<()> {
        let (whole, first) = (self.prepare_for(path)?, self.dir.join(first));
        // Some file systems have no hard links.
        if fs::hard_link(&first, &whole).is_err() {
            let bytes = fs::read(&first).map_err(failed("read", &first))?;
            self.add_file(path)?;
            self.append(&bytes)?;
        }
        Ok(())
    }

    /// Ends the last file, and returns the whole path of the next, whose folder then exists.
    fn prepare_for(&mut self, path: &Path) -> anyhow::Result<PathBuf> {
        self.end_file()?;
        // The queue may be growing meanwhile.
        self.ensure_room(0)?;
        let whole = self.dir.join(path);
        create_private_folder(whole.parent().unwrap_or(&self.dir))?;
        Ok(whole)
    }

    fn end_file(&mut self) -> anyhow::Result<()> {
        let last = self.file.take();
        last.map_or(Ok(()), |(path, file)| self.hand_over(&path, &file))
    }

    pub fn add_cursors(&mut self, cursors: BTreeMap<String, Vec<u8>>) -> anyhow::Result<()> {
        self.end_file()?;
        let dir = self.dir.join("state");
        create_private_folder(&dir)?;
        let store = State::open(&dir);
        for (key, value) in cursors {
            store.put(&key, value);
        }
        ensure!(
            store.flush(CURSORS_PATIENCE),
            "cannot write the queues' positions to {}; free some space there, or name another \
             folder",
            shown(&dir)
        );
        Ok(())
    }

    /// Returns how many bytes the files have, once the copy is whole and durable.
    pub fn finish(mut self) -> anyhow::Result<u64> {
        self.end_file()?;
        let mut manifest = Manifest::default();
        self.finish_folder(Path::new(""), &mut manifest)?;
        for whole in manifest.write(&OsDisk, &self.dir)? {
            let file = File::open(&whole).map_err(failed("open", &whole))?;
            self.hand_over(whole.strip_prefix(&self.dir)?, &file)?;
        }
        for above in self.dir.ancestors().skip(1) {
            match OsDisk.sync_dir(above) {
                // We cannot have added an entry to such a folder.
                Err(error) if is_closed_to_us(&error) => {}
                synced => synced.map_err(failed("sync", above))?,
            }
        }
        let marker = self.dir.join(INCOMPLETE_BACKUP);
        fs::remove_file(&marker).map_err(failed("delete", &marker))?;
        sync_folder(&self.dir)?;
        self.is_whole = true;
        Ok(self.written_bytes)
    }

    /// The cursor store wrote its own files, so they are handed over only here. They stay out of
    /// the manifest, as any opening changes them and their loss loses no point.
    fn finish_folder(&self, path: &Path, manifest: &mut Manifest) -> anyhow::Result<()> {
        let whole = self.dir.join(path);
        for entry in fs::read_dir(&whole).map_err(failed("list", &whole))? {
            let entry = entry.map_err(failed("list", &whole))?;
            let kind = entry.file_type().map_err(failed("list", &whole))?;
            let inner = path.join(entry.file_name());
            if kind.is_dir() && inner != Path::new(LOST_AND_FOUND) {
                self.finish_folder(&inner, manifest)?;
            } else if kind.is_file() && path.starts_with("state") {
                let file = File::open(entry.path()).map_err(failed("open", &entry.path()))?;
                self.hand_over(&inner, &file)?;
            } else if kind.is_file() && inner != Path::new(INCOMPLETE_BACKUP) {
                let own = entry.metadata().map_err(failed("read", &entry.path()))?;
                manifest.add(path, &entry.file_name().to_string_lossy(), own.len());
            }
        }
        self.hand_over(path, &File::open(&whole).map_err(failed("open", &whole))?)
    }

    /// Gives a file or folder the original's owner and mode as far as we may, and syncs it.
    fn hand_over(&self, path: &Path, file: &File) -> anyhow::Result<()> {
        let whole = self.dir.join(path);
        let own = file.metadata().map_err(failed("read", &whole))?;
        let (owner, mut mode) = (&self.original_metadata, self.mode_of(path, own.is_dir()));
        if fchown(file, None, Some(owner.gid())).is_err() {
            // Another group must not get what was meant for the original's.
            mode &= !0o070;
        }
        // A file system that has no modes or owners refuses these, and only root may give files away.
        let _ = file.set_permissions(Permissions::from_mode(mode));
        let _ = fchown(file, Some(owner.uid()), None);
        // An empty file is all in its name, which its folder's sync makes durable.
        if own.is_dir() || own.len() > 0 {
            file.sync_all().map_err(failed("sync", &whole))?;
        }
        Ok(())
    }

    /// A file that has been delivered and deleted since goes by its folder.
    fn mode_of(&self, path: &Path, is_folder: bool) -> u32 {
        let mode = |path: &Path| self.original.join(path).metadata().ok().map(|it| it.mode());
        let by_folder = || {
            let most = if is_folder { 0o750 } else { 0o640 };
            Some(path.ancestors().find_map(mode)? & most)
        };
        mode(path).or_else(by_folder).unwrap_or(0o700) & 0o777
    }

    fn delete_contents(&self) -> io::Result<()> {
        let marker = self.dir.join(INCOMPLETE_BACKUP);
        if !marker.exists() {
            // Only the last sync has failed. Even without a marker, the files must go.
            let _ = create_private(&marker);
        }
        for entry in fs::read_dir(&self.dir)? {
            let entry = entry?;
            let name = entry.file_name();
            if name != INCOMPLETE_BACKUP && name != LOST_AND_FOUND {
                match entry.file_type()?.is_dir() {
                    true => fs::remove_dir_all(entry.path())?,
                    false => fs::remove_file(entry.path())?,
                }
            }
        }
        OsDisk.sync_dir(&self.dir)?;
        fs::remove_file(marker)
    }
}

impl Drop for FolderCopy {
    fn drop(&mut self) {
        self.file = None;
        // Whatever cannot be deleted keeps its marker.
        if !self.is_whole && self.delete_contents().is_ok() && self.is_new {
            let _ = fs::remove_dir(&self.dir);
        }
    }
}

/// By the folders' identities, which no symbolic link or second mount disguises.
fn ensure_outside(dir: &Path, original: &Metadata) -> anyhow::Result<()> {
    let existing = (dir.ancestors().find(|it| it.exists())).unwrap_or(dir);
    let to_make = dir.strip_prefix(existing).unwrap_or(dir);
    ensure!(
        !to_make.iter().any(|part| part == ".."),
        WrongUsage(format!(
            "{} leads through a folder that does not exist; write it without the ..",
            shown(dir)
        ))
    );
    let is_original = |it: Metadata| (it.dev(), it.ino()) == (original.dev(), original.ino());
    let real = existing.canonicalize().map_err(failed("find", existing))?;
    ensure!(
        !(real.ancestors()).any(|it| it.metadata().is_ok_and(is_original)),
        WrongUsage(format!(
            "{} is in the queue folder itself; name a folder outside it, preferably on another \
             disk",
            shown(dir)
        ))
    );
    Ok(())
}

fn ensure_empty(dir: &Path) -> anyhow::Result<()> {
    let fault = if !dir.is_dir() {
        "is not a folder; name a new or empty one"
    } else if dir.join(INCOMPLETE_BACKUP).exists() {
        "holds a backup that is in progress or was cut short; delete it, or name another folder"
    } else {
        let mut entries = fs::read_dir(dir).map_err(failed("list", dir))?;
        if entries.all(|entry| entry.is_ok_and(|it| it.file_name() == LOST_AND_FOUND)) {
            return Ok(());
        }
        "is not empty, and a backup never overwrites files; name a new or empty folder"
    };
    bail!(WrongUsage(format!("{} {fault}", shown(dir))))
}

fn create_private(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    options.write(true).create_new(true).mode(0o600).open(path)
}

fn create_private_folder(path: &Path) -> anyhow::Result<()> {
    let created = DirBuilder::new().recursive(true).mode(0o700).create(path);
    created.map_err(failed("create", path))
}

fn sync_folder(path: &Path) -> anyhow::Result<()> {
    OsDisk.sync_dir(path).map_err(failed("sync", path))
}

fn is_closed_to_us(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem | ErrorKind::InvalidInput
    )
}

fn failed(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> anyhow::Error {
    move |cause| {
        let advice = match cause.kind() {
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => {
                "free some space, or name a folder on another file system"
            }
            ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem => {
                "name a folder that this user may write to"
            }
            _ => "check that path and its disk",
        };
        anyhow!("cannot {action} {}: {cause}; {advice}", shown(path))
    }
}
