//! Dead letters: a second log beside each queue, whose records say why they are there.

use std::sync::Arc;

use parking_lot::Mutex;
use sdp_storage::{Arrival, Log, Placement, Record, Writer, wire};
use tokio::sync::Notify;

use crate::host::{Host, writer};

const FILE_BYTES: u64 = 1 << 20;

pub struct Letter<'a> {
    pub record: Record<'a>,
    pub cause: String,
    pub origin: String,
    pub time_ms: u64,
}

impl<'a> Letter<'a> {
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
    host: Arc<dyn Host>,
    writer: Mutex<Writer>,
    /// Wakes the copies to the dead-letter topics.
    pub added: Notify,
}

impl DeadLetters {
    pub fn new(log: Arc<Log>, host: &Arc<dyn Host>) -> Self {
        Self {
            writer: Mutex::new(writer(host, log.clone(), FILE_BYTES)),
            log,
            host: host.clone(),
            added: Notify::new(),
        }
    }

    /// Returns once all are durable.
    pub fn add<'a>(&self, letters: impl Iterator<Item = Letter<'a>>) -> sdp_storage::Result<()> {
        let mut writer = self.writer.lock();
        let arrival = Arrival {
            at: self.host.now(),
            unix_ms: self.host.unix_ms(),
        };
        let mut meta = Vec::new();
        let appended = letters.into_iter().try_for_each(|letter| {
            meta.clear();
            letter.put_meta(&mut meta);
            let record = Record {
                meta: &meta,
                value: letter.record.value,
            };
            writer.append(record, Placement::Single, arrival)?;
            writer.write_ahead();
            Ok(())
        });
        let committed = writer.commit();
        writer.shrink();
        self.log.mark_ends();
        self.added.notify_waiters();
        appended.and(committed)
    }

    /// Deletes the files whose letters are all retried or purged.
    pub fn tidy(&self) -> sdp_storage::Result<()> {
        self.writer.lock().close_if_drained()
    }
}
