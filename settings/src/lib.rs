//! Reading settings from a YAML file, with errors that name the line.
//!
//! `tree` keeps the line of every key, and `section` and `value` read settings from that tree.

pub mod address;
mod error;
mod hiding;
pub mod keys;
mod reader;
mod secret;
mod section;
pub mod spelling;
pub mod tree;
mod value;

pub use self::error::ConfigError;
pub use self::reader::{Purpose, Reader, read_text};
pub use self::secret::{Login, Secret};
pub use self::section::{Section, Setting};
pub use self::value::Value;

pub type Result<T, E = ConfigError> = std::result::Result<T, E>;
