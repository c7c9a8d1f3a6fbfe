//! A cursor for another party to keep, with the proof that it is of this very log.
//!
//! A file's identity is no proof: a host that was cloned while it ran goes on writing other
//! records to a file of the same name. So a mark also has a checksum of the log's last bytes.

use crate::cursor::{Cursor, Position};
use crate::error::{Context, Result};
use crate::log::Log;
use crate::record::wire;
use crate::scan::Scanner;

/// More than a usual block, whose header has its run, its arrival and its own checksum.
const CHECKED_BYTES: u64 = 160 << 10;

impl Log {
    /// It holds for as long as any record that `cursor` covers is in the log.
    pub fn make_mark(&self, cursor: &Cursor) -> Result<Vec<u8>> {
        let (end, mut mark) = (self.end(), Vec::new());
        wire::put_bytes(&mut mark, &self.encode(&Cursor::at(end)));
        mark.extend_from_slice(&self.checksum_before(end)?.unwrap_or_default().to_le_bytes());
        cursor.put(&mut mark);
        Ok(mark)
    }

    /// `None` unless this log has the bytes that the mark was made of.
    pub fn read_mark(&self, mut mark: &[u8]) -> Result<Option<Cursor>> {
        let mut parse = || {
            let end = self.decode(wire::take_bytes(&mut mark)?)?.floor();
            Some((
                end,
                u32::from_le_bytes(wire::take_array(&mut mark)?),
                Cursor::take(&mut mark)?,
            ))
        };
        let Some((end, checksum, cursor)) = parse() else {
            return Ok(None);
        };
        // By bytes, as a file that could not be read at the start has no count of its records.
        let reach = cursor.reach();
        let is_within = (reach.file, reach.offset) <= (end.file, end.offset);
        Ok((is_within && self.checksum_before(end)? == Some(checksum)).then_some(cursor))
    }

    fn checksum_before(&self, end: Position) -> Result<Option<u32>> {
        let file = self.view(end.file).file;
        let Some(file) =
            file.filter(|it| it.name.number == end.file && it.size.bytes >= end.offset)
        else {
            return Ok(None);
        };
        let (path, length) = (self.path_of(file.name), end.offset.min(CHECKED_BYTES));
        let mut scanner = match self.disk.open(&path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(None),
            opened => Scanner::new(opened.doing("read", &path)?, file.name.identity),
        };
        let bytes = scanner.read(end.offset - length, length as usize, end.offset);
        Ok(Some(crc32fast::hash(bytes.doing("read", &path)?)))
    }
}
