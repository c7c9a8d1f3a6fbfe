//! What the log and `check` say of a lake.

use super::columns::{Columns, READING, column_of};
use super::store::Denied;
use crate::kind::{Column, Kind};

pub fn explain(error: anyhow::Error) -> String {
    format!("cannot write to the lake: {error:#}")
}

pub fn without_a_record(denied: &Denied) -> String {
    format!(
        "the forwarder lacks access to the lake, so column types are kept only in the queue \
         folder, and reading a source again adds duplicate rows; allow it to read the lake, and to \
         write to .sdp/ in the lake's path: {denied}"
    )
}

pub fn overruled(configured: &[Column], columns: &Columns) -> Option<String> {
    configured.iter().find_map(|Column { name, kind }| {
        let (_, held) = columns
            .find(&column_of(name)?)
            .filter(|it| !it.1.includes(kind))?;
        Some(format!(
            "`columns` has {name} as {kind}, but the lake has it as {held}, and a column's type \
             never changes; correct `columns`, or use a new `path`"
        ))
    })
}

pub fn text_readings(configured: &[Column], columns: &Columns) -> Option<String> {
    let is_text = columns
        .find(READING)
        .is_some_and(|it| *it.1 == Kind::String);
    let is_meant = configured
        .iter()
        .any(|it| it.name == READING && it.kind == Kind::String);
    (is_text && !is_meant).then(|| {
        format!(
            "the lake has `{READING}` as text, so its max and percentiles are computed in \
             alphabetical order; rewrite the lake as CHANGELOG.md says, or set `columns: \
             {{{READING}: string}}` if it is not a number"
        )
    })
}
