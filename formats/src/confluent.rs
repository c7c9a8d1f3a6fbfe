//! How Confluent's serializers say which schema a record was written by.
//!
//! ```text
//! a prefix of the value            00  id (4 bytes)
//! the header __value_schema_id     00  id (4 bytes)    or    01  GUID (16 bytes)
//! ```
//!
//! The header goes first: a record that has one has no prefix, whatever its value starts with.

use std::fmt;

const SCHEMA_HEADER: &[u8] = b"__value_schema_id";

/// What a record calls its schema, and where.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SchemaTag {
    IdInPrefix(u32),
    IdInHeader(u32),
    GuidInHeader(u128),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the record's header __value_schema_id holds neither a schema's id nor its GUID")]
pub struct BadHeader;

impl SchemaTag {
    /// `header` is what [`schema_header`] found. A bare Avro datum can seem to have a prefix.
    pub fn of(header: Option<&[u8]>, value: &[u8]) -> Result<Option<Self>, BadHeader> {
        let Some(header) = header else {
            return Ok(split_id(value).map(|(id, _)| Self::IdInPrefix(id)));
        };
        let tag = match header {
            [1, guid @ ..] => {
                (guid.first_chunk()).map(|it| Self::GuidInHeader(u128::from_be_bytes(*it)))
            }
            _ => split_id(header).map(|(id, _)| Self::IdInHeader(id)),
        };
        tag.map(Some).ok_or(BadHeader)
    }

    pub fn is_in_prefix(self) -> bool {
        matches!(self, Self::IdInPrefix(_))
    }
}

/// As a registry writes it.
impl fmt::Display for SchemaTag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::IdInPrefix(id) | Self::IdInHeader(id) => write!(f, "{id}"),
            Self::GuidInHeader(guid) => {
                let hex = format!("{guid:032x}");
                let groups = [0..8, 8..12, 12..16, 16..20, 20..32].map(|it| &hex[it]);
                f.write_str(&groups.join("-"))
            }
        }
    }
}

/// The value of the last `__value_schema_id` among a record's headers, unless that is null.
pub fn schema_header<'a>(
    headers: impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)>,
) -> Option<&'a [u8]> {
    headers.filter(|(name, _)| *name == SCHEMA_HEADER).last()?.1
}

/// What follows a prefix if that starts as a JSON object, and otherwise all of `value`. Avro can
/// start like this too, so the caller must still check that it is JSON.
#[inline]
pub fn without_json_prefix(value: &[u8]) -> &[u8] {
    match split_id(value) {
        Some((_, json @ [b'{', ..])) => json,
        _ => value,
    }
}

#[inline]
fn split_id(bytes: &[u8]) -> Option<(u32, &[u8])> {
    let (id, rest) = bytes.strip_prefix(&[0])?.split_first_chunk()?;
    Some((u32::from_be_bytes(*id), rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    const PREFIXED: &[u8] = b"\0\0\0\x01\x02datum";

    #[test]
    fn a_header_goes_before_a_prefix_and_a_bad_one_is_not_passed_over() {
        let tag = |header: Option<&[u8]>| SchemaTag::of(header, PREFIXED);
        assert_eq!(tag(None), Ok(Some(SchemaTag::IdInPrefix(258))));
        assert_eq!(
            tag(Some(b"\0\0\0\0\x07")),
            Ok(Some(SchemaTag::IdInHeader(7)))
        );
        let guid = Vec::from_iter([1].into_iter().chain(0..16));
        assert_eq!(
            tag(Some(&guid)).unwrap().unwrap().to_string(),
            "00010203-0405-0607-0809-0a0b0c0d0e0f"
        );
        for bad in [&guid[..16], b"", b"\0\0\0\0", b"\x02\0\0\0\x07"] {
            assert_eq!(tag(Some(bad)), Err(BadHeader));
        }
        assert_eq!(SchemaTag::of(None, b"\0\0\0\0"), Ok(None));
    }

    #[test]
    fn the_last_header_counts_and_a_null_one_is_none() {
        let [first, last] = [b"1", b"2"].map(|it| (SCHEMA_HEADER, Some(&it[..])));
        let (of_key, null) = ((&b"__key_schema_id"[..], first.1), (SCHEMA_HEADER, None));
        assert_eq!(schema_header([first, last, of_key].into_iter()), last.1);
        assert_eq!(schema_header([first, null].into_iter()), None);
    }

    #[test]
    fn avro_whose_one_string_holds_json_keeps_its_prefix() {
        assert_eq!(without_json_prefix(b"\0\0\0\0\x07{}"), b"{}");
        // The space is Avro's length of 16.
        let avro = b"\0\0\0\0\x07 {\"a\":\"12345678\"}";
        assert_eq!(without_json_prefix(avro), avro);
    }
}
