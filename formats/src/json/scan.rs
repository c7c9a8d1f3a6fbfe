//! Validates one point. The scanner can stop at any byte and go on when more have come.

use super::Cause;
use super::limits::{MAX_DEPTH, MAX_POINT_BYTES};
use super::plain::PlainMembers;
use super::token::{is_blank, is_line_break, skip_digits, skip_plain_text};

const _: () = assert!(MAX_DEPTH <= 64, "`arrays` has one bit a level");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// Valid so far. Call again with the same bytes and more.
    More,
    /// The offset of the fault, and its cause.
    Bad(usize, Cause),
}

/// What comes next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Next {
    #[default]
    Point,
    NameOrClose,
    Name,
    RestOfName,
    Colon,
    ValueOrClose,
    Value,
    RestOfString,
    RestOfNumber(Digits),
    CommaOrClose,
    Nothing,
}

/// The part of a number that is being read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Digits {
    LoneZero,
    Integer,
    Fraction,
    Exponent,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Scanner {
    at: usize,
    next: Next,
    depth: usize,
    /// A bit for each open level, innermost lowest: set for an array, clear for an object.
    arrays: u64,
    line_break: bool,
}

impl Scanner {
    /// Returns the length of the point that starts `bytes`.
    pub fn scan(&mut self, bytes: &[u8]) -> Result<usize, Stop> {
        self.scan_within(bytes, MAX_POINT_BYTES)
    }

    #[inline]
    pub fn scan_within(&mut self, bytes: &[u8], max_bytes: usize) -> Result<usize, Stop> {
        let allowed = &bytes[..bytes.len().min(max_bytes)];
        while self.next != Next::Nothing {
            match self.step(allowed) {
                Ok(()) => {}
                Err(Stop::More) if allowed.len() == max_bytes => {
                    return Err(Stop::Bad(0, Cause::TooLarge));
                }
                Err(stop) => return Err(stop),
            }
        }
        Ok(self.at)
    }

    pub fn saw_line_break(&self) -> bool {
        self.line_break
    }

    #[inline(always)]
    fn step(&mut self, bytes: &[u8]) -> Result<(), Stop> {
        let byte = byte_at(bytes, self.at)?;
        let in_array = self.arrays & 1 == 1;
        match (self.next, byte) {
            (Next::RestOfName, _) => self.string(bytes, Next::Colon)?,
            (Next::RestOfString, _) => self.string(bytes, Next::CommaOrClose)?,
            (Next::RestOfNumber(digits), _) => self.number(bytes, digits)?,
            (_, _) if is_blank(byte) => {
                self.line_break |= is_line_break(byte);
                self.at += 1;
            }
            (Next::Point | Next::Value | Next::ValueOrClose, b'{') => {
                self.open(false, Next::NameOrClose)?;
                self.plain_members(bytes);
            }
            (Next::Point | Next::Nothing, _) => {
                return Err(Stop::Bad(self.at, Cause::NotAnObject(byte)));
            }
            (Next::NameOrClose, b'}') | (Next::ValueOrClose, b']') => self.close(),
            (Next::NameOrClose | Next::Name, b'"') => self.pass(1, Next::RestOfName),
            (Next::NameOrClose | Next::Name, _) => {
                return Err(unexpected(self.at, "a name in double quotes", byte));
            }
            (Next::Colon, b':') => self.pass(1, Next::Value),
            (Next::Colon, _) => return Err(unexpected(self.at, "':'", byte)),
            (Next::Value | Next::ValueOrClose, _) => self.value(bytes, byte)?,
            (Next::CommaOrClose, b',') if in_array => self.pass(1, Next::Value),
            (Next::CommaOrClose, b',') => {
                self.pass(1, Next::Name);
                self.plain_members(bytes);
            }
            (Next::CommaOrClose, b']') if in_array => self.close(),
            (Next::CommaOrClose, b'}') if !in_array => self.close(),
            (Next::CommaOrClose, _) => {
                let expected = if in_array { "',' or ']'" } else { "',' or '}'" };
                return Err(unexpected(self.at, expected, byte));
            }
        }
        Ok(())
    }

    /// The fast path, which takes the whole of a typical point.
    fn plain_members(&mut self, bytes: &[u8]) {
        let mut members = PlainMembers::new(bytes, self.at);
        let mut at = self.at;
        while let Some(end) = members.skip(at) {
            match bytes.get(end) {
                Some(b',') => at = end + 1,
                Some(b'}') => {
                    self.at = end;
                    return self.close();
                }
                _ => break,
            }
        }
        if at > self.at {
            (self.at, self.next) = (at, Next::Name);
        }
    }

    fn pass(&mut self, bytes: usize, next: Next) {
        self.at += bytes;
        self.next = next;
    }

    fn open(&mut self, array: bool, next: Next) -> Result<(), Stop> {
        if self.depth == MAX_DEPTH {
            return Err(Stop::Bad(self.at, Cause::TooDeep));
        }
        self.depth += 1;
        self.arrays = self.arrays << 1 | u64::from(array);
        self.pass(1, next);
        Ok(())
    }

    fn close(&mut self) {
        self.depth -= 1;
        self.arrays >>= 1;
        self.pass(
            1,
            if self.depth == 0 {
                Next::Nothing
            } else {
                Next::CommaOrClose
            },
        );
    }

    fn value(&mut self, bytes: &[u8], first: u8) -> Result<(), Stop> {
        match first {
            b'[' => self.open(true, Next::ValueOrClose)?,
            b'"' => self.pass(1, Next::RestOfString),
            b't' => self.word(bytes, "true")?,
            b'f' => self.word(bytes, "false")?,
            b'n' => self.word(bytes, "null")?,
            b'-' | b'0'..=b'9' => {
                let sign = usize::from(first == b'-');
                let digits = match digit_at(bytes, self.at + sign)? {
                    b'0' => Digits::LoneZero,
                    _ => Digits::Integer,
                };
                self.pass(sign + 1, Next::RestOfNumber(digits));
            }
            _ => return Err(unexpected(self.at, "a value", first)),
        }
        Ok(())
    }

    fn word(&mut self, bytes: &[u8], word: &'static str) -> Result<(), Stop> {
        for (at, letter) in (self.at..).zip(word.bytes()) {
            let found = byte_at(bytes, at)?;
            if found != letter {
                return Err(unexpected(at, word, found));
            }
        }
        self.pass(word.len(), Next::CommaOrClose);
        Ok(())
    }

    fn number(&mut self, bytes: &[u8], digits: Digits) -> Result<(), Stop> {
        if digits != Digits::LoneZero {
            self.at = skip_digits(bytes, self.at);
        }
        match (digits, byte_at(bytes, self.at)?) {
            (Digits::LoneZero | Digits::Integer, b'.') => {
                digit_at(bytes, self.at + 1)?;
                self.pass(2, Next::RestOfNumber(Digits::Fraction));
            }
            (Digits::LoneZero | Digits::Integer | Digits::Fraction, b'e' | b'E') => {
                let sign = usize::from(matches!(byte_at(bytes, self.at + 1)?, b'+' | b'-'));
                digit_at(bytes, self.at + 1 + sign)?;
                self.pass(sign + 2, Next::RestOfNumber(Digits::Exponent));
            }
            (Digits::LoneZero, found @ b'0'..=b'9') => {
                return Err(unexpected(self.at, "no digit after a leading zero", found));
            }
            _ => self.next = Next::CommaOrClose,
        }
        Ok(())
    }

    fn string(&mut self, bytes: &[u8], then: Next) -> Result<(), Stop> {
        loop {
            self.at = skip_plain_text(bytes, self.at);
            self.at += match byte_at(bytes, self.at)? {
                b'"' => break,
                b'\\' => escape_length(bytes, self.at)?,
                0x80.. => non_ascii_length(bytes, self.at)?,
                b'\r' | b'\n' => return Err(Stop::Bad(self.at, Cause::LineEnds)),
                control => return Err(Stop::Bad(self.at, Cause::ControlInString(control))),
            };
        }
        self.pass(1, then);
        Ok(())
    }
}

fn unexpected(at: usize, expected: &'static str, found: u8) -> Stop {
    Stop::Bad(at, Cause::Unexpected(expected, found))
}

fn byte_at(bytes: &[u8], at: usize) -> Result<u8, Stop> {
    bytes.get(at).copied().ok_or(Stop::More)
}

fn digit_at(bytes: &[u8], at: usize) -> Result<u8, Stop> {
    match byte_at(bytes, at)? {
        digit @ b'0'..=b'9' => Ok(digit),
        found => Err(unexpected(at, "a digit", found)),
    }
}

fn escape_length(bytes: &[u8], backslash: usize) -> Result<usize, Stop> {
    match byte_at(bytes, backslash + 1)? {
        b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't' => Ok(2),
        b'u' => {
            for at in backslash + 2..backslash + 6 {
                let found = byte_at(bytes, at)?;
                if !found.is_ascii_hexdigit() {
                    return Err(unexpected(at, "four hex digits after \\u", found));
                }
            }
            Ok(6)
        }
        found => Err(unexpected(
            backslash + 1,
            "one of \"\\/bfnrtu after a backslash",
            found,
        )),
    }
}

/// The length of the whole characters in the run of non-ASCII bytes at `at`.
fn non_ascii_length(bytes: &[u8], at: usize) -> Result<usize, Stop> {
    let rest = &bytes[at..];
    let run = rest.iter().take_while(|byte| !byte.is_ascii()).count();
    match std::str::from_utf8(&rest[..run]) {
        Ok(_) => Ok(run),
        Err(error) if error.valid_up_to() > 0 => Ok(error.valid_up_to()),
        Err(error) if error.error_len().is_none() && run == rest.len() => Err(Stop::More),
        Err(_) => Err(Stop::Bad(at, Cause::NotUtf8)),
    }
}
