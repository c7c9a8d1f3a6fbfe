//! Which of a flush's rows the table holds already.
//!
//! The rows' own ids are the record. To spare most flushes a look at them, each format keeps for
//! each stream the number from which rows are sure to be new.

mod examine;
mod id_columns;
mod listed_keys;
mod wanted;
mod without_ids;

pub(super) use self::examine::{Examiner, Finding};
pub(super) use self::wanted::Wanted;
pub(super) use self::without_ids::{SourceLedgers, hold_listed, hold_promised};
