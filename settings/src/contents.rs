//! What a file held when it was read.

use std::fmt;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{DumpableBehavior, dumpable_behavior};

const MAX_FILE_BYTES: u64 = 4 << 20;

/// It may be a secret, so `Debug` shows only the path. Its clones share the bytes.
#[derive(Clone)]
pub struct Contents(Arc<Shared>);

struct Shared {
    path: PathBuf,
    bytes: Vec<u8>,
    /// A file in memory, and the path that opens it. It is `None` on a host without `/proc`.
    copy: OnceLock<Option<(File, PathBuf)>>,
}

impl Contents {
    pub fn read(path: &Path) -> io::Result<Self> {
        let mut bytes = Vec::new();
        (File::open(path)?.take(MAX_FILE_BYTES + 1)).read_to_end(&mut bytes)?;
        if bytes.len() as u64 > MAX_FILE_BYTES {
            return Err(io::Error::other(
                "the file is larger than the limit of 4 MiB",
            ));
        }
        Ok(Self(Arc::new(Shared {
            path: path.to_owned(),
            bytes,
            copy: OnceLock::new(),
        })))
    }

    pub fn path(&self) -> &Path {
        &self.0.path
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0.bytes
    }

    /// Without a byte order mark.
    pub fn text(&self) -> io::Result<&str> {
        let text = str::from_utf8(self.bytes()).map_err(|error| {
            let valid = self.bytes().iter().take(error.valid_up_to());
            let line = valid.filter(|byte| **byte == b'\n').count() + 1;
            io::Error::other(format!("line {line} is not UTF-8; save the file as UTF-8"))
        })?;
        Ok(text.trim_start_matches('\u{feff}'))
    }

    /// For a library that opens files itself: a path that gives these bytes for as long as they are
    /// held, whatever becomes of the file. If no copy can be made, it is the file's own.
    pub fn lasting_path(&self) -> &Path {
        let copy = self.0.copy.get_or_init(|| self.copy().ok());
        copy.as_ref().map_or(self.path(), |(_, path)| path)
    }

    /// As [`Self::lasting_path`], for a program that we run. It cannot reach the copy if this
    /// process has changed its user, or has gained capabilities from its file.
    pub fn lasting_path_for_child(&self) -> &Path {
        match dumpable_behavior() {
            Ok(DumpableBehavior::Dumpable) => self.lasting_path(),
            _ => self.path(),
        }
    }

    fn copy(&self) -> io::Result<(File, PathBuf)> {
        let mut file = File::from(memfd_create("credential", MemfdFlags::CLOEXEC)?);
        file.write_all(self.bytes())?;
        // To a child, `self` would mean the child.
        let process = std::fs::canonicalize("/proc/self")?;
        let path = process.join(format!("fd/{}", file.as_raw_fd()));
        File::open(&path)?;
        Ok((file, path))
    }
}

impl PartialEq for Contents {
    fn eq(&self, other: &Self) -> bool {
        self.path() == other.path() && self.bytes() == other.bytes()
    }
}

impl fmt::Debug for Contents {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "<the contents of {}>", self.path().display())
    }
}

pub fn read_text(path: &Path) -> io::Result<String> {
    Ok(Contents::read(path)?.text()?.to_owned())
}
