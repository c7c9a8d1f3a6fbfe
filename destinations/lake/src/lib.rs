//! The Parquet lake: its settings, which every build reads, and its files.

mod kind;
#[cfg(feature = "parquet")]
mod parquet;
mod settings;

#[cfg(feature = "parquet")]
pub use self::parquet::{Row, rows};
pub use self::settings::*;
