//! Others' text in our logs and on terminals.

use base64::prelude::{BASE64_STANDARD, Engine};

/// An error may end in a command to paste, which must not be cut short.
const MAX_PRINTABLE_CHARS: usize = 2000;

/// Someone else's text, made safe for a log line or a terminal.
pub fn printable(text: &str) -> String {
    let mut out = String::new();
    for (count, c) in text.chars().enumerate() {
        match c {
            _ if count == MAX_PRINTABLE_CHARS => return out + "…",
            '"' | '\'' | '\\' => out.push(c),
            _ => out.extend(c.escape_debug()),
        }
    }
    out
}

/// A count with its noun, as in `1 point` and `2.50k points`.
pub fn counted(count: impl ToString, noun: &str) -> String {
    match count.to_string() {
        one if one == "1" => format!("1 {noun}"),
        many => format!("{many} {noun}s"),
    }
}

/// The verb that agrees with a count.
pub fn is_or_are(count: u64) -> &'static str {
    if count == 1 { "is" } else { "are" }
}

pub fn base64(bytes: &[u8]) -> String {
    BASE64_STANDARD.encode(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn foreign_text_cannot_forge_a_line_or_drive_a_terminal() {
        assert_eq!(
            printable("a\n\u{1b}[2J\u{202e}\"é\""),
            "a\\n\\u{1b}[2J\\u{202e}\"é\""
        );
        assert_eq!(
            printable(&"x".repeat(5000)).chars().count(),
            MAX_PRINTABLE_CHARS + 1
        );
    }
}
