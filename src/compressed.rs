//! Reading a file that may be gzip or zstd.

use std::io::{self, Cursor, Read};

use flate2::read::MultiGzDecoder;

/// A window of 32 MiB, which is enough for zstd's level 20.
const MAX_ZSTD_WINDOW_BITS: u32 = 25;

/// The first bytes of `input`, which tell its kind.
pub fn start_of(input: &mut impl Read) -> io::Result<Vec<u8>> {
    // As long as the shortest line with a point, which a slow pipe must not keep waiting.
    let mut start = Vec::new();
    input.take(3).read_to_end(&mut start)?;
    Ok(start)
}

pub fn unpack<'a>(start: Vec<u8>, rest: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let whole = Cursor::new(start.clone()).chain(rest);
    Ok(match &*start {
        [0x1f, 0x8b, _] => Box::new(MultiGzDecoder::new(whole)),
        // The second is a skippable frame, which pzstd writes first.
        b"\x28\xb5\x2f" | [0x50..=0x5f, 0x2a, 0x4d] => {
            let mut decoder = zstd::Decoder::new(whole)?;
            decoder.window_log_max(MAX_ZSTD_WINDOW_BITS)?;
            Box::new(decoder)
        }
        _ => Box::new(whole),
    })
}
