//! Reading what `write_durably` wrote.

use std::io::{self, ErrorKind};
use std::path::Path;

use sdp_storage::{Disk, Error};

const MAX_FILE_BYTES: usize = 4 << 20;

/// `None` if there is no such file, or it is not text.
pub(crate) fn read_text(disk: &dyn Disk, path: &Path) -> sdp_storage::Result<Option<String>> {
    let read = || -> io::Result<Vec<u8>> {
        let (file, mut text, mut chunk) = (disk.open(path)?, Vec::new(), [0; 4096]);
        while text.len() <= MAX_FILE_BYTES
            && let length @ 1.. = file.read_at(&mut chunk, text.len() as u64)?
        {
            text.extend_from_slice(&chunk[..length]);
        }
        Ok(text)
    };
    match read() {
        Ok(text) => Ok(String::from_utf8(text).ok()),
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
        Err(cause) => Err(Error::Io {
            action: "read",
            path: path.to_owned(),
            cause,
        }),
    }
}
