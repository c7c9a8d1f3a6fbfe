//! One file's bytes: those a program sees, and those that would survive a power cut.

use fastrand::Rng;

/// Far smaller than a real sector, so that small blocks tear too.
const SECTOR_BYTES: usize = 32;

#[derive(Clone)]
enum Change {
    Write(usize, Vec<u8>),
    Resize(usize),
}

#[derive(Clone, Default)]
pub struct File {
    pub live: Vec<u8>,
    pub durable: Vec<u8>,
    unsynced: Vec<Change>,
}

impl File {
    pub fn holding(bytes: &[u8]) -> Self {
        Self {
            live: bytes.to_vec(),
            durable: bytes.to_vec(),
            unsynced: Vec::new(),
        }
    }

    pub fn write(&mut self, offset: usize, bytes: &[u8]) {
        if offset + bytes.len() > self.live.len() {
            self.resize(offset + bytes.len());
        }
        self.live[offset..][..bytes.len()].copy_from_slice(bytes);
        let sector_bytes = SECTOR_BYTES.max(bytes.len() / 64);
        for (at, sector) in (offset..)
            .step_by(sector_bytes)
            .zip(bytes.chunks(sector_bytes))
        {
            self.unsynced.push(Change::Write(at, sector.to_vec()));
        }
    }

    pub fn resize(&mut self, length: usize) {
        self.live.resize(length, 0);
        self.unsynced.push(Change::Resize(length));
    }

    pub fn sync(&mut self) {
        for change in std::mem::take(&mut self.unsynced) {
            self.persist(&change, &[]);
        }
    }

    /// As on Linux, the pages count as clean afterwards, so another sync does not write them.
    pub fn fail_sync(&mut self, rng: &mut Rng) {
        self.persist_some(rng, &[]);
        if rng.bool() {
            let length = self.live.len();
            self.live.clone_from(&self.durable);
            self.live.resize(length, 0);
        }
    }

    /// Space that was allotted but not written shows `stale`, or zeros.
    pub fn cut_power(&mut self, rng: &mut Rng, stale: &[u8]) {
        let stale = if rng.bool() { stale } else { &[] };
        self.persist_some(rng, stale);
        self.live.clone_from(&self.durable);
    }

    fn persist_some(&mut self, rng: &mut Rng, stale: &[u8]) {
        let mut changes = std::mem::take(&mut self.unsynced);
        match rng.u8(..6) {
            0 => changes.clear(),
            1 => {}
            2 => changes.retain(|change| matches!(change, Change::Resize(_))),
            3 => changes.truncate(rng.usize(..=changes.len())),
            4 => changes.retain(|_| rng.u8(..8) > 0),
            _ => {
                rng.shuffle(&mut changes);
                changes.truncate(rng.usize(..=changes.len()));
            }
        }
        if let Some(Change::Write(_, torn)) = changes.last_mut().filter(|_| rng.u8(..4) == 0) {
            torn.truncate(rng.usize(..torn.len()));
        }
        changes
            .iter()
            .for_each(|change| self.persist(change, stale));
    }

    fn persist(&mut self, change: &Change, stale: &[u8]) {
        let length = match change {
            Change::Write(offset, bytes) => self.durable.len().max(offset + bytes.len()),
            Change::Resize(length) => *length,
        };
        self.durable
            .extend_from_slice(stale.get(self.durable.len()..).unwrap_or_default());
        self.durable.resize(length, 0);
        if let Change::Write(offset, bytes) = change {
            self.durable[*offset..][..bytes.len()].copy_from_slice(bytes);
        }
    }
}
