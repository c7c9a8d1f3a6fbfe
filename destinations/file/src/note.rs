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
use sdp_storage::OsDisk;
use sdp_storage::state_file::{StateFile, kinds};

/// How much of the file, on each side of a write's start, identifies the write.
pub const SAMPLE_BYTES: usize = 64;
/// Five numbers and a sample. It is all zeros while no write is noted.
const NOTE_BYTES: usize = 5 * 8 + SAMPLE_BYTES;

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
    state: StateFile,
    file: File,
    folder: File,
}

impl Note {
    pub fn open(own_dir: &Path, output: &Path) -> io::Result<Self> {
        let id = format!("{:016x}", fnv1a_64(output.as_os_str().as_bytes()));
        let state = StateFile::with_id(&kinds::FILE_WRITE, own_dir, &id);
        let (folder, file) = (File::open(own_dir)?, OsDisk::open_in_place(state.path())?);
        if state
            .read_body(&OsDisk)
            .is_err_and(|it| it.unless_damaged().is_ok())
        {
            // It may be longer than a note, and writing in place would then never mend it.
            file.set_len(0)?;
        }
        Ok(Self {
            state,
            file,
            folder,
        })
    }

    /// `None` if every write ended well, or the note is damaged.
    pub fn read(&self) -> Option<Write> {
        let stored = self.state.read_body(&OsDisk).ok()??.bytes;
        // Without a header, the same fields are followed by a checksum of their own.
        let body = stored
            .get(..NOTE_BYTES)
            .filter(|it| **it != [0; NOTE_BYTES])?;
        let (numbers, head) = body.split_last_chunk()?;
        let [process, inode, start, end, preceding] = numbers.as_chunks().0 else {
            return None;
        };
        Some(Write {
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
        self.file.write_all_at(&self.state.encode(&bytes), 0)
    }

    /// The note keeps its room on the disk, so that it can be written again when that is full.
    pub fn clear(&self) -> io::Result<()> {
        self.file
            .write_all_at(&self.state.encode(&[0; NOTE_BYTES]), 0)
    }

    pub fn sync(&self) -> io::Result<()> {
        self.file.sync_data()?;
        self.folder.sync_all()
    }
}
