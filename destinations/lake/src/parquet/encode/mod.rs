//! Making Parquet of gathered points.
//!
//! Rows are first dealt out to their columns, and then one column after another is encoded. A
//! column's encoder takes about a megabyte, so with all at work at once, memory would grow with
//! their number.

mod column;
mod file;
mod group;

pub(super) use self::file::{Encoded, Job, Outcome, encode};
pub(super) use self::group::Layout;
