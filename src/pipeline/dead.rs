//! Dead letters: a second log beside each queue, whose records say why they are there.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use sdp_storage::{Arrival, Log, Placement, Record, Writer, wire};
use tokio::sync::Notify;

use crate::clock;

const FILE_BYTES: u64 = 1 << 20;
/// Causes are longer than most records, so a request's letters are committed in parts.
const COMMIT_BYTES: usize = 4 << 20;

pub(crate) struct Letter<'a> {
    pub record: Record<'a>,
    pub cause: String,
    pub origin: String,
    pub time_ms: u64,
}

impl<'a> Letter<'a> {
    pub fn new(record: Record<'a>, cause: String, origin: String) -> Self {
        Self {
            record,
            cause,
            origin,
            time_ms: clock::now_ms(),
        }
    }

    /// Reads a record of the dead-letter log.
    pub fn parse(stored: Record<'a>) -> Self {
        let meta = &mut { stored.meta };
        let time_ms = wire::take_varint(meta).unwrap_or(0);
        let mut text =
            || String::from_utf8_lossy(wire::take_bytes(meta).unwrap_or_default()).into_owned();
        let (cause, origin) = (text(), text());
        Self {
            record: Record {
                meta,
                value: stored.value,
            },
            cause,
            origin,
            time_ms,
        }
    }

    fn put_meta(&self, out: &mut Vec<u8>) {
        wire::put_varint(out, self.time_ms);
        wire::put_bytes(out, self.cause.as_bytes());
        wire::put_bytes(out, self.origin.as_bytes());
        out.extend_from_slice(self.record.meta);
    }
}

pub(crate) struct DeadLetters {
    pub log: Arc<Log>,
    writer: Mutex<Writer>,
    /// Wakes the copy to the dead-letter topic.
    pub added: Notify,
}

impl DeadLetters {
    pub fn new(log: Arc<Log>) -> sdp_storage::Result<Self> {
        Ok(Self {
            writer: Mutex::new(Writer::new(log.clone(), FILE_BYTES)?),
            log,
            added: Notify::new(),
        })
    }

    /// Returns once all are durable.
    pub fn add<'a>(&self, letters: impl Iterator<Item = Letter<'a>>) -> sdp_storage::Result<()> {
        let mut writer = self.writer.lock();
        let arrival = Arrival {
            at: Instant::now(),
            unix_ms: clock::now_ms(),
        };
        let (mut meta, mut staged_bytes) = (Vec::new(), 0);
        let appended = letters.into_iter().try_for_each(|letter| {
            meta.clear();
            letter.put_meta(&mut meta);
            let record = Record {
                meta: &meta,
                value: letter.record.value,
            };
            writer.append(record, Placement::Single, arrival)?;
            staged_bytes += record.size();
            if staged_bytes >= COMMIT_BYTES {
                staged_bytes = 0;
                writer.commit()?;
            }
            Ok(())
        });
        let committed = writer.commit();
        self.added.notify_one();
        appended.and(committed)
    }

    /// Deletes the files whose letters are all retried or purged.
    pub fn tidy(&self) -> sdp_storage::Result<()> {
        self.writer.lock().close_if_drained()
    }
}
