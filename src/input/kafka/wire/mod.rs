//! Reads what a Kafka client sends. Nothing here does I/O or uses the rest of the crate, so a fuzz
//! target can include this folder by path.
//!
//! No count or length from the client reserves memory before it is checked.

mod batch;
mod codec;
mod legacy;
mod reader;
mod request;
#[cfg(test)]
mod tests;

pub use batch::{Batch, Headers, Plain, Record};
pub use request::{APIS, Body, MAX_PARTITIONS, Partition, Produce, Request, SMALL_REQUEST_BYTES};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Error {
    Malformed(&'static str),
    Checksum,
    /// The records expand past the limit that the caller gave.
    TooLarge,
    UnknownCodec(u8),
    UnsupportedApi {
        key: i16,
        version: i16,
    },
}

impl std::fmt::Display for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Malformed(cause) => write!(f, "malformed request: {cause}"),
            Self::Checksum => f.write_str("the records do not match their checksum"),
            Self::TooLarge => f.write_str("the request is too large after decompression"),
            Self::UnknownCodec(codec) => write!(f, "unknown compression codec {codec}"),
            Self::UnsupportedApi { key, version } => write!(
                f,
                "API key {key}, version {version}, is not served: this listener only takes \
                 records from producers, without transactions"
            ),
        }
    }
}

impl std::error::Error for Error {}

/// Runs every parser on one request (without its size prefix), as the listener does in steps.
/// `limit` bounds the bytes of records after decompression.
#[cfg(any(test, fuzzing))]
pub fn for_each_record(
    frame: &[u8],
    mut limit: usize,
    mut visit: impl FnMut(Record<'_>),
) -> Result<(), Error> {
    if let Body::Produce(produce) = Request::parse(frame)?.body {
        for partition in produce.partitions {
            let plain = Batch::parse(partition.records)?.expand(limit)?;
            limit -= plain.bytes();
            plain.for_each(&mut visit)?;
        }
    }
    Ok(())
}
