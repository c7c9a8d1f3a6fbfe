//! A Delta table.
//!
//! `delta_kernel` reads the log and writes checkpoints. We write each commit ourselves, for two
//! reasons. The kernel refuses a new column whose name has a space or a comma, which a point's field
//! may have and Delta's readers take. And our commit goes through the same store as every other
//! file, so it is created only if absent, durable before it counts, and streamed if it is large.

mod actions;
mod adopt;
mod log;
mod look;
mod schema;
mod table;

pub(super) use self::log::{LOG_FOLDER, Log};
pub(super) use self::table::DeltaTable;
