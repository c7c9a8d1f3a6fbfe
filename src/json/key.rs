//! A point's key, from its top-level fields.

use super::token::{is_blank, skip_blanks, skip_plain_text};
use crate::config::KeyFields;

/// Appends the values of the key's fields, as written but without quotes, joined by its delimiter.
///
/// A missing field counts as empty. If all are missing, nothing is appended and this is false.
pub fn key_of(point: &[u8], key: &KeyFields, out: &mut Vec<u8>) -> bool {
    let start = out.len();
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
    let mut at = after(point, 0, b'{')?;
    loop {
        let name = after(point, at, b'"')?;
        let name_end = closing_quote(point, name)?;
        let start = skip_blanks(point, after(point, name_end + 1, b':')?);
        let value = if *point.get(start)? == b'"' {
            let end = closing_quote(point, start + 1)?;
            at = end + 1;
            start + 1..end
        } else {
            at = end_of_unquoted(point, start)?;
            start..at
        };
        if point.get(name..name_end)? == field {
            return point.get(value);
        }
        at = after(point, at, b',')?;
    }
}

/// The offset after `expected`, if that is the next token.
#[inline(always)]
fn after(point: &[u8], at: usize, expected: u8) -> Option<usize> {
    if point.get(at) == Some(&expected) {
        return Some(at + 1);
    }
    let at = skip_blanks(point, at);
    (*point.get(at)? == expected).then_some(at + 1)
}

#[inline(always)]
fn closing_quote(point: &[u8], mut at: usize) -> Option<usize> {
    loop {
        at = skip_plain_text(point, at);
        at += match *point.get(at)? {
            b'"' => return Some(at),
            b'\\' => 2,
            _ => 1,
        };
    }
}

fn end_of_unquoted(point: &[u8], mut at: usize) -> Option<usize> {
    let mut depth = 0_usize;
    loop {
        match *point.get(at)? {
            byte if depth == 0 && (byte == b',' || byte == b'}' || is_blank(byte)) => {
                return Some(at);
            }
            b'"' => at = closing_quote(point, at + 1)?,
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth = depth.checked_sub(1)?,
            _ => {}
        }
        at += 1;
    }
}
