//! The on-disk queue: an append-only log of compressed, checksummed blocks.
//!
//! Invariants:
//! - [`Writer::commit`] returns `Ok` only after the sync, and readers see only committed blocks.
//! - A log file is written by one [`Writer`] and never again, so recovery only reads.
//! - A log file is deleted only when a released [`Cursor`] has passed its end, or by [`Log::free_within`].
//! - A changed byte costs the rest of one chain of blocks, which holds at most [`BLOCK_BYTES`].
//! - A [`Stream`] and a number never name two different records.
//!
//! `docs/internals/storage-format.md` gives the format byte by byte.

mod block;
mod blocks;
mod cursor;
mod damage;
mod decoder;
mod deletion;
mod disk;
mod drained;
mod encoder;
mod error;
mod file_name;
mod files;
mod header;
mod header_v1;
mod lanes;
mod lock;
mod log;
mod mark;
mod os_disk;
mod reader;
mod record;
mod retained;
mod scan;
mod set_aside;
mod snapshot;
mod span;
mod state;
pub mod state_file;
mod tail;
mod version;
mod writer;

pub use block::{
    BLOCK_BYTES, Entry, MAX_NOTE_BYTES, MAX_NOTES_PER_RECORD, MAX_RECORD_BYTES, Stream,
};
pub use blocks::{Block, Blocks, Step};
pub use cursor::{Cursor, Position};
pub use damage::Damage;
pub use disk::{Disk, DiskFile, Space};
pub use error::{Error, Result};
pub use lanes::{BatchLimits, MAX_LANES, Placement, Seals};
pub use lock::FolderLock;
pub use log::{Log, Usage};
pub use os_disk::OsDisk;
pub use reader::{Assembler, Batch, Item, Reader};
pub use record::{Record, Records, wire};
pub use retained::{LeftOutRecords, Retained, Segment, SegmentId};
pub use set_aside::SetAside;
pub use snapshot::{
    INCOMPLETE_BACKUP, Manifest, Snapshot, SnapshotContent, SnapshotDisk, SnapshotError,
    SnapshotFile, SnapshotFiles,
};
pub use span::Span;
pub use state::State;
pub use version::FORMAT_VERSION;
pub use writer::{Arrival, Random, Writer};
