//! The end of the file, which another program may have written.
//!
//! A crash, a power cut or a full disk leaves a line cut short, and lines with NUL bytes where pages
//! were lost. Those are removed if they are known to be ours: none was acked, so they come again
//! whole. A whole line is never removed, as nothing tells whether it was acked. Any other last line
//! that lacks its line break gets one before our next line.

use std::fs::{File, Metadata};
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write as _};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use sdp_formats::hash::fnv1a_64;
use serde::de::IgnoredAny;
use tracing::warn;

use super::lines;
use super::note::{Note, PROCESS, SAMPLE_BYTES, Write};

/// No more lines join a write of this size, which bounds what a power cut can damage.
pub const GROUP_BYTES: usize = 1 << 20;
/// More than a write, unless its last line is huge.
const WINDOW_BYTES: u64 = 8 * GROUP_BYTES as u64;
/// A shorter piece of a line could be the start of anybody's.
const LEAST_TELLING_BYTES: usize = 32;

pub struct Tail {
    path: PathBuf,
    file: File,
    inode: u64,
    may_rewrite: bool,
    own_dir: PathBuf,
    /// `None` until the queue has a folder, and while that cannot hold it.
    note: Option<Note>,
    has_warned_of_note: bool,
}

impl Tail {
    /// Mends the file. `None` if it is no longer the one that was `opened`, or is new to us and may
    /// only be written.
    pub fn open(path: &Path, opened: &Metadata, own_dir: &Path) -> io::Result<Option<Self>> {
        let is_denied = |error: &io::Error| error.kind() == io::ErrorKind::PermissionDenied;
        let (file, may_rewrite) = match File::options().read(true).write(true).open(path) {
            // An append-only file.
            Err(error) if is_denied(&error) => (File::open(path), false),
            file => (file, true),
        };
        let file = match file {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            Err(error) if is_denied(&error) && opened.len() == 0 => return Ok(None),
            file => file?,
        };
        if !is_same_file(&file.metadata()?, opened) {
            return Ok(None);
        }
        let tail = Self {
            note: Note::open(own_dir, path).ok(),
            has_warned_of_note: false,
            own_dir: own_dir.to_owned(),
            path: path.to_owned(),
            inode: opened.ino(),
            file,
            may_rewrite,
        };
        tail.mend()?;
        Ok(Some(tail))
    }

    /// Makes the file ready for `lines`, and notes that they come. `appending` is the same file.
    pub fn begin(&mut self, lines: &[impl AsRef<[u8]>], mut appending: &File) -> io::Result<Write> {
        if self.note.is_none() {
            self.note = Note::open(&self.own_dir, &self.path).ok();
        }
        let length = self.length()?;
        let follows = |last: Write| last.inode == self.inode && last.bytes.end == length;
        let goes_on = self.noted().is_some_and(follows);
        if !goes_on {
            // The write of a replay to the same file may have failed meanwhile.
            self.mend()?;
            if self.lacks_line_break()? && !self.remove_start_of_any(lines)? {
                appending.write_all(b"\n")?;
            }
            // The note counts on what precedes the write, so that must outlast a power cut.
            appending.sync_data()?;
        }
        let start = self.length()?;
        let size: usize = lines.iter().map(|line| line.as_ref().len() + 1).sum();
        let mut text = (lines.iter()).flat_map(|line| line.as_ref().iter().chain(b"\n"));
        let write = Write {
            process: *PROCESS,
            inode: self.inode,
            bytes: start..start + size as u64,
            preceding: self.hash_before(start)?,
            head: std::array::from_fn(|_| text.next().copied().unwrap_or(0)),
        };
        // A queue's disk that is full must not stop the drain that would free it.
        if let Err(cause) = self.record(&write, goes_on)
            && !std::mem::replace(&mut self.has_warned_of_note, true)
        {
            warn!(
                "cannot record the writes to {} in {}: {cause}. Delivery continues, but a crash \
                 may leave a partial line in the file",
                self.path.display(),
                self.own_dir.display()
            );
        }
        Ok(write)
    }

    fn record(&mut self, write: &Write, goes_on: bool) -> io::Result<()> {
        let note = match self.note.take() {
            Some(note) => note,
            None => Note::open(&self.own_dir, &self.path)?,
        };
        note.replace(write)?;
        if !goes_on {
            note.sync()?;
        }
        self.note = Some(note);
        Ok(())
    }

    /// Notes that all which follows `synced` is another program's, unless we have written since.
    pub fn end(&self, synced: &Write) {
        if let Some(note) = &self.note
            && note.read().as_ref() == Some(synced)
        {
            // A note that stays is taken for that of a crash.
            _ = note.clear();
        }
    }

    /// Removes what is torn of the noted write, and of those that may have followed it.
    pub fn mend(&self) -> io::Result<()> {
        let (Some(note), Some(write)) = (&self.note, self.noted()) else {
            return Ok(());
        };
        let length = self.length()?;
        // No note of this process was lost, so what follows its write is another program's.
        let was_added_to = write.process == *PROCESS && length > write.bytes.end;
        if self.may_rewrite && !was_added_to && self.holds(&write, length)? {
            self.remove_damage(&write, length)?;
        }
        // What a crash left unsynced must not be torn later, when the note is gone.
        self.file.sync_data()?;
        _ = note.clear();
        Ok(())
    }

    fn remove_damage(&self, write: &Write, length: u64) -> io::Result<()> {
        let last_line = lines::start_of_last(&self.file, write.bytes.start..length)?..length;
        let window = write.bytes.start..last_line.start.saturating_sub(WINDOW_BYTES);
        let start = lines::start_of_last(&self.file, window)?;
        let mut kept = lines::without_nul(&self.file, start..last_line.start)?;
        if length > write.bytes.end && !self.looks_torn(last_line.clone(), write)? {
            kept.push(last_line);
        }
        let kept_bytes: u64 = kept.iter().map(|run| run.end - run.start).sum();
        if start + kept_bytes < length {
            self.keep_only(start, &kept)?;
        }
        Ok(())
    }

    /// Whether the file has the start of `write`, as far as that reached the disk.
    fn holds(&self, write: &Write, length: u64) -> io::Result<bool> {
        let Range { start, end } = write.bytes;
        if write.inode != self.inode || length.min(end) <= start {
            return Ok(false);
        }
        let head = start..length.min(end).min(start + SAMPLE_BYTES as u64);
        let head = lines::read(&self.file, head)?;
        let is_ours_or_lost = |(found, ours): (&u8, u8)| *found == ours || *found == 0;
        Ok(self.hash_before(start)? == write.preceding
            && head.iter().zip(write.head).all(is_ours_or_lost))
    }

    /// For a last line beyond the noted write. It is ours if a power cut took the later notes, and
    /// otherwise was added after a crash. Only what cannot be a finished line counts as ours.
    fn looks_torn(&self, line: Range<u64>, write: &Write) -> io::Result<bool> {
        let end = line.end.saturating_sub(WINDOW_BYTES).max(line.start)..line.end;
        let end = lines::read(&self.file, end)?;
        let is_base64 = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/=".contains(byte);
        if end.contains(&0) || (is_base64(&write.head[0]) && end.iter().all(is_base64)) {
            return Ok(true);
        }
        let is_cut_short_with = |more: &[u8]| -> io::Result<bool> {
            let mut file = &self.file;
            file.seek(SeekFrom::Start(line.start))?;
            let text = BufReader::new(file.take(line.end - line.start).chain(more));
            Ok(serde_json::from_reader::<_, IgnoredAny>(text).is_err_and(|it| it.is_eof()))
        };
        // Without a digit, a number that stops after its sign or point is reported as invalid.
        Ok(is_cut_short_with(b"")? || is_cut_short_with(b"0")?)
    }

    /// Removes an unfinished last line with which one of `lines` starts. It was cut short when no
    /// note was kept, or the note is lost, and this write brings its bytes back.
    fn remove_start_of_any(&self, lines: &[impl AsRef<[u8]>]) -> io::Result<bool> {
        let length = self.length()?;
        let window = length.saturating_sub(WINDOW_BYTES)..length;
        let start = lines::start_of_last(&self.file, window.clone())?;
        if !self.may_rewrite || (start == window.start && start > 0) {
            return Ok(false);
        }
        let mut piece = lines::read(&self.file, start..length)?;
        piece.truncate(piece.iter().rposition(|it| *it != 0).map_or(0, |at| at + 1));
        let goes_further = |line: &[u8]| line.len() > piece.len() && line.starts_with(&piece);
        let is_ours =
            piece.len() >= LEAST_TELLING_BYTES && lines.iter().any(|it| goes_further(it.as_ref()));
        if is_ours {
            self.keep_only(start, &[])?;
        }
        Ok(is_ours)
    }

    fn keep_only(&self, start: u64, runs: &[Range<u64>]) -> io::Result<()> {
        let length = self.length()?;
        let bytes = length.saturating_sub(lines::keep_only(&self.file, start, runs)?);
        let path = self.path.display();
        warn!(
            "removed {bytes} bytes of an interrupted write from {path}; its points are written again"
        );
        Ok(())
    }

    fn lacks_line_break(&self) -> io::Result<bool> {
        let length = self.length()?;
        Ok(length > 0 && lines::read(&self.file, length - 1..length)? != b"\n")
    }

    fn hash_before(&self, position: u64) -> io::Result<u64> {
        let sample = position.saturating_sub(SAMPLE_BYTES as u64)..position;
        Ok(fnv1a_64(&lines::read(&self.file, sample)?))
    }

    fn noted(&self) -> Option<Write> {
        self.note.as_ref()?.read()
    }

    fn length(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }
}

pub fn is_same_file(one: &Metadata, other: &Metadata) -> bool {
    (one.dev(), one.ino()) == (other.dev(), other.ino())
}

#[cfg(test)]
mod tests;
