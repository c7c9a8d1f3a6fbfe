//! From a key to a partition. Stored progress and consumers depend on these, so none may change.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

/// Each is some client's default, so that keys stay where that client put them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum KeyHash {
    /// Keys play no part.
    Spread,
    /// Made positive as a signed number.
    Fnv1a,
    Murmur2,
    Crc32,
    /// As `Crc32`, but an empty key counts as none.
    Crc32UnlessEmpty,
    /// Over the key's text, or its Base64 if it is not text.
    JavaString,
    /// Jenkins', folded to 16 bits. An empty key counts as none.
    Lookup3,
    /// What Pulsar's Go client calls Java's hash: over bytes, and with all 32 bits.
    GoString,
    /// As in Pulsar's Java and Go clients. Like the one before, it takes Base64 for other than text.
    Murmur3,
}

impl KeyHash {
    /// A number whose remainder is the partition. `None` if any partition will do.
    pub fn of_key(self, key: &[u8]) -> Option<u32> {
        Some(match self {
            Self::Spread => return None,
            Self::Crc32UnlessEmpty | Self::Lookup3 | Self::GoString if key.is_empty() => {
                return None;
            }
            Self::Fnv1a => fnv1a_32(key).cast_signed().unsigned_abs(),
            Self::Murmur2 => murmur2(key) & 0x7fff_ffff,
            Self::Crc32 | Self::Crc32UnlessEmpty => crc32fast::hash(key),
            Self::JavaString => java_string(&as_text(key)),
            Self::GoString => go_string(&as_text(key)),
            Self::Murmur3 => murmur3(as_text(key).as_bytes()) & 0x7fff_ffff,
            Self::Lookup3 => lookup3(key).unsigned_abs().into(),
        })
    }

    /// The same for a message's slot, which must be a number that some key could give.
    pub fn of_slot(self, slot: u32) -> u32 {
        match self {
            Self::Lookup3 => slot & 0x7fff,
            _ => slot,
        }
    }
}

/// Our own, for lanes and slots.
pub fn stable_hash(key: &[u8]) -> u32 {
    // A CRC alone is linear, and spreads similar keys badly over a power of two.
    let mixed = u64::from(crc32fast::hash(key)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mixed >> 33) as u32
}

fn fnv1a_32(bytes: &[u8]) -> u32 {
    let step = |hash: u32, &byte: &u8| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
    bytes.iter().fold(0x811c_9dc5, step)
}

pub fn fnv1a_64(bytes: &[u8]) -> u64 {
    let step = |hash: u64, &byte: &u8| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3);
    bytes.iter().fold(0xcbf2_9ce4_8422_2325, step)
}

fn murmur2(bytes: &[u8]) -> u32 {
    const FACTOR: u32 = 0x5bd1_e995;
    let (words, tail) = bytes.as_chunks::<4>();
    let mut hash = 0x9747_b28c ^ bytes.len() as u32;
    for word in words {
        let word = u32::from_le_bytes(*word).wrapping_mul(FACTOR);
        hash = hash.wrapping_mul(FACTOR) ^ (word ^ word >> 24).wrapping_mul(FACTOR);
    }
    if !tail.is_empty() {
        let word = (tail.iter().rev()).fold(0, |word, &byte| word << 8 | u32::from(byte));
        hash = (hash ^ word).wrapping_mul(FACTOR);
    }
    hash = (hash ^ hash >> 13).wrapping_mul(FACTOR);
    hash ^ hash >> 15
}

fn murmur3(bytes: &[u8]) -> u32 {
    let scramble = |word: u32| {
        word.wrapping_mul(0xcc9e_2d51)
            .rotate_left(15)
            .wrapping_mul(0x1b87_3593)
    };
    let (words, tail) = bytes.as_chunks::<4>();
    let mut hash = words.iter().fold(0, |hash: u32, word| {
        let mixed = (hash ^ scramble(u32::from_le_bytes(*word))).rotate_left(13);
        mixed.wrapping_mul(5).wrapping_add(0xe654_6b64)
    });
    hash ^= scramble((tail.iter().rev()).fold(0, |word, &byte| word << 8 | u32::from(byte)));
    hash ^= bytes.len() as u32;
    hash = (hash ^ hash >> 16).wrapping_mul(0x85eb_ca6b);
    hash = (hash ^ hash >> 13).wrapping_mul(0xc2b2_ae35);
    hash ^ hash >> 16
}

/// As Pulsar carries a key.
fn as_text(key: &[u8]) -> Cow<'_, str> {
    str::from_utf8(key).map_or_else(|_| crate::text::base64(key).into(), Cow::from)
}

fn go_string(text: &str) -> u32 {
    let step = |hash: u32, byte: u8| hash.wrapping_mul(31).wrapping_add(byte.into());
    text.bytes().fold(0, step)
}

fn java_string(text: &str) -> u32 {
    let step = |hash: u32, unit: u16| hash.wrapping_mul(31).wrapping_add(unit.into());
    text.encode_utf16().fold(0, step) & 0x7fff_ffff
}

pub fn lookup3(key: &[u8]) -> i16 {
    let mut state = [0xdead_beef_u32.wrapping_add(key.len() as u32); 3];
    let mut chunks = key.chunks(12).peekable();
    while let Some(chunk) = chunks.next() {
        for (index, byte) in chunk.iter().enumerate() {
            let word = &mut state[index / 4];
            *word = word.wrapping_add(u32::from(*byte) << (index % 4 * 8));
        }
        if chunks.peek().is_some() {
            for bits in [4, 6, 8, 16, 19, 4] {
                let [a, b, c] = state;
                state = [
                    b,
                    c.wrapping_add(b),
                    a.wrapping_sub(c) ^ c.rotate_left(bits),
                ];
            }
        } else {
            for bits in [14, 11, 25, 16, 4, 14, 24] {
                let [a, b, c] = state;
                state = [b, (c ^ b).wrapping_sub(b.rotate_left(bits)), a];
            }
            state.rotate_right(1);
        }
    }
    (state[1] ^ state[2]) as i16
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The figures come from `generate_hash_code` in azure-eventhub 5.15.1 for Python.
    #[test]
    fn keys_hash_as_in_microsofts_clients() {
        for (key, expected) in [
            ("7", -15263),
            ("12:3456", 12377),
            ("abcdefghijkl", -2373),
            ("abcdefghijklm", -31855),
            ("xxxxxxxxxxxxxxxxxxxxxxxx", -20573),
            ("device-0001:object-000002", 23495),
        ] {
            assert_eq!(lookup3(key.as_bytes()), expected, "{key}");
        }
    }

    /// The first four figures are in that client's own tests. The others are worked out from its
    /// source, for keys on which it differs from the Java client.
    #[test]
    fn keys_hash_as_in_pulsars_go_client() {
        for (hash, key, expected) in [
            (KeyHash::GoString, "hello", 0x05e9_18d2),
            (KeyHash::GoString, "test", 0x0036_4492),
            (KeyHash::Murmur3, "hello", 0x248b_fa47),
            (KeyHash::Murmur3, "test", 0x3a6b_d213),
            (KeyHash::GoString, "device-7:object-55433", 0xb64d_eda0),
            (KeyHash::GoString, "Zürich", 0xf040_818f),
        ] {
            assert_eq!(hash.of_key(key.as_bytes()), Some(expected), "{key}");
        }
    }
}
