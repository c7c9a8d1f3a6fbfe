//! The lake's columns, each with its one type.

mod class;
mod declared;
mod existing;
mod fields;
mod names;
mod record;
mod survey;

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

pub(super) use self::class::Class;
pub(super) use self::declared::Declared;
pub(super) use self::fields::Fields;
pub(super) use self::names::*;
pub(super) use self::record::Record;
pub(super) use self::survey::Survey;
use crate::kind::Kind;

/// Once the lake has this many columns, a field that nobody declared gets none.
const MAX_FOR_UNDECLARED: usize = 256;
const MAX_COLUMNS: usize = 1024;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Column {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: Kind,
}

/// In the order of their claims.
#[derive(Clone, Default)]
pub(super) struct Columns {
    pub all: Vec<Column>,
    /// By lower case, as SQL engines cannot tell `Value` from `value`.
    index: HashMap<String, usize>,
}

impl Columns {
    /// Its index and type, if it has exactly this name.
    pub fn find(&self, name: &str) -> Option<(usize, Kind)> {
        let at = *self.index.get(&name.to_lowercase())?;
        (self.all[at].name == name).then_some((at, self.all[at].kind))
    }

    /// The column for a `field`'s values of this class, and whether it is a sibling.
    pub fn place_of(&self, field: &str, class: Class) -> Option<(usize, bool)> {
        let name = column_of(field)?;
        let (own, kind) = self.find(&name)?;
        if class.fits(kind) {
            return Some((own, false));
        }
        let (sibling, kind) = self.find(&sibling_of(&name, class.sibling()))?;
        (kind == class.sibling()).then_some((sibling, true))
    }

    /// The first of a name stands.
    fn add(&mut self, name: &str, kind: Kind) {
        let has_room = self.all.len() < MAX_COLUMNS || GENERATED.iter().any(|it| it.0 == name);
        if has_room && !self.index.contains_key(&name.to_lowercase()) {
            self.index.insert(name.to_lowercase(), self.all.len());
            self.all.push(Column {
                name: name.to_owned(),
                kind,
            });
        }
    }

    fn add_all(&mut self, columns: &[Column]) {
        columns.iter().for_each(|it| self.add(&it.name, it.kind));
    }

    /// Adds all that a flush needs.
    fn provide_for(&mut self, survey: &Survey, declared: &Declared) {
        for (field, kind) in declared.all() {
            column_of(field).inspect(|name| self.add(name, kind));
        }
        for (field, seen) in survey.fields() {
            if let Some(name) = column_of(field).filter(|_| self.all.len() < MAX_FOR_UNDECLARED) {
                self.add(&name, seen.kind());
            }
        }
        let mut has_rest = survey.has_rest;
        for (field, seen) in survey.fields() {
            let own = column_of(field).and_then(|name| Some((self.find(&name)?.1, name)));
            for class in seen.classes() {
                if let Some((_, name)) = own.as_ref().filter(|(kind, _)| !class.fits(*kind)) {
                    self.add(&sibling_of(name, class.sibling()), class.sibling());
                }
                has_rest |= self.place_of(field, class).is_none();
            }
        }
        for (name, kind) in GENERATED {
            let is_needed = match name {
                TIME => true,
                REST => has_rest,
                _ => survey.has_source,
            };
            if is_needed {
                self.add(name, kind);
            }
        }
    }
}
