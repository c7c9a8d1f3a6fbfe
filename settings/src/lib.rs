//! Reading settings from a YAML file, with errors that name the line.
//!
//! `tree` keeps the line of every key, and `section` and `value` read settings from that tree.

pub mod address;
mod contents;
mod error;
mod hiding;
pub mod keys;
mod named_files;
mod reader;
mod renewable;
mod secret;
mod section;
pub mod spelling;
pub mod tree;
mod value;

pub use self::contents::{Contents, read_text};
pub use self::error::ConfigError;
pub use self::named_files::NamedFiles;
pub use self::reader::{Purpose, Reader};
pub use self::renewable::Renewable;
pub use self::secret::{Login, Secret};
pub use self::section::{Section, Setting};
pub use self::value::Value;

pub type Result<T, E = ConfigError> = std::result::Result<T, E>;
