//! What is wrong with some JSON, and where.

use std::fmt;

use super::limits::{MAX_DEPTH, MAX_POINT_BYTES};

/// Lines and columns count from 1; columns are in bytes. It never quotes more than one byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Error {
    pub line: u64,
    pub column: u64,
    pub cause: Cause,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// What was expected, and the byte that was found.
    Unexpected(&'static str, u8),
    NotAnObject(u8),
    ControlInString(u8),
    NotUtf8,
    Utf16,
    Gzip,
    TooLarge,
    TooDeep,
    Empty,
    LineEnds,
    InputEnds,
    ArrayNotClosed,
    CommaOutsideArray,
}

impl std::error::Error for Error {}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "line {}, column {}: {}",
            self.line, self.column, self.cause
        )
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Unexpected(expected, found) => {
                write!(
                    f,
                    "invalid JSON: expected {expected}, found {}",
                    Byte(found)
                )
            }
            Self::NotAnObject(found) => write!(
                f,
                "a point must be a JSON object, which starts with '{{', but this starts with {}",
                Byte(found)
            ),
            Self::ControlInString(found) => write!(
                f,
                "a string holds a control character; write it as \\u{found:04x}"
            ),
            Self::NotUtf8 => f.write_str("the text is not valid UTF-8; save it as UTF-8"),
            Self::Utf16 => f.write_str("the text is UTF-16; save it as UTF-8"),
            Self::Gzip => f.write_str(
                "the data is gzip; decompress it, or over HTTP send Content-Encoding: gzip",
            ),
            Self::TooLarge => write!(
                f,
                "the point is larger than the limit of {MAX_POINT_BYTES} bytes"
            ),
            Self::TooDeep => write!(
                f,
                "the point is nested deeper than the limit of {MAX_DEPTH} levels"
            ),
            Self::Empty => f.write_str("it is empty, but a point must be a JSON object"),
            Self::LineEnds => f.write_str("the line ends before its point is complete"),
            Self::InputEnds => f.write_str("the input ends before its last point is complete"),
            Self::ArrayNotClosed => f.write_str("the input ends before the array's closing ']'"),
            Self::CommaOutsideArray => f.write_str(
                "a comma follows a point outside an array; remove it, or put [ ] around the points",
            ),
        }
    }
}

struct Byte(u8);

impl fmt::Display for Byte {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            b'\r' | b'\n' => f.write_str("the end of the line"),
            b' '..=b'~' => write!(f, "'{}'", char::from(self.0)),
            other => write!(f, "byte 0x{other:02X}"),
        }
    }
}
