//! A table's columns.

use std::collections::HashMap;

use super::names::is_generated;
use crate::kind::{Column, Kind};

/// Each field of a struct counts.
const MAX_LEAVES: usize = 1024;

/// In the order in which they were added.
#[derive(Clone, Default, PartialEq)]
pub struct Columns {
    pub all: Vec<Column>,
    /// By lower case, as SQL engines cannot tell `Value` from `value`.
    index: HashMap<String, usize>,
    leaves: usize,
}

impl Columns {
    /// Its index and type, if it has exactly this name.
    pub fn find(&self, name: &str) -> Option<(usize, &Kind)> {
        let at = *self.index.get(&name.to_lowercase())?;
        (self.all[at].name == name).then_some((at, &self.all[at].kind))
    }

    /// The first type of a name stands, but its structs gain the fields of later ones.
    pub fn add(&mut self, name: &str, kind: &Kind) {
        let room = MAX_LEAVES.saturating_sub(self.leaves);
        match self.index.get(&name.to_lowercase()) {
            Some(&at) if self.all[at].name == name && kind.is_nested() => {
                let mut extended = self.all[at].kind.clone();
                extended.extend(kind);
                let added = extended.leaves() - self.all[at].kind.leaves();
                if added <= room {
                    (self.all[at].kind, self.leaves) = (extended, self.leaves + added);
                }
            }
            Some(_) => {}
            None if kind.leaves() <= room || is_generated(name) => self.keep(name, kind),
            None if room > 0 => self.keep(name, &Kind::Json),
            None => {}
        }
    }

    /// Adds a column that a table has already, whatever the limit.
    pub fn keep(&mut self, name: &str, kind: &Kind) {
        self.index.insert(name.to_lowercase(), self.all.len());
        self.all.push(Column::new(name, kind.clone()));
        self.leaves += kind.leaves();
    }

    pub fn add_all(&mut self, columns: &[Column]) {
        columns.iter().for_each(|it| self.add(&it.name, &it.kind));
    }

    /// Those that are new, or have new fields, since it was `earlier`.
    pub fn changed_since<'a>(&'a self, earlier: &'a Self) -> impl Iterator<Item = &'a Column> {
        let is_changed = |it: &&Column| earlier.find(&it.name).is_none_or(|old| *old.1 != it.kind);
        self.all.iter().filter(is_changed)
    }
}
