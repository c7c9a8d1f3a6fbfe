//! Finds and removes lines in a file of any size, a block at a time.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

const BLOCK_BYTES: u64 = 64 * 1024;

/// The runs of lines that have no NUL. `range` holds whole lines.
pub fn without_nul(file: &File, range: Range<u64>) -> io::Result<Vec<Range<u64>>> {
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

/// Makes `runs` all that the file has from `start` on, and returns its new length.
pub fn keep_only(file: &File, start: u64, runs: &[Range<u64>]) -> io::Result<u64> {
    let mut end = start;
    for run in runs {
        if run.start != end {
            for_each_block(file, run.clone(), |at, block| {
                file.write_all_at(block, end + (at - run.start))
            })?;
        }
        end += run.end - run.start;
    }
    file.sync_data()?;
    file.set_len(end)?;
    Ok(end)
}

/// The position after the last line break in `range`, or else its start.
pub fn start_of_last(file: &File, range: Range<u64>) -> io::Result<u64> {
    let mut end = range.end;
    while end > range.start {
        let start = end.saturating_sub(BLOCK_BYTES).max(range.start);
        if let Some(index) = memchr::memrchr(b'\n', &read(file, start..end)?) {
            return Ok(start + index as u64 + 1);
        }
        end = start;
    }
    Ok(range.start)
}

pub fn read(file: &File, range: Range<u64>) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; (range.end - range.start) as usize];
    file.read_exact_at(&mut bytes, range.start)?;
    Ok(bytes)
}

fn for_each_block(
    file: &File,
    range: Range<u64>,
    mut visit: impl FnMut(u64, &[u8]) -> io::Result<()>,
) -> io::Result<()> {
    (range.clone().step_by(BLOCK_BYTES as usize))
        .try_for_each(|at| visit(at, &read(file, at..range.end.min(at + BLOCK_BYTES))?))
}
