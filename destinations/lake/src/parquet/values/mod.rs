//! JSON values in columns of each type: whether they fit, how they become arrays, and back.

mod arrays;
mod fit;
mod scalars;
mod text;

pub(super) use self::arrays::{array_of, field_of, kind_of};
pub(super) use self::fit::{Fit, fit, sibling_kind};
pub(super) use self::scalars::double;
pub(super) use self::text::{is_null, write_as_stored, write_cell};
