//! The open file, which follows its path through a rotation.

use std::fs::{self, File, Metadata};
use std::io::{self, BufWriter, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{OFlags, fcntl_setfl};

use super::tail;

const BUFFER_BYTES: usize = 128 * 1024;
const MAX_ROTATIONS_PER_WRITE: usize = 8;

pub struct Output {
    file: File,
    can_sync: bool,
    /// Of a plain file that we opened, with what it led to then.
    path: Option<(PathBuf, Metadata)>,
}

impl Output {
    /// `None` is standard output.
    pub fn open(path: Option<PathBuf>) -> io::Result<Self> {
        let file = match &path {
            Some(path) => open_for_appending(path)?,
            None => io::stdout().as_fd().try_clone_to_owned()?.into(),
        };
        let metadata = file.metadata()?;
        let can_sync = metadata.is_file();
        let path = path.filter(|_| can_sync);
        if let Some(path) = &path {
            tail::trim(path, &file)?;
            // A file that is gone again is noticed before the write.
            if let Ok(path) = path.canonicalize()
                && let Some(folder) = path.parent()
            {
                File::open(folder)?.sync_all()?;
            }
        }
        Ok(Self {
            file,
            can_sync,
            path: path.map(|path| (path, metadata)),
        })
    }

    /// Returns once the lines are durable, in a file that had the path when they were written.
    pub fn append(
        &mut self,
        lines: impl Iterator<Item = impl AsRef<[u8]>> + Clone,
    ) -> io::Result<()> {
        for _ in 0..MAX_ROTATIONS_PER_WRITE {
            if self.was_rotated() {
                *self = Self::open(self.path.as_ref().map(|(path, _)| path.clone()))?;
            }
            self.write(lines.clone())?;
            // Otherwise whoever took the file away may have read it before these lines came.
            if !self.was_rotated() {
                return match self.can_sync {
                    true => self.file.sync_data(),
                    false => Ok(()),
                };
            }
        }
        Err(io::Error::other("another program keeps replacing it"))
    }

    fn write(&self, lines: impl Iterator<Item = impl AsRef<[u8]>>) -> io::Result<()> {
        let mut out = BufWriter::with_capacity(BUFFER_BYTES, &self.file);
        for line in lines {
            let line = line.as_ref();
            // Whole lines, so that a rotation or another writer does not come between two halves.
            if out.buffer().len() + line.len() >= BUFFER_BYTES {
                out.flush()?;
            }
            out.write_all(line)?;
            out.write_all(b"\n")?;
        }
        out.flush()
    }

    fn was_rotated(&self) -> bool {
        self.path.as_ref().is_some_and(|(path, opened)| {
            !fs::metadata(path).is_ok_and(|now| is_same_file(&now, opened))
        })
    }
}

pub(super) fn is_same_file(one: &Metadata, other: &Metadata) -> bool {
    (one.dev(), one.ino()) == (other.dev(), other.ino())
}

/// A named pipe with no reader is an error to retry, not a wait that nothing could end.
fn open_for_appending(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    options.append(true).create(true);
    let file = options.custom_flags(libc::O_NONBLOCK).open(path);
    let file = file.map_err(|error| match error.raw_os_error() {
        Some(libc::ENXIO) => io::Error::other("nobody reads it"),
        _ => error,
    })?;
    fcntl_setfl(&file, OFlags::APPEND)?;
    Ok(file)
}
