//! Counts lines and columns. LF, CRLF and a lone CR each end one line.

use super::{Cause, Error};

#[derive(Clone, Copy, Debug)]
pub struct Position {
    line: u64,
    pub column: u64,
    after_cr: bool,
}

impl Position {
    pub const START: Self = Self {
        line: 1,
        column: 1,
        after_cr: false,
    };

    pub fn pass(&mut self, byte: u8) {
        match byte {
            b'\n' if self.after_cr => {}
            b'\n' | b'\r' => (self.line, self.column) = (self.line + 1, 1),
            _ => self.column += 1,
        }
        self.after_cr = byte == b'\r';
    }

    /// Passes bytes that are known to hold no line break.
    pub fn pass_within_line(&mut self, bytes: usize) {
        self.column += bytes as u64;
        self.after_cr = false;
    }

    pub fn after(mut self, bytes: &[u8]) -> Self {
        bytes.iter().for_each(|&byte| self.pass(byte));
        self
    }

    pub fn error(self, cause: Cause) -> Error {
        Error {
            line: self.line,
            column: self.column,
            cause,
        }
    }
}
