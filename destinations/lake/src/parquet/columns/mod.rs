//! The lake's columns, each with its one type.

mod declared;
mod fields;
mod json_schema;
mod names;
mod set;
mod survey;

pub(super) use self::declared::{Declared, READING};
pub(super) use self::fields::Fields;
pub(super) use self::names::*;
pub(super) use self::set::Columns;
pub(super) use self::survey::Survey;
