//! The inner loops. Each takes an offset, which may lie past the end, and returns another.

pub fn is_line_break(byte: u8) -> bool {
    byte == b'\n' || byte == b'\r'
}

pub fn is_blank(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\n' | b'\r')
}

#[inline(always)]
pub fn skip_blanks(bytes: &[u8], mut at: usize) -> usize {
    while bytes.get(at).is_some_and(|&byte| is_blank(byte)) {
        at += 1;
    }
    at
}

#[inline(always)]
pub fn skip_digits(bytes: &[u8], mut at: usize) -> usize {
    while bytes.get(at).is_some_and(u8::is_ascii_digit) {
        at += 1;
    }
    at
}

/// Inside a string, passes printable ASCII other than `"` and `\`, eight bytes at a time.
#[inline(always)]
pub fn skip_plain_text(bytes: &[u8], mut at: usize) -> usize {
    const EACH: u64 = u64::MAX / 0xFF;
    while let Some(word) = bytes.get(at..).and_then(<[u8]>::first_chunk) {
        let word = u64::from_le_bytes(*word);
        // Flipping bit 1 turns `"` into 0x20, just above the control characters. A subtraction
        // sets a byte's top bit if it was smaller; a borrow only spoils the bytes after that one.
        let quote_or_control = (word ^ (EACH * 0x02)).wrapping_sub(EACH * 0x21);
        let backslash = (word ^ (EACH * b'\\' as u64)).wrapping_sub(EACH);
        let special = (quote_or_control | backslash | word) & (EACH * 0x80);
        if special != 0 {
            return at + (special.trailing_zeros() / 8) as usize;
        }
        at += 8;
    }
    while matches!(bytes.get(at), Some(b' '..=0x7F)) && !matches!(bytes[at], b'"' | b'\\') {
        at += 1;
    }
    at
}
