//! Decompression that stops at a limit.

use std::borrow::Cow;
use std::io::{self, Read};

use zstd::zstd_safe::zstd_sys::ZSTD_ErrorCode;

use super::error::Error;
use super::reader::Reader;

pub const NONE: u8 = 0;
const GZIP: u8 = 1;
const SNAPPY: u8 = 2;
const LZ4: u8 = 3;
const ZSTD: u8 = 4;

/// Java's framing of snappy. Other clients send one raw block.
const XERIAL_MAGIC: &[u8] = b"\x82SNAPPY\0";
const DAMAGED: Error = Error::Malformed("the records cannot be decompressed");

pub fn of(attributes: u8) -> u8 {
    attributes & 7
}

pub fn expand(codec: u8, data: &[u8], limit: usize) -> Result<Cow<'_, [u8]>, Error> {
    let plain = match codec {
        NONE => Cow::Borrowed(data),
        GZIP => read(Ok(flate2::bufread::MultiGzDecoder::new(data)), limit)?,
        SNAPPY => Cow::Owned(snappy(data, limit)?),
        LZ4 => read(lz4::Decoder::new(data), limit)?,
        ZSTD => Cow::Owned(zstd(data, limit)?),
        _ => return Err(Error::UnknownCodec(codec)),
    };
    if plain.len() > limit {
        return Err(Error::TooLarge);
    }
    Ok(plain)
}

fn read(decoder: io::Result<impl Read>, limit: usize) -> Result<Cow<'static, [u8]>, Error> {
    // Pages that are not written cost nothing, whereas growing would copy.
    let mut plain = Vec::with_capacity(limit + 1);
    decoder
        .and_then(|decoder| decoder.take(limit as u64 + 1).read_to_end(&mut plain))
        .map_err(|_| DAMAGED)?;
    Ok(Cow::Owned(plain))
}

/// In one call, since a streaming decoder keeps a window whose size the sender picks.
fn zstd(data: &[u8], limit: usize) -> Result<Vec<u8>, Error> {
    const NO_ROOM: usize = (ZSTD_ErrorCode::ZSTD_error_dstSize_tooSmall as usize).wrapping_neg();
    let mut plain = Vec::with_capacity(limit);
    match zstd::zstd_safe::decompress(&mut plain, data) {
        Ok(_) => Ok(plain),
        Err(NO_ROOM) => Err(Error::TooLarge),
        Err(_) => Err(DAMAGED),
    }
}

fn snappy(data: &[u8], limit: usize) -> Result<Vec<u8>, Error> {
    let mut plain = Vec::new();
    let Some(framed) = data.strip_prefix(XERIAL_MAGIC) else {
        snappy_block(data, limit, &mut plain)?;
        return Ok(plain);
    };
    let mut reader = Reader::new(framed);
    let _versions = reader.i64()?;
    while !reader.rest.is_empty() {
        snappy_block(reader.bytes()?.ok_or(DAMAGED)?, limit, &mut plain)?;
    }
    Ok(plain)
}

fn snappy_block(block: &[u8], limit: usize, plain: &mut Vec<u8>) -> Result<(), Error> {
    let start = plain.len();
    let size = snap::raw::decompress_len(block).map_err(|_| DAMAGED)?;
    if size > limit - start {
        return Err(Error::TooLarge);
    }
    plain.resize(start + size, 0);
    snap::raw::Decoder::new()
        .decompress(block, &mut plain[start..])
        .map_err(|_| DAMAGED)?;
    Ok(())
}
