//! Removes what a crash or a power cut left of the last write: a line cut short, and lines with
//! NUL bytes where pages were lost. None of that was acked, so it comes again whole.
//!
//! A whole line is never removed, as nothing tells whether it was acked.

use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use sdp_formats::json;
use sdp_formats::point::MAX_POINT_BYTES;
use tracing::warn;

use super::connection::GROUP_BYTES;
use super::output::is_same_file;

/// More than a write, unless its last line is huge.
const WINDOW_BYTES: u64 = 8 * GROUP_BYTES as u64;
const BLOCK_BYTES: u64 = 64 * 1024;

/// `appending` is the file at `path`.
pub fn trim(path: &Path, mut appending: &File) -> io::Result<()> {
    let opened = appending.metadata()?;
    if opened.len() == 0 {
        return Ok(());
    }
    let (file, may_rewrite) = match File::options().read(true).write(true).open(path) {
        Ok(file) => (file, true),
        // An append-only file.
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => (File::open(path)?, false),
        Err(error) => return Err(error),
    };
    if !is_same_file(&file.metadata()?, &opened) {
        return Ok(());
    }
    let mut length = opened.len();
    let last_line = start_of_line(&file, length)?..length;
    if !last_line.is_empty() && (!may_rewrite || is_point(&file, last_line.clone())?) {
        appending.write_all(b"\n")?;
        length += 1;
    }
    if !may_rewrite {
        return Ok(());
    }
    let start = start_of_line(&file, last_line.start.saturating_sub(WINDOW_BYTES))?;
    let mut end = start;
    for lines in whole_lines(&file, start..length)? {
        if lines.start != end {
            for_each_block(&file, lines.clone(), |at, block| {
                file.write_all_at(block, end + (at - lines.start))
            })?;
        }
        end += lines.end - lines.start;
    }
    if end < length {
        file.sync_data()?;
        file.set_len(end)?;
        let (bytes, path) = (length - end, path.display());
        warn!(
            "removed {bytes} bytes of an interrupted write from {path}; its points are written again"
        );
    }
    Ok(())
}

/// The runs of lines that have their line break, and no NUL.
fn whole_lines(file: &File, range: Range<u64>) -> io::Result<Vec<Range<u64>>> {
    let mut runs: Vec<Range<u64>> = Vec::new();
    let (mut start, mut has_nul) = (range.start, false);
    for_each_block(file, range, |at, block| {
        for index in memchr::memchr2_iter(0, b'\n', block) {
            if block[index] == 0 {
                has_nul = true;
                continue;
            }
            let end = at + index as u64 + 1;
            match runs.last_mut() {
                _ if has_nul => {}
                Some(run) if run.end == start => run.end = end,
                _ => runs.push(start..end),
            }
            (start, has_nul) = (end, false);
        }
        Ok(())
    })?;
    Ok(runs)
}

fn is_point(file: &File, range: Range<u64>) -> io::Result<bool> {
    Ok(range.end - range.start <= MAX_POINT_BYTES as u64
        && json::check_point(&read(file, range)?).is_ok())
}

/// The position after the last line break before `end`.
fn start_of_line(file: &File, mut end: u64) -> io::Result<u64> {
    while end > 0 {
        let start = end.saturating_sub(BLOCK_BYTES);
        if let Some(index) = memchr::memrchr(b'\n', &read(file, start..end)?) {
            return Ok(start + index as u64 + 1);
        }
        end = start;
    }
    Ok(0)
}

fn for_each_block(
    file: &File,
    range: Range<u64>,
    mut visit: impl FnMut(u64, &[u8]) -> io::Result<()>,
) -> io::Result<()> {
    (range.clone().step_by(BLOCK_BYTES as usize))
        .try_for_each(|at| visit(at, &read(file, at..range.end.min(at + BLOCK_BYTES))?))
}

fn read(file: &File, range: Range<u64>) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; (range.end - range.start) as usize];
    file.read_exact_at(&mut bytes, range.start)?;
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn trimmed(content: &str) -> String {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, content).unwrap();
        let appending = File::options().append(true).open(&file).unwrap();
        trim(file.path(), &appending).unwrap();
        std::fs::read_to_string(&file).unwrap()
    }

    #[test]
    fn damage_goes_and_every_whole_line_stays() {
        let (nuls, many) = ("\0".repeat(9 << 20), "{\"a\":1}\n".repeat(30_000));
        for (content, expected) in [
            ("{}\n".to_owned(), "{}\n".to_owned()),
            ("{}\n{\"a\":".into(), "{}\n".into()),
            ("{}\n{\"a\":1}".into(), "{}\n{\"a\":1}\n".into()),
            ("\0\0\0".into(), String::new()),
            ("{}\n\0\0\n".into(), "{}\n".into()),
            (format!("{many}{{\"a\"{nuls}"), many.clone()),
            (
                format!("{{}}\n{{\0\0:1}}\n{many}\0\n{{}}\n{{"),
                format!("{{}}\n{many}{{}}\n"),
            ),
        ] {
            assert!(trimmed(&content) == expected, "{:?}", &content[..3]);
        }
    }
}
