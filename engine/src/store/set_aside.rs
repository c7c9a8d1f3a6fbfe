//! A refused point that waits, where it lies in its log file, for room among the dead letters.

use std::sync::Arc;

use sdp_storage::{Log, Record, Records, SetAside, Stream};

use crate::dead::Letter;

/// The origin of the letter for a point that a destination refused.
pub(crate) fn origin_of_refused(stream: Stream, number: u64) -> String {
    format!("point {stream}:{number}")
}

/// A point that is set aside, as the dead letter that it will be.
#[derive(Clone)]
pub struct SetAsideLetter {
    pub(super) log: Arc<Log>,
    pub(super) point: SetAside,
    pub(super) cause: String,
    /// `None` after a restart, which forgets it.
    pub(super) origin: Option<String>,
    pub(super) time_ms: u64,
}

impl SetAsideLetter {
    /// One that an earlier process set aside.
    pub(super) fn found(log: &Arc<Log>, point: SetAside, now_ms: u64) -> Self {
        Self {
            log: log.clone(),
            point,
            cause: "the broker refused it while the disk was full".into(),
            origin: None,
            time_ms: now_ms,
        }
    }

    /// Its one record. `None` if that is damaged, or has joined the dead letters meanwhile.
    pub fn read(&self) -> sdp_storage::Result<Option<Records>> {
        self.log.read_set_aside(&self.point)
    }

    /// Its record, and its origin, which the record's id gives even after a restart.
    pub(super) fn read_with_origin(&self) -> sdp_storage::Result<Option<(Records, String)>> {
        self.log.with_set_aside(&self.point, |entry| {
            let mut records = Records::default();
            records.push(entry.record);
            (records, origin_of_refused(entry.stream, entry.number))
        })
    }

    pub fn with<'a>(&self, record: Record<'a>) -> Letter<'a> {
        Letter {
            record,
            cause: self.cause.clone(),
            origin: self.origin.clone().unwrap_or_else(|| "the queue".into()),
            time_ms: self.time_ms,
        }
    }
}
