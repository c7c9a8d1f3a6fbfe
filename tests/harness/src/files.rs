//! Looks at, and damages, a queue folder from outside.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use crate::Forwarder;

/// Regular files at any depth, sorted.
pub fn files_under(folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for path in fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
    {
        if path.is_dir() {
            files.extend(files_under(&path));
        } else if path.is_file() {
            files.push(path);
        }
    }
    files.sort();
    files
}

pub fn copy_files(from: &Path, to: &Path) {
    for file in files_under(from) {
        let copy = to.join(file.strip_prefix(from).unwrap());
        fs::create_dir_all(copy.parent().unwrap()).unwrap();
        fs::copy(file, copy).unwrap();
    }
}

pub fn flip_byte(path: &Path, offset: u64) {
    let file = File::options().read(true).write(true).open(path).unwrap();
    let mut byte = [0];
    file.read_exact_at(&mut byte, offset).unwrap();
    file.write_all_at(&[!byte[0]], offset).unwrap();
}

impl Forwarder {
    /// A publisher's log files, oldest first, without its dead letters.
    pub fn log_files(&self, publisher: &str) -> Vec<PathBuf> {
        let folder = self.queue_dir().join("queues").join(publisher);
        let mut files = files_under(&folder);
        files.retain(|path| {
            path.parent() == Some(&folder) && path.extension().is_some_and(|end| end == "log")
        });
        files
    }

    /// The lines of a publisher made by [`crate::Config::publish_to_file`].
    pub fn written(&self, publisher: &str) -> Vec<String> {
        let text = fs::read_to_string(self.folder().join(format!("{publisher}.ndjson")));
        text.unwrap_or_default().lines().map(String::from).collect()
    }

    /// The space that the whole queue folder takes.
    pub fn disk_usage_bytes(&self) -> u64 {
        let files = files_under(&self.queue_dir());
        files
            .iter()
            .filter_map(|path| path.metadata().ok())
            .map(|file| file.blocks() * 512)
            .sum()
    }
}
