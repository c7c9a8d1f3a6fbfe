//! Writing and reading the lake's files.
//!
//! A [`connection`] has [`gather`] sort points by table, stream and day. At a flush, the table's
//! format ([`plain`] or [`delta`]) finds which rows are [`held`] already, has [`encode`] make files of
//! the others with the table's [`columns`], and makes those files part of the table.
//!
//! Invariants:
//! - A file appears whole or not at all.
//! - A column's type is on record in the lake before a reader sees a file with it, and never changes.
//! - A point is left out only if a durable file holds it, and that file is not damaged.

mod advice;
mod check;
mod checksum;
mod claims;
mod columns;
mod connection;
mod damaged;
mod delta;
mod encode;
mod existing;
mod flush;
mod footer;
mod gather;
mod held;
mod ids;
mod limits;
mod names;
mod plain;
mod read;
mod store;
mod values;
mod verify;
mod writer;

pub(super) use self::check::inspect;
pub(super) use self::connection::connect;
pub use self::read::{LakeFile, Row, StoredTypes, files, rows};
