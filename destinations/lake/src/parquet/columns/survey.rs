//! A pass over a flush's points that finds the columns which they lack.

use sdp_formats::json::{Scalar, members};

use super::declared::READING;
use super::fields::Fields;
use super::names::{REST, column_of, sibling_of};
use super::set::Columns;
use crate::kind::Kind;
use crate::parquet::values::{Fit, double, fit, sibling_kind};

/// Once the lake has this many columns, a field that nobody declared gets none.
const MAX_FOR_UNDECLARED: usize = 256;
/// Beyond this, a double no longer holds every integer.
const EXACT_INTEGERS: u128 = 1 << 53;

pub struct Survey<'a> {
    columns: &'a Columns,
    fields: Fields,
    /// One for each of `fields`.
    needs: Vec<Need<'a>>,
    /// Some field is not among `fields`.
    has_rest: bool,
}

enum Need<'a> {
    /// The field has a column of this type, and values for these siblings.
    Siblings(&'a Kind, Vec<Kind>),
    Column(Seen),
}

impl<'a> Survey<'a> {
    pub fn new(columns: &'a Columns) -> Self {
        Self {
            columns,
            fields: Fields::default(),
            needs: Vec::new(),
            has_rest: false,
        }
    }

    pub fn add(&mut self, point: &[u8]) {
        self.fields.next_row();
        for (position, member) in members(point).enumerate() {
            let json = member.value;
            if json == b"null" {
                continue;
            }
            let Some(at) = self.fields.find(position, member.name, true) else {
                self.has_rest = true;
                continue;
            };
            if at == self.needs.len() {
                let name = &self.fields.names[at];
                let own = column_of(name).and_then(|it| self.columns.find(&it));
                self.needs.push(match own {
                    Some((_, kind)) => Need::Siblings(kind, Vec::new()),
                    None => Need::Column(Seen::new(name, json)),
                });
            }
            match &mut self.needs[at] {
                Need::Column(seen) => seen.add(json),
                Need::Siblings(kind, _) if fit(kind, json) == Fit::Whole => {}
                Need::Siblings(_, siblings) => {
                    let kind = sibling_kind(json);
                    if !siblings.contains(&kind) {
                        siblings.push(kind);
                    }
                }
            }
        }
    }

    /// The columns with those that were lacking. A new column's siblings take another survey.
    /// `unsigned` is the type for integers that need all 64 bits.
    pub fn finish(self, key_fields: &[String], unsigned: &Kind) -> Columns {
        let (mut columns, mut has_rest) = (self.columns.clone(), self.has_rest);
        for (field, need) in self.fields.names.iter().zip(&self.needs) {
            let wanted = match (column_of(field), need) {
                (Some(name), Need::Siblings(_, kinds)) => (kinds.iter())
                    .map(|kind| (sibling_of(&name, kind), kind.clone()))
                    .collect(),
                (Some(name), Need::Column(seen)) if columns.all.len() < MAX_FOR_UNDECLARED => {
                    let is_id = key_fields.contains(field) || is_named_as_id(field);
                    vec![(name.into(), seen.kind(is_id, unsigned))]
                }
                _ => {
                    has_rest = true;
                    continue;
                }
            };
            for (name, kind) in wanted {
                columns.add(&name, &kind);
                has_rest |= columns.find(&name).is_none_or(|it| *it.1 != kind);
            }
        }
        if has_rest {
            columns.add(REST, &Kind::Json);
        }
        columns
    }
}

/// Such as `id`, `deviceId`, `deviceID` or `order_id`, but not `valid`.
fn is_named_as_id(field: &str) -> bool {
    let Some((before, end)) = field.split_at_checked(field.len().saturating_sub(2)) else {
        return false;
    };
    let starts_a_word = match before.chars().next_back() {
        Some(last) if last.is_alphanumeric() => end == "Id" || end == "ID" && !last.is_uppercase(),
        _ => true,
    };
    end.eq_ignore_ascii_case("id") && starts_a_word
}

/// The values of a field that has no column yet.
struct Seen {
    /// In a mixture of kinds the first value decides. Any number counts as a double here.
    first: Kind,
    /// For SDP's reading: how many more of its texts are numbers than are words.
    numeric_lead: Option<i64>,
    has_fractions: bool,
    least: i128,
    greatest: i128,
}

impl Seen {
    fn new(field: &str, first: &[u8]) -> Self {
        Self {
            first: match first {
                [b'-' | b'0'..=b'9', ..] => Kind::Double,
                _ => sibling_kind(first),
            },
            numeric_lead: (field == READING).then_some(0),
            has_fractions: false,
            least: 0,
            greatest: 0,
        }
    }

    #[inline]
    fn add(&mut self, json: &[u8]) {
        match (json, &mut self.numeric_lead) {
            ([b'-' | b'0'..=b'9', ..], _) if !self.has_fractions => match Scalar::of(json) {
                Scalar::Integer(integer) => {
                    self.least = self.least.min(integer);
                    self.greatest = self.greatest.max(integer);
                }
                _ => self.has_fractions = true,
            },
            ([b'"', ..], Some(lead)) if double(json).is_some() => {
                // Readings that come as text may have fractions at any time.
                (*lead, self.has_fractions) = (*lead + 1, true);
            }
            ([b'"', text @ .., b'"'], Some(lead)) if !is_missing_reading(text) => *lead -= 1,
            _ => {}
        }
    }

    fn kind(&self, is_id: bool, unsigned: &Kind) -> Kind {
        let size = self.least.unsigned_abs().max(self.greatest.unsigned_abs());
        match self.first {
            Kind::String if self.numeric_lead.is_some_and(|lead| lead >= 0) => Kind::Double,
            Kind::Double if self.has_fractions || !is_id && size <= EXACT_INTEGERS => Kind::Double,
            Kind::Double if self.least >= 0 && self.greatest > i64::MAX.into() => unsigned.clone(),
            Kind::Double => Kind::Long,
            _ => self.first.clone(),
        }
    }
}

/// A poll that failed says nothing of the type of those that succeed.
fn is_missing_reading(text: &[u8]) -> bool {
    let text = str::from_utf8(text).unwrap_or_default().trim();
    text.is_empty() || text.eq_ignore_ascii_case("null") || text.parse::<f64>().is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn inferred(points: &[&str]) -> String {
        let none = Columns::default();
        let mut survey = Survey::new(&none);
        points.iter().for_each(|it| survey.add(it.as_bytes()));
        Kind::Struct(survey.finish(&["port".into()], &Kind::Unsigned).all).to_string()
    }

    #[test]
    fn a_number_is_a_double_unless_it_is_an_id_or_too_large_for_one() {
        let points = [
            r#"{"n":1,"valid":1,"id":1,"deviceId":1,"order_id":1,"port":1,"tagId":1,"big":1,"huge":1}"#,
            r#"{"tagId":1.5,"big":-9007199254740993,"huge":18446744073709551615,"port":"x"}"#,
        ];
        assert_eq!(
            inferred(&points),
            "struct<n: double, valid: double, id: long, deviceId: long, order_id: long, \
             port: long, tagId: double, big: long, huge: unsigned>"
        );
    }

    #[test]
    fn value_is_a_double_unless_most_of_its_texts_are_words() {
        for (values, kind) in [
            (&["NaN", "", "18446744073709551615"][..], "double"),
            (&["NaN"], "double"),
            (&["n/a", "1", "2.5"], "double"),
            (&["1", "on", "off"], "string"),
        ] {
            let points = Vec::from_iter(values.iter().map(|it| format!(r#"{{"value":"{it}"}}"#)));
            let points = Vec::from_iter(points.iter().map(String::as_str));
            assert_eq!(inferred(&points), format!("struct<value: {kind}>"));
        }
        assert_eq!(inferred(&[r#"{"zip":"1"}"#]), "struct<zip: string>");
    }
}
