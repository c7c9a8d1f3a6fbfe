//! Reading a lake in a folder back, for `run --input` and `admin parity`.

mod folder;
mod rows;

pub use self::folder::{LakeFile, StoredTypes, files};
pub use self::rows::{Row, rows};
