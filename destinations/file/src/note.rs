//! A note, in the queue's folder, of the latest write to a file. It is the proof that bytes at the
//! file's end are ours, and without that proof none is removed.
//!
//! The note is rewritten before each write, but synced only when a run of writes begins. So after a
//! power cut it may tell of an earlier write of the same run, which the later ones follow directly.

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::LazyLock;

use sdp_formats::hash::fnv1a_64;

/// How much of the file, on each side of a write's start, identifies the write.
pub const SAMPLE_BYTES: usize = 64;
const NOTE_BYTES: usize = 5 * 8 + SAMPLE_BYTES + 4;

/// Tells this process from every earlier one, which its id would not after a reboot.
pub static PROCESS: LazyLock<u64> = LazyLock::new(|| RandomState::new().hash_one(()));

#[derive(Clone, Debug, PartialEq)]
pub struct Write {
    /// The [`PROCESS`] that made it.
    pub process: u64,
    pub inode: u64,
    /// Where its bytes go. All before them is synced, or is another program's.
    pub bytes: Range<u64>,
    /// The hash of the file's last bytes before it.
    pub preceding: u64,
    /// Its first bytes, and then zeros.
    pub head: [u8; SAMPLE_BYTES],
}

pub struct Note {
    file: File,
    folder: File,
}

impl Note {
    pub fn open(own_dir: &Path, output: &Path) -> io::Result<Self> {
        let name = format!("file-{:016x}", fnv1a_64(output.as_os_str().as_bytes()));
        let folder = File::open(own_dir)?;
        let mut options = File::options();
        options.read(true).write(true).create(true).truncate(false);
        let file = options.open(own_dir.join(name))?;
        Ok(Self { file, folder })
    }

    /// `None` if every write ended well, or the note is damaged.
    pub fn read(&self) -> Option<Write> {
        let mut bytes = [0; NOTE_BYTES];
        self.file.read_exact_at(&mut bytes, 0).ok()?;
        let (body, checksum) = bytes.split_last_chunk()?;
        let (numbers, head) = body.split_last_chunk()?;
        let [process, inode, start, end, preceding] = numbers.as_chunks().0 else {
            return None;
        };
        (crc32fast::hash(body) == u32::from_le_bytes(*checksum)).then(|| Write {
            process: u64::from_le_bytes(*process),
            inode: u64::from_le_bytes(*inode),
            bytes: u64::from_le_bytes(*start)..u64::from_le_bytes(*end),
            preceding: u64::from_le_bytes(*preceding),
            head: *head,
        })
    }

    pub fn replace(&self, write: &Write) -> io::Result<()> {
        let Range { start, end } = write.bytes;
        let numbers = [write.process, write.inode, start, end, write.preceding];
        let mut bytes = numbers.map(u64::to_le_bytes).concat();
        bytes.extend(write.head);
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        self.file.write_all_at(&bytes, 0)
    }

    /// The note keeps its room on the disk, so that it can be written again when that is full.
    pub fn clear(&self) -> io::Result<()> {
        self.file.write_all_at(&[0; NOTE_BYTES], 0)
    }

    pub fn sync(&self) -> io::Result<()> {
        self.file.sync_data()?;
        self.folder.sync_all()
    }
}
