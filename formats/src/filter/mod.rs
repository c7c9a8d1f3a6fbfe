//! A publisher's `include` and `exclude`: which points pass, by their top-level fields.
//!
//! A filter watches the members go by in the pass that checks a record's JSON or its Avro.
//!
//! | A field that is | Is matched as |
//! |---|---|
//! | A string | Its text, without the escapes |
//! | A number | Its text as written |
//! | `true` or `false` | That word, which a value without `*` may have in any letter case |
//! | `null` | The value `null`, and no pattern with `*` |
//! | Missing, an object or an array | Nothing |
//! | Repeated | Its last occurrence, which is the one that JSON's readers keep |

mod pattern;
#[cfg(test)]
mod tests;

use std::borrow::Cow;

use self::pattern::Patterns;
use crate::avro::{Decoder, Visitor};
use crate::json;

/// For each of `include` and `exclude`, so that a [`Sighting`] has a bit for every field.
pub const MAX_FIELDS: usize = 32;

/// A field, and the values that match it.
#[derive(Clone, Debug, PartialEq)]
pub struct Condition {
    field: String,
    /// As they were given.
    values: Vec<String>,
    patterns: Patterns,
}

impl Condition {
    /// The error names the limit that the values are beyond.
    pub fn new(field: String, values: Vec<String>) -> Result<Self, String> {
        Ok(Self {
            patterns: Patterns::new(&values)?,
            field,
            values,
        })
    }

    pub fn field(&self) -> &str {
        &self.field
    }

    pub fn values(&self) -> &[String] {
        &self.values
    }

    /// `value` is valid JSON.
    fn matches(&self, value: &[u8]) -> bool {
        match value {
            [b'"', text @ .., b'"'] => self.patterns.matches(&json::unescape_lossy(text)),
            [b'{' | b'[', ..] => false,
            b"null" => self.patterns.has_word(value),
            b"true" | b"false" => self.patterns.has_word(value) || self.patterns.matches(value),
            number => self.patterns.matches(number),
        }
    }
}

/// Some of a filter's conditions, by their place in [`Filter::conditions`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FieldSet(u64);

impl FieldSet {
    pub fn contains(self, index: usize) -> bool {
        self.0 >> index & 1 == 1
    }

    #[must_use]
    pub fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// What a filter has seen of one point.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sighting {
    /// The conditions whose field the point has, whatever its value.
    pub present: FieldSet,
    matching: FieldSet,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Filter {
    /// Those of `include`, then those of `exclude`.
    conditions: Vec<Condition>,
    includes: usize,
}

impl Filter {
    pub fn new(include: Vec<Condition>, exclude: Vec<Condition>) -> Result<Self, String> {
        if include.len().max(exclude.len()) > MAX_FIELDS {
            return Err(format!("may list {MAX_FIELDS} fields at most"));
        }
        Ok(Self {
            includes: include.len(),
            conditions: include.into_iter().chain(exclude).collect(),
        })
    }

    pub fn conditions(&self) -> &[Condition] {
        &self.conditions
    }

    pub fn include(&self) -> &[Condition] {
        &self.conditions[..self.includes]
    }

    pub fn exclude(&self) -> &[Condition] {
        &self.conditions[self.includes..]
    }

    /// Whether every field of `include` matches, and none of `exclude`.
    #[inline]
    pub fn passes(&self, sighting: Sighting) -> bool {
        sighting.matching.0 == (1 << self.includes) - 1
    }

    /// For a point that is already validated.
    #[inline]
    pub fn read_point(&self, point: &[u8]) -> Sighting {
        let mut sighting = Sighting::default();
        json::visit_members(point, |name, value| self.note(name, value, &mut sighting));
        sighting
    }

    /// As [`json::check_point`].
    #[inline]
    pub fn check_point<'a>(
        &self,
        bytes: &'a [u8],
    ) -> Result<(Cow<'a, [u8]>, Sighting), json::Error> {
        let mut sighting = Sighting::default();
        let note = |name: &[u8], value: &[u8]| self.note(name, value, &mut sighting);
        Ok((json::check_point_visiting(bytes, note)?, sighting))
    }

    /// As [`Decoder::skim`].
    pub fn skim(
        &self,
        decoder: &Decoder,
        datum: &[u8],
        scratch: &mut Vec<u8>,
    ) -> Result<Sighting, String> {
        let mut watcher = Watcher {
            filter: self,
            sighting: Sighting::default(),
        };
        decoder.skim(datum, scratch, &mut watcher)?;
        Ok(watcher.sighting)
    }

    #[inline(always)]
    fn note(&self, name: &[u8], value: &[u8], sighting: &mut Sighting) {
        for (index, condition) in self.conditions.iter().enumerate() {
            if condition.field.as_bytes() == name {
                let matching = u64::from(condition.matches(value)) << index;
                sighting.present.0 |= 1 << index;
                sighting.matching.0 = sighting.matching.0 & !(1 << index) | matching;
            }
        }
    }
}

struct Watcher<'a> {
    filter: &'a Filter,
    sighting: Sighting,
}

impl Visitor for Watcher<'_> {
    #[inline(always)]
    fn wants(&self, name: &[u8]) -> bool {
        (self.filter.conditions.iter()).any(|it| it.field.as_bytes() == name)
    }

    fn visit(&mut self, name: &[u8], json: &[u8]) {
        self.filter.note(name, json, &mut self.sighting);
    }
}
