//! Writing and reading the lake's files.
//!
//! A [`connection`] gathers points into spools, and a flush has [`columns`] settle their types and
//! `write` the rows that the lake lacks.
//!
//! Invariants:
//! - A file appears whole or not at all.
//! - A column's type is claimed in the lake before any file has the column, and never changes.
//! - A point is left out only if a durable file holds it, and that file is not damaged.

mod checksum;
mod claims;
mod columns;
mod connection;
mod encode;
mod footer;
mod read;
mod spool;
mod store;
mod stretches;
mod verify;
mod write;

pub(super) use self::connection::{connect, warnings};
pub use self::read::{Row, rows};
