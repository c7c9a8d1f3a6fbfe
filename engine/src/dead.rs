//! A dead letter: a record, with why and when it was given up.

use sdp_storage::{Record, wire};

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

    pub(crate) fn put_meta(&self, out: &mut Vec<u8>) {
        wire::put_varint(out, self.time_ms);
        wire::put_bytes(out, self.cause.as_bytes());
        wire::put_bytes(out, self.origin.as_bytes());
        out.extend_from_slice(self.record.meta);
    }
}
