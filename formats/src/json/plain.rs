//! The fast path: members that are plain ASCII, with a string or a decimal for a value.
//!
//! Searching each short string for its end makes one long chain of dependent loads. Here the
//! quotes of 64 bytes are found at once, and the grammar is only checked against them.

use super::token::skip_digits;

const WINDOW: usize = 64;

pub struct PlainMembers<'a> {
    bytes: &'a [u8],
    window_start: usize,
    /// A bit for each byte of the window that would end a plain string, and is not yet passed.
    specials: u64,
}

impl<'a> PlainMembers<'a> {
    #[inline(always)]
    pub fn new(bytes: &'a [u8], at: usize) -> Self {
        Self {
            bytes,
            window_start: at,
            specials: specials_at(bytes, at),
        }
    }

    /// Passes one `"name":value`. The caller must find `,` or `}` at the offset returned, since a
    /// number could go on. `None` only means that the scanner must look closer.
    #[inline(always)]
    pub fn skip(&mut self, at: usize) -> Option<usize> {
        let bytes = self.bytes;
        let name = self.next_quote()?;
        if name != at && (name != at + 1 || bytes.get(at) != Some(&b' ')) {
            return None;
        }
        let colon = self.next_quote()? + 1;
        let (first, at) = match *bytes.get(colon..)?.first_chunk()? {
            [b':', b' ', first] => (first, colon + 2),
            [b':', first, _] => (first, colon + 1),
            _ => return None,
        };
        let at = match first {
            b'"' => {
                self.next_special()?;
                return Some(self.next_quote()? + 1);
            }
            b'1'..=b'9' => skip_digits(bytes, at + 1),
            b'0' => at + 1,
            _ => return None,
        };
        if *bytes.get(at)? != b'.' {
            return Some(at);
        }
        let end = skip_digits(bytes, at + 1);
        (end > at + 1).then_some(end)
    }

    #[inline(always)]
    fn next_quote(&mut self) -> Option<usize> {
        self.next_special()
            .filter(|&at| self.bytes.get(at) == Some(&b'"'))
    }

    #[inline(always)]
    fn next_special(&mut self) -> Option<usize> {
        while self.specials == 0 {
            self.window_start += WINDOW;
            if self.window_start >= self.bytes.len() {
                return None;
            }
            self.specials = specials_at(self.bytes, self.window_start);
        }
        let at = self.window_start + self.specials.trailing_zeros() as usize;
        self.specials &= self.specials - 1;
        Some(at)
    }
}

#[inline(always)]
fn specials_at(bytes: &[u8], at: usize) -> u64 {
    let rest = bytes.get(at..).unwrap_or_default();
    match rest.first_chunk() {
        Some(window) => specials_in(window),
        None => {
            let mut padded = [b' '; WINDOW];
            padded[..rest.len()].copy_from_slice(rest);
            specials_in(&padded)
        }
    }
}

/// Marks quotes, backslashes, control characters and non-ASCII. Written to be vectorised.
#[inline(never)]
fn specials_in(window: &[u8; WINDOW]) -> u64 {
    let mut flags = [0_u8; WINDOW];
    for (flag, &byte) in flags.iter_mut().zip(window) {
        *flag = u8::from((byte.cast_signed() < 0x20) | (byte == b'"') | (byte == b'\\'));
    }
    let mut bits = 0;
    for (index, eight) in flags.as_chunks::<8>().0.iter().enumerate() {
        // The multiplication gathers the low bit of each byte in the top byte.
        let gathered = u64::from_le_bytes(*eight).wrapping_mul(0x0102_0408_1020_4080) >> 56;
        bits |= gathered << (index * 8);
    }
    bits
}
