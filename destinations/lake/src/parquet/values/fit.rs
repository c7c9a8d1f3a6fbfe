//! How much of a value a column holds.

use std::collections::HashSet;

use sdp_formats::json::{Scalar, elements, members, unescape};

use super::scalars;
use crate::kind::{Column, Kind};

/// From best to worst. In all but the first case, a sibling column gets the original.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fit {
    Whole,
    /// The column holds it, but for digits beyond its precision.
    Rounded,
    /// The column holds a nested value, but for some of its parts.
    Partly,
    Not,
}

/// `json` is a valid value, and not null.
#[inline]
pub fn fit(kind: &Kind, json: &[u8]) -> Fit {
    let whole_if = |fits: bool| if fits { Fit::Whole } else { Fit::Not };
    let rounded_unless = |is_exact: bool| if is_exact { Fit::Whole } else { Fit::Rounded };
    match (kind, json) {
        (Kind::Json, _) | (Kind::Boolean, b"true" | b"false") => Fit::Whole,
        (Kind::String, [b'"', text @ .., b'"']) => {
            whole_if(!text.contains(&b'\\') || unescape(text).is_some())
        }
        (Kind::Long, _) => whole_if(scalars::integer::<i64>(json).is_some()),
        (Kind::Unsigned, _) => whole_if(scalars::integer::<u64>(json).is_some()),
        (Kind::Double, _) => scalars::double(json).map_or(Fit::Not, |double| {
            rounded_unless(scalars::is_double_exact(double, json))
        }),
        (Kind::Timestamp, _) if scalars::timestamp(json).is_some() => {
            rounded_unless(scalars::is_timestamp_exact(json))
        }
        (Kind::Date, _) => whole_if(scalars::date(json).is_some()),
        (Kind::Decimal { precision, scale }, _) => {
            whole_if(scalars::decimal(json, *precision, *scale).is_some())
        }
        (Kind::List(element), [b'[', ..]) => worst(elements(json).map(|it| part(element, it))),
        (Kind::Struct(fields), [b'{', ..]) => of_struct(fields, json),
        (Kind::Map(value), [b'{', ..]) => {
            let mut keys = HashSet::new();
            worst(members(json).map(
                |it| match unescape(it.name).is_some_and(|key| keys.insert(key)) {
                    true => part(value, it.value),
                    false => Fit::Partly,
                },
            ))
        }
        _ => Fit::Not,
    }
}

fn of_struct(fields: &[Column], json: &[u8]) -> Fit {
    let (mut is_set, mut next) = (vec![false; fields.len()], 0);
    worst(members(json).filter(|it| it.value != b"null").map(|it| {
        let name = unescape(it.name);
        // The search starts after the last field, as points mostly keep their schema's order.
        let mut places = (next..fields.len()).chain(0..next);
        match places.find(|&at| Some(&*fields[at].name) == name.as_deref()) {
            Some(at) if !std::mem::replace(&mut is_set[at], true) => {
                next = at + 1;
                part(&fields[at].kind, it.value)
            }
            _ => Fit::Partly,
        }
    }))
}

/// What a part of a nested value makes of the whole.
fn part(kind: &Kind, json: &[u8]) -> Fit {
    match json {
        b"null" => Fit::Whole,
        _ => fit(kind, json).min(Fit::Partly),
    }
}

fn worst(fits: impl Iterator<Item = Fit>) -> Fit {
    fits.max().unwrap_or(Fit::Whole)
}

/// The type of the column that keeps a value whole, when its field's does not.
pub fn sibling_kind(json: &[u8]) -> Kind {
    match Scalar::of(json) {
        Scalar::Boolean(_) => Kind::Boolean,
        Scalar::Text(_) => Kind::String,
        Scalar::Double(_) => Kind::Double,
        Scalar::Integer(integer) if i64::try_from(integer).is_ok() => Kind::Long,
        _ => Kind::Json,
    }
}

#[cfg(test)]
mod tests {
    use super::Fit::*;
    use super::*;

    #[test]
    fn each_type_takes_what_it_can_give_back() {
        let order = "struct<a: long, b: list<double>>";
        for (kind, json, expected) in [
            ("double", "969.3574829101562", Whole),
            ("double", r#""80.920000000000002""#, Whole),
            ("double", "1152921504606846976", Whole),
            ("double", "9007199254740993", Rounded),
            ("double", r#""18446744073709551615""#, Rounded),
            ("double", "0.123456789012345678", Rounded),
            ("double", "1e-999", Rounded),
            ("double", "1e999", Not),
            ("double", r#""NaN""#, Not),
            ("double", r#""""#, Not),
            ("long", "2.0e1", Whole),
            ("long", "9007199254740993.0", Whole),
            ("long", "1.5", Not),
            ("long", "9223372036854775808", Not),
            ("long", r#""1""#, Not),
            ("decimal(4,2)", "-19.9", Whole),
            ("decimal(4,2)", r#""0.1990e2""#, Whole),
            ("decimal(4,2)", "19.901", Not),
            ("decimal(4,2)", "100", Not),
            ("decimal(4,2)", r#"".""#, Not),
            ("timestamp", r#""9999-12-31T23:59:59.999999Z""#, Whole),
            ("timestamp", "1790000000123", Whole),
            ("timestamp", "1790000000123456789", Rounded),
            ("timestamp", r#""2026-09-21T14:13:20.1234567Z""#, Rounded),
            ("timestamp", r#""soon""#, Not),
            ("date", r#""0001-01-01""#, Whole),
            ("date", r#""2026-09-21T01:00:00Z""#, Not),
            ("string", r#""\ud800""#, Not),
            (order, r#"{"b":[1, null],"a":1,"c":null}"#, Whole),
            (order, r#"{"b":[9007199254740993]}"#, Rounded),
            (order, r#"{"b":[true]}"#, Partly),
            (order, r#"{"a":1,"a":2}"#, Partly),
            (order, r#"{"c":1}"#, Partly),
            (order, "[]", Not),
            ("map<string, long>", r#"{"a":1,"\u0061":2}"#, Partly),
        ] {
            let found = fit(&Kind::parse(kind).unwrap(), json.as_bytes());
            assert_eq!(found, expected, "{json} as {kind}");
        }
    }
}
