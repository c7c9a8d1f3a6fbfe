//! Why a request cannot be read.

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
            Self::UnknownCodec(codec) => write!(
                f,
                "unknown compression codec {codec}; use gzip, snappy, lz4, zstd or none"
            ),
            Self::UnsupportedApi { key, version } => write!(
                f,
                "API key {key}, version {version}, is not supported: this listener only accepts \
                 records from producers, without transactions; point consumers and admin tools at \
                 the real broker"
            ),
        }
    }
}

impl std::error::Error for Error {}
