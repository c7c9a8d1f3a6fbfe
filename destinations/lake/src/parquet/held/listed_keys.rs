//! The list of its points that version 0.1 kept in a file's footer, since its rows had no ids.

use std::io::Read;

use sdp_storage::wire;

pub const FOOTER_KEY: &str = "sdp.keys";
/// Of the differences, before compression.
const MAX_BYTES: u64 = 64 << 20;

/// A list that cannot be read stands for no point.
///
/// Each key's difference from the last is a varint; those are compressed with zstd, and in Base64.
pub fn decode(text: &str) -> impl Iterator<Item = u64> + use<> {
    let inflated = || {
        let (compressed, mut bytes) = (openssl::base64::decode_block(text).ok()?, Vec::new());
        let decoder = zstd::Decoder::new(&*compressed).ok()?;
        decoder.take(MAX_BYTES).read_to_end(&mut bytes).ok()?;
        Some(bytes)
    };
    let (differences, mut at, mut key) = (inflated().unwrap_or_default(), 0, 0_u64);
    std::iter::from_fn(move || {
        let mut rest = &differences[at..];
        key = key.checked_add(wire::take_varint(&mut rest)?)?;
        at = differences.len() - rest.len();
        Some(key)
    })
}
