//! The fields of an object, and the elements of an array, that are already validated.

use super::token::{is_blank, skip_blanks, skip_plain_text};

/// A field as written.
#[derive(Clone, Copy)]
pub struct Member<'a> {
    /// Without its quotes, but with its escapes.
    pub name: &'a [u8],
    /// A string has its quotes.
    pub value: &'a [u8],
}

/// On anything but a valid point, it ends early.
#[inline]
pub fn members(point: &[u8]) -> impl Iterator<Item = Member<'_>> {
    let mut next = after(point, 0, b'{');
    std::iter::from_fn(move || {
        let name = after(point, next.take()?, b'"')?;
        let name_end = closing_quote(point, name)?;
        let start = skip_blanks(point, after(point, name_end + 1, b':')?);
        let end = end_of_value(point, start)?;
        next = after(point, end, b',');
        Some(Member {
            name: point.get(name..name_end)?,
            value: point.get(start..end)?,
        })
    })
}

/// Each as written. On anything but a valid array, it ends early.
pub fn elements(array: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut next = after(array, 0, b'[');
    std::iter::from_fn(move || {
        let start = skip_blanks(array, next.take()?);
        let end = end_of_value(array, start).filter(|&end| end > start)?;
        next = after(array, end, b',');
        array.get(start..end)
    })
}

#[inline(always)]
fn end_of_value(text: &[u8], start: usize) -> Option<usize> {
    match *text.get(start)? {
        b'"' => Some(closing_quote(text, start + 1)? + 1),
        _ => end_of_unquoted(text, start),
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
            byte if depth == 0 && (matches!(byte, b',' | b'}' | b']') || is_blank(byte)) => {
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
