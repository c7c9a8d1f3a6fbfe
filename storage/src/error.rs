use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use crate::block::MAX_RECORD_BYTES;
use crate::version::FORMAT_VERSION;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action} {}: {cause}; {}", path.display(), advice(cause))]
    Io {
        action: &'static str,
        path: PathBuf,
        cause: io::Error,
    },
    #[error(
        "{} is in queue format {found}, but this version reads only formats up to \
         {FORMAT_VERSION}; it was left untouched, so install the newer sdp-forwarder again",
        path.display()
    )]
    NewerFormat { path: PathBuf, found: u32 },
    #[error(
        "{} is locked by another sdp-forwarder; stop that one, or set another forwarder.queue.dir",
        .0.display()
    )]
    Locked(PathBuf),
    #[error("a record of {0} bytes is over the queue's limit of {MAX_RECORD_BYTES}")]
    RecordTooLarge(usize),
}

fn advice(cause: &io::Error) -> &'static str {
    match cause.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => "free some space on that file system",
        ErrorKind::PermissionDenied => {
            "give all of forwarder.queue.dir to the service's user; with the package's defaults, \
             run `sudo chown -R sdp-forwarder: /var/lib/sdp-forwarder`"
        }
        ErrorKind::ReadOnlyFilesystem => "check that the service may write to forwarder.queue.dir",
        ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::AlreadyExists => {
            "check that forwarder.queue.dir is a folder"
        }
        _ => "check the disk and the kernel log",
    }
}

pub(crate) trait Context<T> {
    fn doing(self, action: &'static str, path: &Path) -> Result<T>;
}

impl<T> Context<T> for io::Result<T> {
    fn doing(self, action: &'static str, path: &Path) -> Result<T> {
        self.map_err(|cause| Error::Io {
            action,
            path: path.to_owned(),
            cause,
        })
    }
}
