//! Reading delivered points again: for a replay, and for `admin verify`.

mod check;
mod reader;
mod selection;
#[cfg(test)]
mod tests;

pub use self::check::RetainedCheck;
pub(crate) use self::reader::RetainedReader;
pub(crate) use self::selection::{Count, Selection};
