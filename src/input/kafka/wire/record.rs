//! One record, whichever format it came in.

use super::error::Error;
use super::reader::Reader;

pub struct Record<'a> {
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub timestamp_ms: Option<i64>,
    pub headers: Headers<'a>,
}

/// Headers that are known to parse.
#[derive(Clone, Default)]
pub struct Headers<'a>(pub(super) &'a [u8]);

type Header<'a> = (&'a [u8], Option<&'a [u8]>);

impl Headers<'_> {
    pub fn bytes(&self) -> usize {
        self.0.len()
    }
}

impl<'a> Iterator for Headers<'a> {
    type Item = Header<'a>;

    fn next(&mut self) -> Option<Header<'a>> {
        let mut reader = Reader::new(self.0);
        let header = header(&mut reader).ok()?;
        self.0 = reader.rest;
        Some(header)
    }
}

pub(super) fn header<'a>(reader: &mut Reader<'a>) -> Result<Header<'a>, Error> {
    let name = reader.varint_bytes()?;
    let name = name.ok_or(Error::Malformed("a header has no name"))?;
    Ok((name, reader.varint_bytes()?))
}
