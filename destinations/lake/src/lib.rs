//! The Parquet lake: its settings, which every build reads, and its files.

mod kind;
#[cfg(feature = "parquet")]
mod parquet;
mod publisher;
mod settings;

#[cfg(feature = "parquet")]
pub use self::parquet::{LakeFile, Row, StoredTypes, files, rows};
pub use self::publisher::TYPE;
pub use self::settings::*;
