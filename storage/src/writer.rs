//! Appending: any number of records, then one commit with one sync.
//!
//! A log file is created by its first commit and never reopened for writing. After a failed
//! write or sync it is abandoned, because a second sync can succeed over pages that the first
//! one threw away.

use std::io;
use std::sync::Arc;
use std::time::Instant;

use crate::block::{BLOCK_BYTES, Entry, Header, MAX_ENTRY_FRAMING, MAX_RECORD_BYTES, Stream};
use crate::cursor::Position;
use crate::disk::{DiskFile, make_durable_dir};
use crate::error::{Context, Error, Result};
use crate::files::{Extent, FileName};
use crate::lanes::{Lanes, Placement, Seals};
use crate::log::Log;
use crate::record::Record;

const ZSTD_LEVEL: i32 = 1;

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
    /// Durable and staged.
    records: u64,
}

/// There must be only one for a log.
pub struct Writer {
    log: Arc<Log>,
    file_bytes: u64,
    run: u64,
    lanes: Lanes,
    active: Option<Active>,
    last_file_number: u64,
    dir_is_durable: bool,
    /// The block being filled.
    header: Header,
    raw: Vec<u8>,
    numbered_lanes: u64,
    /// Finished blocks that wait for the commit.
    staged: Vec<u8>,
    compressor: zstd::bulk::Compressor<'static>,
    compressed: Vec<u8>,
}

impl Writer {
    /// A log file is closed by the commit that takes it to `file_bytes`.
    pub fn new(log: Arc<Log>, file_bytes: u64) -> Result<Self> {
        Ok(Self {
            compressor: zstd::bulk::Compressor::new(ZSTD_LEVEL).doing("compress for", log.dir())?,
            log,
            file_bytes,
            run: 0,
            lanes: Lanes::default(),
            active: None,
            last_file_number: 0,
            dir_is_durable: false,
            header: Header::default(),
            raw: Vec::new(),
            numbered_lanes: 0,
            staged: Vec::new(),
            compressed: Vec::new(),
        })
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
        if self.raw.len() + record.size() + MAX_ENTRY_FRAMING > BLOCK_BYTES {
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
            self.numbered_lanes = 0;
            self.header = Header {
                first_index: active.records,
                arrived_ms: arrival.unix_ms,
                run: self.run,
                open_lanes: self.lanes.open,
                ..Header::default()
            };
        }
        let placed = self.lanes.place(placement, record.value.len(), arrival.at);
        let entry = Entry {
            record,
            position: Position {
                file: active.name.number,
                index: active.records,
                offset: active.durable.bytes + self.staged.len() as u64,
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
        active.records += 1;
        Ok(entry.position)
    }

    fn next_file(&mut self) -> Result<Active> {
        let random = || {
            let random = getrandom::u64().map_err(|error| io::Error::other(error.to_string()));
            random.doing("draw a random name in", self.log.dir())
        };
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
            },
            file: None,
            durable: Extent::default(),
            records: 0,
        })
    }

    fn finish_block(&mut self) {
        let Some(active) = self.active.as_ref().filter(|_| !self.raw.is_empty()) else {
            return;
        };
        self.compressed.clear();
        self.compressed.reserve(self.raw.len());
        let stored = match self
            .compressor
            .compress_to_buffer(&self.raw, &mut self.compressed)
        {
            Ok(length) if length < self.raw.len() => &self.compressed,
            _ => &self.raw,
        };
        self.header.raw_bytes = self.raw.len() as u32;
        self.header.stored_bytes = stored.len() as u32;
        self.header.stored_crc = crc32fast::hash(stored);
        self.header.put(active.name.identity, &mut self.staged);
        self.staged.extend_from_slice(stored);
        self.raw.clear();
    }

    /// Makes what is staged durable, then shows it, and any seals, to readers.
    /// After an error none of it is shown, though some may turn up after a restart.
    pub fn commit(&mut self) -> Result<()> {
        self.finish_block();
        let result = match self.staged.is_empty() {
            true => Ok(()),
            false => self.write_staged(),
        };
        self.staged.clear();
        for buffer in [&mut self.staged, &mut self.raw, &mut self.compressed] {
            buffer.clear();
            buffer.shrink_to(2 * BLOCK_BYTES);
        }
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
        file.write_all_at(&self.staged, active.durable.bytes)
            .doing("write", &path)?;
        file.sync().doing("sync", &path)?;
        active.durable = Extent {
            records: active.records,
            bytes: active.durable.bytes + self.staged.len() as u64,
        };
        Ok(())
    }

    fn abandon(&mut self) {
        // Tidying may fail too. What it leaves is read later as duplicates or as damage.
        if let Some(Active {
            name,
            file: Some(file),
            durable,
            ..
        }) = self.active.take()
        {
            let (disk, path) = (&self.log.disk, self.log.path_of(name));
            let _ = match durable.bytes {
                0 => disk
                    .remove(&path)
                    .and_then(|()| disk.sync_dir(self.log.dir())),
                length => file.truncate(length).and_then(|()| file.sync()),
            };
        }
        // The failed records may be on disk under their numbers, so those are spent.
        self.run = 0;
        self.lanes = Lanes::default();
        self.dir_is_durable = false;
    }

    /// Closes the current log file if all of it is released, so that it can be deleted.
    pub fn close_if_drained(&mut self) -> Result<()> {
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

    /// The seals since the last call.
    pub fn take_seals(&mut self) -> Seals {
        std::mem::take(&mut self.lanes.seals)
    }
}
