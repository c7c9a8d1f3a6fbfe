//! The points of one flush, sorted by table, stream and day as they come.

mod rows;
mod spool;
mod stretches;
mod tables;

pub(super) use self::rows::{Part, StreamRows, TableRows};
pub(super) use self::spool::{Entry, Overflow, Spool};
pub(super) use self::tables::{Gathered, Sorting, is_template};
