//! Writing to the second log beside each queue, whose records are dead letters.

use std::sync::Arc;

use parking_lot::Mutex;
use sdp_storage::{Arrival, Log, Placement, Record, Writer};

use crate::dead::Letter;
use crate::host::{Host, writer};

const FILE_BYTES: u64 = 1 << 20;

pub(super) struct LetterLog {
    log: Arc<Log>,
    host: Arc<dyn Host>,
    writer: Mutex<Writer>,
}

impl LetterLog {
    pub fn new(log: Arc<Log>, host: &Arc<dyn Host>) -> Self {
        Self {
            writer: Mutex::new(writer(host, log.clone(), FILE_BYTES)),
            log,
            host: host.clone(),
        }
    }

    /// Returns once all are durable.
    pub fn add<'a>(&self, letters: impl Iterator<Item = Letter<'a>>) -> sdp_storage::Result<()> {
        let mut writer = self.writer.lock();
        // The next file's name carries the count on.
        self.log.count_newest_again();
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
        appended.and(committed)
    }

    pub fn count(&self) -> u64 {
        if let Some(_not_writing) = self.writer.try_lock() {
            self.log.count_newest_again();
        }
        self.log.usage().queued_points
    }

    /// Deletes the files whose letters are all retried or purged.
    pub fn tidy(&self) -> sdp_storage::Result<()> {
        self.writer.lock().close_if_drained()
    }
}
