//! A checksum of a whole file, kept in its own footer. Nothing in Parquet as we write it would show
//! that a byte among the rows has changed.

use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;

use crc32fast::Hasher;

/// Its value is the CRC-32 of the file with [`BLANK`] in the value's place, in hex.
pub(super) const KEY: &str = "sdp.crc32";
pub(super) const BLANK: &str = "00000000";
/// The key is the footer's last, so it lies this near to the file's end.
pub(super) const TAIL_BYTES: usize = 64 << 10;
/// In Thrift's compact form: the next field is binary, and has eight bytes.
const VALUE_HEADER: [u8; 2] = [0x18, 8];

/// Fills in the checksum of a finished file, whose footer has the key with a blank value.
pub(super) fn fill_in(file: &mut (impl Read + Write + Seek)) -> io::Result<()> {
    let tail_start = (file.seek(SeekFrom::End(0))?).saturating_sub(TAIL_BYTES as u64);
    let (mut hasher, mut part) = (Hasher::new(), Vec::new());
    file.rewind()?;
    let mut start = Read::take(&mut *file, tail_start);
    while start
        .by_ref()
        .take(TAIL_BYTES as u64)
        .read_to_end(&mut part)?
        > 0
    {
        hasher.update(&part);
        part.clear();
    }
    file.read_to_end(&mut part)?;
    hasher.update(&part);
    if let Some(place) = place_in(&part) {
        file.seek(SeekFrom::Start(tail_start + place.start as u64))?;
        write!(file, "{:08x}", hasher.finalize())?;
    }
    Ok(())
}

/// Where the value is in a file's `tail`.
pub(super) fn place_in(tail: &[u8]) -> Option<Range<usize>> {
    let marker = [KEY.as_bytes(), &VALUE_HEADER].concat();
    let start = tail.windows(marker.len()).rposition(|it| it == marker)? + marker.len();
    Some(start..start + BLANK.len()).filter(|place| place.end <= tail.len())
}

/// `hasher` has had all of the file before `tail`.
pub(super) fn matches(mut hasher: Hasher, tail: &[u8], place: Range<usize>) -> bool {
    for part in [&tail[..place.start], BLANK.as_bytes(), &tail[place.end..]] {
        hasher.update(part);
    }
    tail[place] == *format!("{:08x}", hasher.finalize()).as_bytes()
}
