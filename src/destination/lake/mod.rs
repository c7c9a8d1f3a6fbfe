//! The Parquet lake: `{topic}/year=YYYY/month=MM/day=DD/{stream}-{dating}-{first}-{last}.parquet`.
//!
//! Invariants:
//! - A file appears whole or not at all.
//! - A file's name says that the lake holds every point of that day and stream numbered from
//!   `first` to `last`. A resend leaves those out, however it cuts its files.
//! - That holds only for the `time-fields` that chose the days, so `dating` is their checksum.

#[cfg(feature = "parquet")]
mod columns;
#[cfg(feature = "parquet")]
mod connection;
#[cfg(feature = "parquet")]
mod day;
#[cfg(feature = "parquet")]
mod encode;
#[cfg(feature = "parquet")]
mod read;
mod settings;
#[cfg(feature = "parquet")]
mod spool;
#[cfg(feature = "parquet")]
mod store;
#[cfg(all(test, feature = "parquet"))]
mod tests;
#[cfg(feature = "parquet")]
mod write;

#[cfg(feature = "parquet")]
pub use self::read::rows;
pub use self::settings::*;
