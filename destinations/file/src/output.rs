//! The open file, which follows its path through a rotation.

use std::fs::{self, File, Metadata};
use std::io::{self, BufWriter, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{OFlags, fcntl_setfl};

use super::note;
use super::tail::{Tail, is_same_file};

const BUFFER_BYTES: usize = 128 * 1024;
const MAX_ROTATIONS_PER_WRITE: usize = 8;

pub struct Output {
    file: File,
    can_sync: bool,
    /// Of a plain file that we opened, with what it led to then.
    path: Option<(PathBuf, Metadata)>,
    own_dir: PathBuf,
    tail: Option<Tail>,
    /// Our latest write, if it ended well.
    synced: Option<note::Write>,
}

impl Output {
    /// `None` is standard output. `own_dir` is the folder of the publisher's queue.
    pub fn open(path: Option<PathBuf>, own_dir: PathBuf) -> io::Result<Self> {
        let file = match &path {
            Some(path) => open_for_appending(path)?,
            None => io::stdout().as_fd().try_clone_to_owned()?.into(),
        };
        let metadata = file.metadata()?;
        let can_sync = metadata.is_file();
        let path = path.filter(|_| can_sync);
        let mut tail = None;
        if let Some(path) = &path {
            tail = Tail::open(path, &metadata, &own_dir)?;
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
            own_dir,
            tail,
            synced: None,
        })
    }

    /// Returns once the lines are durable, in a file that had the path when they were written.
    pub fn append(&mut self, lines: &[impl AsRef<[u8]>]) -> io::Result<()> {
        self.synced = None;
        for _ in 0..MAX_ROTATIONS_PER_WRITE {
            if self.was_rotated() {
                let path = self.path.as_ref().map(|(path, _)| path.clone());
                *self = Self::open(path, self.own_dir.clone())?;
            }
            let write = self.tail.as_mut().map(|tail| tail.begin(lines, &self.file));
            let write = write.transpose()?;
            if let Err(cause) = self.write(lines) {
                // If this fails too, it is tried again when the file is next opened.
                _ = self.tail.as_ref().map(Tail::mend);
                return Err(cause);
            }
            // Otherwise whoever took the file away may have read it before these lines came.
            if !self.was_rotated() {
                if self.can_sync {
                    self.file.sync_data()?;
                }
                self.synced = write;
                return Ok(());
            }
        }
        Err(io::Error::other("another program keeps replacing it"))
    }

    /// From here on, what is added to the file is not taken for a torn write of ours.
    pub fn end(&mut self) {
        if let (Some(tail), Some(synced)) = (&self.tail, self.synced.take()) {
            tail.end(&synced);
        }
    }

    fn write(&self, lines: &[impl AsRef<[u8]>]) -> io::Result<()> {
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

/// A named pipe with no reader is an error to retry, not a wait that nothing could end.
fn open_for_appending(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    options.append(true).create(true);
    let file = options.custom_flags(libc::O_NONBLOCK).open(path);
    let file = file.map_err(|error| match error.raw_os_error() {
        Some(libc::ENXIO) => io::Error::other("no program is reading this named pipe"),
        _ => error,
    })?;
    fcntl_setfl(&file, OFlags::APPEND)?;
    Ok(file)
}
