//! Which batch a point joins, and what a sealed batch looks like to the broker.
//!
//! The queue marks and reassembles batches; it knows nothing of keys or JSON.

mod encode;
mod lanes;
mod unpack;

pub(crate) use encode::{Encoded, Encoder, SharedBatch, pass_through};
pub(crate) use lanes::Placer;
pub(crate) use unpack::{Unpacked, unpack};

use sdp_storage::Record;

use crate::point::Content;
use crate::{avro, json};

/// Appends a batched record's JSON. On an error, `out` is unchanged.
#[inline]
pub(crate) fn append_json(
    record: Record<'_>,
    avro: &avro::Decoder,
    out: &mut Vec<u8>,
) -> Result<(), String> {
    match Content::of(record) {
        Content::Json => out.extend_from_slice(record.value),
        Content::Avro => avro.to_json(record.value, out).map_err(|cause| {
            format!("the record no longer decodes: {cause}; check forwarder.kafka.avro-schema")
        })?,
        _ => out.extend_from_slice(&json::check_point(record.value).map_err(|e| e.to_string())?),
    }
    Ok(())
}

/// Lanes and partitions depend on this, so it must never change.
fn stable_hash(key: &[u8]) -> u32 {
    // A CRC alone is linear, and spreads similar keys badly over a power of two.
    let mixed = u64::from(crc32fast::hash(key)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mixed >> 33) as u32
}
