//! Appending: any number of records, then one commit with one sync.
//!
//! A log file is created by its first commit and never reopened for writing. After a failed
//! write or sync it is abandoned, because a second sync can succeed over pages that the first
//! one threw away.

use std::io;
use std::sync::Arc;
use std::time::Instant;

use crate::block::{
    BLOCK_BYTES, Entry, MAX_ENTRY_FRAMING, MAX_NOTE_BYTES, MAX_NOTES_PER_RECORD, MAX_RECORD_BYTES,
    Stream,
};
use crate::cursor::Position;
use crate::disk::{DiskFile, make_durable_dir};
use crate::encoder::Encoder;
use crate::error::{Context, Error, Result};
use crate::file_name::FileName;
use crate::files::Extent;
use crate::header::Header;
use crate::lanes::{Lanes, Placement, Seals};
use crate::log::Log;
use crate::record::{Record, wire};
use crate::version::FORMAT_VERSION;

const WRITE_AHEAD_BYTES: usize = 512 << 10;

/// Draws the runs and the files' identities.
pub type Random = Box<dyn FnMut() -> io::Result<u64> + Send>;

/// One moment on two clocks: waits must not move when the wall clock is set.
#[derive(Clone, Copy, Debug)]
pub struct Arrival {
    pub at: Instant,
    pub unix_ms: u64,
}

struct Active {
    name: FileName,
    file: Option<Box<dyn DiskFile>>,
    durable: Extent,
    /// Written after that, but not synced.
    unsynced_bytes: u64,
    /// Durable and staged.
    records: u64,
}

impl Active {
    /// Where the block after these staged ones will start.
    fn offset_after(&self, staged: &[u8]) -> u64 {
        self.durable.bytes + self.unsynced_bytes + staged.len() as u64
    }
}

/// A file whose last write failed, and which may still hold some of that write.
struct Abandoned {
    name: FileName,
    file: Box<dyn DiskFile>,
    durable_bytes: u64,
}

impl Abandoned {
    fn cut_off_failed_write(&self, log: &Log) -> io::Result<()> {
        if self.durable_bytes > 0 {
            self.file.truncate(self.durable_bytes)?;
            return self.file.sync();
        }
        match log.disk.remove(&log.path_of(self.name)) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => log.disk.sync_dir(log.dir()),
        }
    }
}

/// There must be only one for a log.
pub struct Writer {
    log: Arc<Log>,
    file_bytes: u64,
    max_open_bytes: usize,
    random: Random,
    run: u64,
    lanes: Lanes,
    active: Option<Active>,
    /// The latest that could not be tidied.
    abandoned: Option<Abandoned>,
    last_file_number: u64,
    dir_is_durable: bool,
    /// The block being filled.
    header: Header,
    raw: Vec<u8>,
    notes: Vec<u8>,
    notes_of_last_record: usize,
    numbered_lanes: u64,
    /// Finished blocks that wait for the commit.
    staged: Vec<u8>,
    /// That of a write ahead, which the commit reports.
    failure: Option<Error>,
    encoder: Encoder,
    synced_bytes: u64,
}

impl Writer {
    /// A log file is closed by the commit that takes it to `file_bytes`.
    pub fn new(log: Arc<Log>, file_bytes: u64) -> Result<Self> {
        let random = || getrandom::u64().map_err(|error| io::Error::other(error.to_string()));
        Ok(Self::with_random(log, file_bytes, Box::new(random)))
    }

    /// With seeded numbers, a simulation can be repeated to the byte.
    pub fn with_random(log: Arc<Log>, file_bytes: u64, random: Random) -> Self {
        Self {
            encoder: Encoder::default(),
            failure: None,
            log,
            file_bytes,
            max_open_bytes: usize::MAX,
            random,
            run: 0,
            lanes: Lanes::default(),
            active: None,
            abandoned: None,
            last_file_number: 0,
            dir_is_durable: false,
            header: Header::default(),
            raw: Vec::new(),
            notes: Vec::new(),
            notes_of_last_record: 0,
            numbered_lanes: 0,
            staged: Vec::new(),
            synced_bytes: 0,
        }
    }

    /// Bounds what a reader must hold of batches that are not yet whole, by sealing some early.
    pub fn set_max_open_bytes(&mut self, bytes: usize) {
        self.max_open_bytes = bytes;
    }

    pub fn set_file_bytes(&mut self, file_bytes: u64) {
        self.file_bytes = file_bytes;
    }

    /// Stages a record, in memory only, and says where it will stand if the commit succeeds.
    pub fn append(
        &mut self,
        record: Record<'_>,
        placement: Placement,
        arrival: Arrival,
    ) -> Result<Position> {
        if record.size() > MAX_RECORD_BYTES {
            return Err(Error::RecordTooLarge(record.size()));
        }
        if !self.has_room_for(record) {
            self.finish_block();
        }
        let active = match &mut self.active {
            Some(active) => active,
            None => {
                let next = self.next_file()?;
                self.active.insert(next)
            }
        };
        if self.raw.is_empty() {
            self.lanes.seal_to_fit(self.max_open_bytes);
            self.numbered_lanes = 0;
            self.header = Header {
                first_index: active.records,
                arrived_ms: arrival.unix_ms,
                run: self.run,
                open_lanes: self.lanes.open,
                ..Header::default()
            };
        }
        let placed = self.lanes.place(placement, record, arrival.at);
        let entry = Entry {
            record,
            position: Position {
                file: active.name.number,
                index: active.records,
                offset: active.offset_after(&self.staged),
            },
            stream: Stream {
                run: self.run,
                lane: placed.lane,
            },
            number: placed.number,
            starts_batch: placed.starts_batch,
            single: matches!(placement, Placement::Single),
        };
        entry.put(self.numbered_lanes >> placed.lane & 1 == 0, &mut self.raw);
        self.numbered_lanes |= 1 << placed.lane;
        self.header.count += 1;
        self.notes_of_last_record = 0;
        active.records += 1;
        Ok(entry.position)
    }

    /// False if appending `record` would first finish the block that is being filled.
    #[inline]
    pub fn has_room_for(&self, record: Record<'_>) -> bool {
        let filled = self.raw.len() + self.notes.len();
        filled + record.size() + MAX_ENTRY_FRAMING <= BLOCK_BYTES || self.raw.is_empty()
    }

    /// Puts opaque bytes into the block of the record last appended, so that they are durable
    /// exactly when it is. They are no record, and the block may exceed its limit by them.
    /// Returns false, and adds nothing, if that record is committed already or has had
    /// [`MAX_NOTES_PER_RECORD`], or if `note` is over [`MAX_NOTE_BYTES`].
    #[must_use]
    pub fn add_note(&mut self, note: &[u8]) -> bool {
        let fits = !self.raw.is_empty()
            && self.notes_of_last_record < MAX_NOTES_PER_RECORD
            && note.len() <= MAX_NOTE_BYTES;
        if fits {
            self.notes_of_last_record += 1;
            wire::put_bytes(&mut self.notes, note);
        }
        fits
    }

    fn next_file(&mut self) -> Result<Active> {
        // A failed write leads here too, as it abandons its file.
        self.encoder.end_chain();
        self.tidy_again();
        let mut random = || (self.random)().doing("generate a random name in", self.log.dir());
        if self.run == 0 {
            self.run = random()?.max(1);
        }
        let (number, records_before) = self.log.newest().map_or((0, 0), |file| {
            (
                file.name.number,
                file.name.records_before + file.size.records,
            )
        });
        self.last_file_number = self.last_file_number.max(number) + 1;
        Ok(Active {
            name: FileName {
                number: self.last_file_number,
                records_before,
                identity: random()?,
                format: FORMAT_VERSION,
            },
            file: None,
            durable: Extent::default(),
            unsynced_bytes: 0,
            records: 0,
        })
    }

    fn finish_block(&mut self) {
        let Some(active) = self.active.as_ref().filter(|_| !self.raw.is_empty()) else {
            return;
        };
        self.raw.append(&mut self.notes);
        let is_broken = |start| self.log.is_damaged_past(active.name.number, start);
        if self.encoder.chain_start().is_some_and(is_broken) {
            self.encoder.end_chain();
        }
        let offset = active.offset_after(&self.staged);
        let (encoding, stored) = self.encoder.encode(&self.raw, offset);
        self.header.encoding = encoding;
        self.header.raw_bytes = self.raw.len() as u32;
        self.header.stored_bytes = stored.len() as u32;
        self.header.stored_crc = crc32fast::hash(stored);
        self.header.put(active.name.identity, &mut self.staged);
        self.staged.extend_from_slice(stored);
        self.raw.clear();
    }

    /// Moves finished blocks from memory to the file once they are many, without a sync, so that a
    /// large request is not held twice. A failure is the next commit's.
    #[inline]
    pub fn write_ahead(&mut self) {
        if self.staged.len() >= WRITE_AHEAD_BYTES {
            self.write_unless_failed();
        }
    }

    fn write_unless_failed(&mut self) {
        if self.failure.is_none() && !self.staged.is_empty() {
            self.failure = self.write_staged().err();
        }
        self.staged.clear();
    }

    /// Gives back the memory that only writing needs, which ends the chain. Call it after a commit.
    pub fn shrink(&mut self) {
        self.encoder = Encoder::default();
        for buffer in [&mut self.staged, &mut self.raw, &mut self.notes] {
            buffer.shrink_to_fit();
        }
    }

    /// Makes what is staged durable, then shows it, and any seals, to readers.
    /// After an error none of it is shown, though some may turn up after a restart.
    pub fn commit(&mut self) -> Result<()> {
        self.finish_block();
        self.write_unless_failed();
        let result = self.failure.take().map_or_else(|| self.sync(), Err);
        for buffer in [&mut self.staged, &mut self.raw] {
            buffer.clear();
            buffer.shrink_to(2 * BLOCK_BYTES);
        }
        self.encoder.trim();
        if result.is_err() {
            self.abandon();
        }
        let grown = self
            .active
            .as_ref()
            .map(|active| (active.name, active.durable));
        self.active
            .take_if(|active| active.durable.bytes >= self.file_bytes);
        self.log
            .publish(grown, self.active.is_some(), self.lanes.open);
        result
    }

    fn write_staged(&mut self) -> Result<()> {
        let Some(active) = &mut self.active else {
            return Ok(());
        };
        let (disk, dir) = (&*self.log.disk, self.log.dir());
        let path = self.log.path_of(active.name);
        let file = match &mut active.file {
            Some(file) => file,
            missing => {
                if !self.dir_is_durable {
                    make_durable_dir(disk, dir)?;
                    self.dir_is_durable = true;
                }
                let file = missing.insert(disk.create(&path).doing("create", &path)?);
                disk.sync_dir(dir).doing("sync", dir)?;
                file
            }
        };
        file.write_all_at(&self.staged, active.durable.bytes + active.unsynced_bytes)
            .doing("write", &path)?;
        active.unsynced_bytes += self.staged.len() as u64;
        Ok(())
    }

    fn sync(&mut self) -> Result<()> {
        if let Some(active) = self.active.as_mut().filter(|it| it.unsynced_bytes > 0)
            && let Some(file) = &active.file
        {
            file.sync().doing("sync", &self.log.path_of(active.name))?;
            let bytes = std::mem::take(&mut active.unsynced_bytes);
            self.lanes.written_bytes += bytes;
            self.synced_bytes += bytes;
            active.durable = Extent {
                records: active.records,
                bytes: active.durable.bytes + bytes,
            };
        }
        Ok(())
    }

    fn abandon(&mut self) {
        if let Some(Active {
            name,
            file: Some(file),
            durable,
            ..
        }) = self.active.take()
        {
            let abandoned = Abandoned {
                name,
                file,
                durable_bytes: durable.bytes,
            };
            if abandoned.cut_off_failed_write(&self.log).is_err() {
                self.abandoned = Some(abandoned);
            }
        }
        // The failed records may be on disk under their numbers, so those are spent.
        self.run = 0;
        self.lanes = Lanes::default();
        self.dir_is_durable = false;
    }

    /// After a restart, what a failed write has left is read as duplicates or as damage. If the cursor
    /// has passed it by then, only a replay would send it. So it goes once the disk works again.
    fn tidy_again(&mut self) {
        self.abandoned
            .take_if(|it| it.cut_off_failed_write(&self.log).is_ok());
    }

    /// Closes the current log file if all of it is released, so that it can be deleted.
    pub fn close_if_drained(&mut self) -> Result<()> {
        self.tidy_again();
        if self.raw.is_empty() && self.staged.is_empty() && self.log.usage().is_drained() {
            self.active = None;
            self.log.publish(None, false, self.lanes.open);
        }
        self.log.delete_released()
    }

    /// When the oldest open batch is due.
    pub fn next_deadline(&self) -> Option<Instant> {
        self.lanes.next_deadline()
    }

    /// Sealing writes nothing. Readers learn of it at the next commit, even an empty one.
    pub fn seal_expired(&mut self, now: Instant) {
        self.lanes.seal_expired(now);
    }

    pub fn seal_all(&mut self) {
        self.lanes.seal_all();
    }

    /// Seals the batches that began `log_bytes` or more ago. No file after a batch's start can be
    /// deleted while it is open.
    pub fn seal_spanning(&mut self, log_bytes: u64) {
        self.lanes.seal_spanning(log_bytes);
    }

    /// How much the log has grown since the last call.
    pub fn take_synced_bytes(&mut self) -> u64 {
        std::mem::take(&mut self.synced_bytes)
    }

    /// The seals since the last call.
    pub fn take_seals(&mut self) -> Seals {
        std::mem::take(&mut self.lanes.seals)
    }
}
