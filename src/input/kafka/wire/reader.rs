//! Kafka's primitive types, read without copying.

use super::error::Error;

const TRUNCATED: Error = Error::Malformed("it ends too soon");
const NEGATIVE: Error = Error::Malformed("a length is negative");

#[derive(Clone)]
pub struct Reader<'a> {
    pub rest: &'a [u8],
    /// Newer versions of each request have varint lengths and tagged fields.
    pub flexible: bool,
}

impl<'a> Reader<'a> {
    pub fn new(rest: &'a [u8]) -> Self {
        Self {
            rest,
            flexible: false,
        }
    }

    pub fn take(&mut self, size: usize) -> Result<&'a [u8], Error> {
        let (taken, rest) = self.rest.split_at_checked(size).ok_or(TRUNCATED)?;
        self.rest = rest;
        Ok(taken)
    }

    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], Error> {
        let (taken, rest) = self.rest.split_first_chunk().ok_or(TRUNCATED)?;
        self.rest = rest;
        Ok(*taken)
    }

    pub fn u8(&mut self) -> Result<u8, Error> {
        self.array().map(u8::from_be_bytes)
    }

    pub fn i16(&mut self) -> Result<i16, Error> {
        self.array().map(i16::from_be_bytes)
    }

    pub fn i32(&mut self) -> Result<i32, Error> {
        self.array().map(i32::from_be_bytes)
    }

    pub fn i64(&mut self) -> Result<i64, Error> {
        self.array().map(i64::from_be_bytes)
    }

    #[inline(always)]
    fn unsigned_varint(&mut self) -> Result<u64, Error> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.u8()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(Error::Malformed("a varint is too long"))
    }

    #[inline(always)]
    pub fn varint(&mut self) -> Result<i64, Error> {
        let zigzag = self.unsigned_varint()?;
        Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    /// The length of an array or of bytes; -1 is null.
    pub fn length(&mut self) -> Result<i64, Error> {
        if self.flexible {
            Ok((self.unsigned_varint()? as i64).wrapping_sub(1))
        } else {
            self.i32().map(i64::from)
        }
    }

    pub fn bytes(&mut self) -> Result<Option<&'a [u8]>, Error> {
        let length = self.length()?;
        self.nullable(length)
    }

    pub fn string(&mut self) -> Result<Option<&'a [u8]>, Error> {
        if self.flexible {
            return self.bytes();
        }
        let length = self.i16()?;
        self.nullable(length.into())
    }

    #[inline(always)]
    pub fn varint_bytes(&mut self) -> Result<Option<&'a [u8]>, Error> {
        let length = self.varint()?;
        self.nullable(length)
    }

    #[inline(always)]
    fn nullable(&mut self, length: i64) -> Result<Option<&'a [u8]>, Error> {
        if length == -1 {
            return Ok(None);
        }
        self.take(usize::try_from(length).map_err(|_| NEGATIVE)?)
            .map(Some)
    }

    pub fn skip_tagged_fields(&mut self) -> Result<(), Error> {
        if self.flexible {
            for _ in 0..self.unsigned_varint()? {
                self.unsigned_varint()?;
                let size = usize::try_from(self.unsigned_varint()?).map_err(|_| TRUNCATED)?;
                self.take(size)?;
            }
        }
        Ok(())
    }

    pub fn finish(&self) -> Result<(), Error> {
        match self.rest {
            [] => Ok(()),
            _ => Err(Error::Malformed("bytes follow the last field")),
        }
    }
}
