//! A table that is only a folder of files.

mod ledger;
mod look;
mod record;
mod table;

pub(super) use self::record::Record;
pub(super) use self::table::PlainTable;
