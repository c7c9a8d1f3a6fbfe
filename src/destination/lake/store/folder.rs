//! A lake on a local or mounted file system.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::Path;

pub(super) fn list(dir: &Path) -> io::Result<Vec<String>> {
    let entries = match fs::read_dir(dir) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?,
    };
    // A run that was killed may have renamed a file without syncing its name.
    sync_names(dir)?;
    entries
        .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
        .collect()
}

pub(super) fn put(dir: &Path, name: &str, draft: &str, contents: &[u8]) -> io::Result<()> {
    fs::create_dir_all(dir)?;
    let draft = dir.join(draft);
    let written = File::create(&draft).and_then(|mut file| {
        file.write_all(contents)?;
        file.sync_all()
    });
    if written.is_err() {
        // It may share a full disk with the queue.
        let _ = fs::remove_file(&draft);
    }
    written?;
    fs::rename(&draft, dir.join(name))?;
    sync_names(dir)
}

/// Syncs `dir`, and above it every folder that this user could have added to.
fn sync_names(dir: &Path) -> io::Result<()> {
    let is_writable = |dir: &&Path| rustix::fs::access(*dir, rustix::fs::Access::WRITE_OK).is_ok();
    (dir.ancestors().take_while(is_writable)).try_for_each(|dir| File::open(dir)?.sync_all())
}
