//! A point's key, from its top-level fields.

use super::members::members;
use crate::confluent::without_json_prefix;

#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct KeyFields {
    pub fields: Vec<String>,
    pub delimiter: String,
}

/// Appends the values of the key's fields, as written but without quotes, joined by its delimiter.
///
/// A missing field counts as empty. If all are missing, nothing is appended and this is false.
/// A record that passes through may still have Confluent's prefix.
pub fn key_of(point: &[u8], key: &KeyFields, out: &mut Vec<u8>) -> bool {
    let (point, start) = (without_json_prefix(point), out.len());
    let mut any = false;
    for (index, field) in key.fields.iter().enumerate() {
        if index > 0 {
            out.extend_from_slice(key.delimiter.as_bytes());
        }
        if let Some(value) = value_of(point, field.as_bytes()) {
            out.extend_from_slice(value);
            any = true;
        }
    }
    if !any {
        out.truncate(start);
    }
    any
}

fn value_of<'a>(point: &'a [u8], field: &[u8]) -> Option<&'a [u8]> {
    match members(point).find(|member| member.name == field)?.value {
        [b'"', text @ .., b'"'] => Some(text),
        value => Some(value),
    }
}
