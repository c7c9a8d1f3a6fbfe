//! A backup on its way from whoever has the queue folder open to the `admin` process.
//!
//! It is a run of parts: a kind, a 4-byte length and that many bytes. It is never stored.

use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};

use anyhow::{Context, bail, ensure};
use sdp_engine::Engine;
use sdp_storage::{SnapshotContent, wire};
use serde::{Deserialize, Serialize};

use super::output::Output;
use crate::logging::printable;
use crate::queue_folder::shown;

const CHUNK_BYTES: usize = 256 << 10;
/// Far more than the largest cursor.
const MAX_PART_BYTES: usize = 64 << 20;

const SUMMARY: u8 = b's';
const CURSOR: u8 = b'c';
const FILE: u8 = b'f';
const BYTES: u8 = b'b';
const SECOND_NAME: u8 = b'n';
const END: u8 = b'e';

#[derive(Serialize, Deserialize)]
pub(super) struct Summary {
    pub queued_points: u64,
    pub dead_points: u64,
    /// About how much the files hold.
    pub bytes: u64,
    /// The free space that the running service needs on its file system.
    pub min_free_bytes: u64,
}

/// In their order. Paths are relative to the queue folder, and cannot lead out of it.
pub(super) enum Part<'a> {
    Summary(Summary),
    Cursor(&'a str, &'a [u8]),
    File(&'a Path),
    /// More of the last file.
    Bytes(&'a [u8]),
    SecondName {
        path: &'a Path,
        first: &'a Path,
    },
    /// Without it, the archive was cut short.
    End,
}

pub(super) fn send(engine: &Engine, out: &mut dyn Output) -> anyhow::Result<()> {
    let mut backup = engine.backup()?;
    let summary = Summary {
        queued_points: backup.queued_points,
        dead_points: (engine.queues().iter())
            .map(|it| it.contents().dead_points)
            .sum(),
        bytes: backup.files.bytes(),
        min_free_bytes: backup.min_free_bytes,
    };
    put(out, SUMMARY, &serde_json::to_vec(&summary)?)?;
    warn_of_what_carries_over(engine, out)?;
    for (key, value) in &backup.cursors {
        put(out, CURSOR, &pair(key.as_bytes(), value))?;
    }
    let relative = |path: &Path| {
        let inner = path.strip_prefix(&backup.dir);
        inner.map(|it| it.as_os_str().as_bytes().to_vec())
    };
    let mut chunk = Vec::with_capacity(CHUNK_BYTES);
    while let Some(file) = backup.files.next_file()? {
        let path = relative(&file.path)?;
        match file.content {
            SnapshotContent::SameAs(first) => {
                put(out, SECOND_NAME, &pair(&path, &relative(&first)?))?;
            }
            SnapshotContent::Bytes(mut bytes) => {
                put(out, FILE, &path)?;
                let unreadable = || format!("cannot read {}; check the disk", shown(&file.path));
                while next_chunk(&mut bytes, &mut chunk).with_context(unreadable)? > 0 {
                    put(out, BYTES, &chunk)?;
                }
            }
        }
    }
    Ok(put(out, END, &[])?)
}

fn next_chunk(file: &mut dyn Read, chunk: &mut Vec<u8>) -> io::Result<usize> {
    chunk.clear();
    file.take(CHUNK_BYTES as u64).read_to_end(chunk)
}

fn warn_of_what_carries_over(engine: &Engine, out: &mut dyn Output) -> io::Result<()> {
    for status in engine.status() {
        let name = printable(&status.name);
        if status.paused {
            out.warning(&format!(
                "{name} is paused, and will be paused in the copy too"
            ))?;
        }
        if status.replay.is_some() {
            out.warning(&format!(
                "a replay of {name} is in progress, and will continue in the copy too"
            ))?;
        }
    }
    Ok(())
}

fn put(out: &mut dyn Output, kind: u8, payload: &[u8]) -> io::Result<()> {
    let [a, b, c, d] = (payload.len() as u32).to_le_bytes();
    out.result(&[kind, a, b, c, d])?;
    out.result(payload)
}

fn pair(first: &[u8], second: &[u8]) -> Vec<u8> {
    let mut both = Vec::new();
    wire::put_bytes(&mut both, first);
    both.extend_from_slice(second);
    both
}

/// The next part, which lies in `buffer`. `None` if the archive breaks off.
pub(super) fn next_part<'a>(
    archive: &mut impl Read,
    buffer: &'a mut Vec<u8>,
) -> anyhow::Result<Option<Part<'a>>> {
    const FOREIGN: &str = "the running service is a different version from this command; restart \
                         the service";
    let mut header = [0; 5];
    if archive.read_exact(&mut header).is_err() {
        return Ok(None);
    }
    let [kind, length @ ..] = header;
    let length = u32::from_le_bytes(length) as usize;
    ensure!(length <= MAX_PART_BYTES, FOREIGN);
    buffer.resize(length, 0);
    if archive.read_exact(buffer).is_err() {
        return Ok(None);
    }
    let mut payload = buffer.as_slice();
    Ok(Some(match kind {
        SUMMARY => Part::Summary(serde_json::from_slice(payload).context(FOREIGN)?),
        CURSOR => {
            let key = wire::take_bytes(&mut payload).and_then(|it| str::from_utf8(it).ok());
            Part::Cursor(key.context(FOREIGN)?, payload)
        }
        FILE => Part::File(inner_path(payload).context(FOREIGN)?),
        BYTES => Part::Bytes(payload),
        SECOND_NAME => Part::SecondName {
            path: (wire::take_bytes(&mut payload).and_then(inner_path)).context(FOREIGN)?,
            first: inner_path(payload).context(FOREIGN)?,
        },
        END => Part::End,
        _ => bail!(FOREIGN),
    }))
}

/// Root may be writing what a lesser user sends.
fn inner_path(bytes: &[u8]) -> Option<&Path> {
    let path = Path::new(OsStr::from_bytes(bytes));
    let only_descends = (path.components()).all(|it| matches!(it, Component::Normal(_)));
    (only_descends && !bytes.is_empty()).then_some(path)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::admin::output::Captured;

    #[test]
    fn a_path_that_leaves_the_copy_is_refused() {
        for (path, is_taken) in [
            ("queues/a b/paused", true),
            ("/roster", false),
            ("queues/../../roster", false),
            ("", false),
        ] {
            let mut sent = Captured::default();
            put(&mut sent, FILE, path.as_bytes()).unwrap();
            let is_ok = next_part(&mut sent.0.as_slice(), &mut Vec::new()).is_ok();
            assert_eq!(is_ok, is_taken, "{path}");
        }
    }
}
