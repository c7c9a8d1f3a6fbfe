//! Finds where a bad point ends, so that it takes no good point with it and no part of it is
//! mistaken for a point. Broken JSON has no grammar to follow, so this goes by its layout.

use super::token::{is_blank, is_line_break};

/// Where splitting goes on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resume {
    /// At this byte, the `,` or `]` after a bad element of an array.
    AtSeparator,
    /// At this byte, the first of a line that is no part of the bad point.
    AtLine,
    /// After this byte, the `}` of a pretty-printed point.
    AfterBrace,
}

#[derive(Clone, Copy, Debug)]
pub struct Skip {
    /// The column at which the bad point started.
    column: u64,
    /// Follows an array element's brackets, until its first line ends.
    brackets: Option<Brackets>,
    /// The last byte on the bad point's first line, blanks aside.
    first_line_end: u8,
    /// The bad point started with `{`.
    object: bool,
    at_line_start: bool,
    /// The bad point has turned out to span lines.
    pretty: bool,
}

#[derive(Clone, Copy, Debug, Default)]
struct Brackets {
    depth: u64,
    in_string: bool,
    escaped: bool,
}

impl Skip {
    /// Starts after `first`, the bad point's first byte.
    pub fn new(first: u8, column: u64, in_array: bool) -> Self {
        let mut brackets = Brackets::default();
        brackets.ends_at(first);
        Self {
            column,
            brackets: in_array.then_some(brackets),
            first_line_end: first,
            object: first == b'{',
            at_line_start: false,
            pretty: false,
        }
    }

    /// `None` means that this byte is skipped.
    pub fn look_at(&mut self, byte: u8, column: u64) -> Option<Resume> {
        if is_line_break(byte) {
            self.at_line_start = true;
            self.brackets = None;
            return None;
        }
        if self
            .brackets
            .as_mut()
            .is_some_and(|open| open.ends_at(byte))
        {
            return Some(Resume::AtSeparator);
        }
        if is_blank(byte) {
            return None;
        }
        if std::mem::take(&mut self.at_line_start) {
            let indented = column > self.column;
            self.pretty = if self.pretty {
                indented || byte == b'"' || byte == b'}'
            } else {
                self.object && continues_point(self.first_line_end, byte, indented)
            };
            if !self.pretty {
                return Some(Resume::AtLine);
            }
            if byte == b'}' && !indented {
                return Some(Resume::AfterBrace);
            }
        } else if !self.pretty {
            self.first_line_end = byte;
        }
        None
    }
}

/// Whether a line that starts with `start` is the second line of a point whose first ended with `end`.
pub fn continues_point(end: u8, start: u8, indented: bool) -> bool {
    match (end, start) {
        (b'[', _) => indented,
        (b'{' | b',', b'"' | b'}') => true,
        (b'{' | b',' | b':', _) => indented && start != b'{',
        _ => false,
    }
}

impl Brackets {
    fn ends_at(&mut self, byte: u8) -> bool {
        match byte {
            _ if self.escaped => self.escaped = false,
            b'"' => self.in_string = !self.in_string,
            _ if self.in_string => self.escaped = byte == b'\\',
            b',' | b']' if self.depth == 0 => return true,
            b'{' | b'[' => self.depth += 1,
            b'}' | b']' => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
        false
    }
}
