//! The real file system.
//!
//! A symbolic link that loops holds no data, so it counts as a file that is not there. When its
//! name is needed, it is renamed to `NAME.looping-link`.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::io::Errno;

use crate::disk::{Disk, DiskFile, Space};

const SET_ASIDE_SUFFIX: &str = ".looping-link";
/// The deepest folder in the queue folder is `queues/NAME/dead/damaged`.
const MAX_DEPTH: usize = 4;

fn is_loop(error: &io::Error) -> bool {
    Errno::from_io_error(error) == Some(Errno::LOOP)
}

fn is_looping_link(path: &Path) -> bool {
    path.is_symlink() && fs::metadata(path).is_err_and(|it| is_loop(&it))
}

fn loop_as_absent<T>(result: io::Result<T>) -> io::Result<T> {
    result.map_err(|error| match is_loop(&error) {
        true => io::Error::new(ErrorKind::NotFound, error),
        false => error,
    })
}

/// Tries again if `create` fails and a looping link was in the way of `path`.
fn past_loops<T>(path: &Path, create: impl Fn() -> io::Result<T>) -> io::Result<T> {
    create().or_else(|error| {
        let link = path
            .ancestors()
            .find(|it| is_looping_link(it))
            .ok_or(error)?;
        let mut aside = link.as_os_str().to_owned();
        aside.push(SET_ASIDE_SUFFIX);
        fs::rename(link, aside).and_then(|()| create())
    })
}

fn find_loops(dir: &Path, depth: usize, found: &mut Vec<PathBuf>) {
    for entry in fs::read_dir(dir).into_iter().flatten().flatten() {
        let is_set_aside = entry
            .file_name()
            .to_string_lossy()
            .ends_with(SET_ASIDE_SUFFIX);
        if is_set_aside || entry.file_type().is_ok_and(|it| it.is_file()) {
            continue;
        }
        let path = entry.path();
        if is_looping_link(&path) {
            found.push(path);
        } else if depth < MAX_DEPTH && !leads_back_to(&path, dir) {
            find_loops(&path, depth + 1, found);
        }
    }
}

/// Whether `path` is a link to `dir` or to a folder above it.
fn leads_back_to(path: &Path, dir: &Path) -> bool {
    let is_above = |target| dir.canonicalize().is_ok_and(|dir| dir.starts_with(target));
    path.is_symlink() && path.canonicalize().is_ok_and(is_above)
}

#[derive(Clone, Copy, Debug)]
pub struct OsDisk;

impl OsDisk {
    /// Opens a file to be rewritten in place, and creates it if there is none.
    pub fn open_in_place(path: &Path) -> io::Result<File> {
        let mut options = File::options();
        options.write(true).create(true).truncate(false).mode(0o640);
        past_loops(path, || options.open(path))
    }

    /// Leaves alone a looping link that is in the way.
    pub(crate) fn create_dir_plainly(dir: &Path) -> io::Result<()> {
        fs::DirBuilder::new()
            .recursive(true)
            .mode(0o750)
            .create(dir)
    }
}

impl Disk for OsDisk {
    fn create_dir(&self, dir: &Path) -> io::Result<()> {
        past_loops(dir, || Self::create_dir_plainly(dir))
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<(String, u64)>> {
        let mut files = Vec::new();
        for entry in loop_as_absent(fs::read_dir(dir))? {
            let entry = entry?;
            match loop_as_absent(fs::metadata(entry.path())) {
                Ok(metadata) if metadata.is_file() => {
                    let name = entry.file_name().to_string_lossy().into_owned();
                    files.push((name, metadata.len()));
                }
                Err(error)
                    if !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
                {
                    return Err(error);
                }
                _ => {}
            }
        }
        Ok(files)
    }

    fn create(&self, path: &Path) -> io::Result<Box<dyn DiskFile>> {
        let mut options = File::options();
        options.write(true).create_new(true).mode(0o640);
        Ok(Box::new(loop_as_absent(past_loops(path, || {
            options.open(path)
        }))?))
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(loop_as_absent(File::open(path))?))
    }

    fn link(&self, path: &Path, second: &Path) -> io::Result<()> {
        past_loops(second, || fs::hard_link(path, second))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        loop_as_absent(fs::remove_file(path))
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        loop_as_absent(File::open(dir))?.sync_all()
    }

    fn space(&self, dir: &Path) -> io::Result<Space> {
        let stats = rustix::fs::statvfs(dir)?;
        Ok(Space {
            total_bytes: stats.f_blocks.saturating_mul(stats.f_frsize),
            free_bytes: stats.f_bavail.saturating_mul(stats.f_frsize),
            block_bytes: stats.f_frsize,
        })
    }

    fn looping_links(&self, dir: &Path) -> Vec<PathBuf> {
        let mut found = Vec::new();
        find_loops(dir, 0, &mut found);
        found.sort();
        found
    }
}

impl DiskFile for File {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        FileExt::read_at(self, buffer, offset)
    }

    fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        FileExt::write_all_at(self, bytes, offset)
    }

    fn truncate(&self, length: u64) -> io::Result<()> {
        self.set_len(length)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()?;
        // Writes to a file that someone deleted succeed, and are lost.
        match self.metadata()?.nlink() {
            0 => Err(io::Error::other("the file has been deleted")),
            _ => Ok(()),
        }
    }
}
