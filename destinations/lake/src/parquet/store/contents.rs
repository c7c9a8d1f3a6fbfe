//! A file to be stored, in memory or on the queue's disk.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;
use tempfile::{SpooledData, SpooledTempFile};

const COPY_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub enum Contents {
    Memory(Bytes),
    Disk { file: Arc<File>, bytes: u64 },
}

impl Contents {
    pub fn of(written: SpooledTempFile) -> io::Result<Self> {
        Ok(match written.into_inner() {
            SpooledData::InMemory(bytes) => bytes.into_inner().into(),
            SpooledData::OnDisk(file) => Self::Disk {
                bytes: file.metadata()?.len(),
                file: file.into(),
            },
        })
    }

    pub fn bytes(&self) -> u64 {
        match self {
            Self::Memory(all) => all.len() as u64,
            Self::Disk { bytes, .. } => *bytes,
        }
    }

    /// All but the last have `part_bytes`.
    pub fn parts(&self, part_bytes: usize) -> impl Iterator<Item = io::Result<Bytes>> {
        (0..self.bytes()).step_by(part_bytes).map(move |start| {
            let length = (self.bytes() - start).min(part_bytes as u64) as usize;
            match self {
                Self::Memory(all) => Ok(all.slice(start as usize..start as usize + length)),
                Self::Disk { file, .. } => {
                    let mut part = vec![0; length];
                    file.read_exact_at(&mut part, start).map(|()| part.into())
                }
            }
        })
    }

    pub fn copy_to(&self, mut out: impl Write) -> io::Result<()> {
        (self.parts(COPY_BYTES)).try_for_each(|part| out.write_all(&part?))
    }
}

impl From<Vec<u8>> for Contents {
    fn from(bytes: Vec<u8>) -> Self {
        Self::Memory(bytes.into())
    }
}
