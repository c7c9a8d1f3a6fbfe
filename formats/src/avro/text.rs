//! Writes Avro's scalars as JSON text.

/// Below this, a double holds every integer.
const EXACT_INTEGERS: f64 = 9_007_199_254_740_992.0;
/// Over 1,200 digits. The time that a decimal takes grows with the square of its length.
const MAX_DECIMAL_BYTES: usize = 512;
/// With more places than this, a decimal is written with an exponent.
const MAX_PLACES: usize = 100;

pub fn integer(value: i64, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
}

pub fn real<T: Into<f64> + serde::Serialize + Copy>(value: T, out: &mut Vec<u8>) {
    let wide: f64 = value.into();
    let whole = wide as i64;
    // Comparing bits keeps the sign of -0.0.
    if wide.abs() < EXACT_INTEGERS && (whole as f64).to_bits() == wide.to_bits() {
        integer(whole, out);
    } else {
        // Writing a number to a Vec cannot fail; one that is not finite becomes null.
        let _ = serde_json::to_writer(out, &value);
    }
}

/// A time that has no text is written as the `count` beneath it.
pub fn time(text: Option<String>, count: i64, out: &mut Vec<u8>) {
    match text {
        Some(text) => out.extend([b"\"", text.as_bytes(), b"\""].concat()),
        None => integer(count, out),
    }
}

pub fn uuid(value: u128, out: &mut Vec<u8>) {
    let hex = format!("{value:032x}");
    let groups = [0..8, 8..12, 12..16, 16..20, 20..32].map(|digits| &hex[digits]);
    out.extend([b"\"", groups.join("-").as_bytes(), b"\""].concat());
}

/// `unscaled` is big-endian, in two's complement. Returns `None` if it is too long.
pub fn decimal(unscaled: &[u8], scale: i32, out: &mut Vec<u8>) -> Option<()> {
    if unscaled.len() > MAX_DECIMAL_BYTES {
        return None;
    }
    let is_negative = unscaled.first().is_some_and(|first| first & 0x80 != 0);
    // The least significant digit comes first.
    let mut digits = Vec::new();
    let mut multiply_and_add = |factor: u32, mut carry: u32| {
        for digit in &mut digits {
            carry += u32::from(*digit) * factor;
            (*digit, carry) = ((carry % 10) as u8, carry / 10);
        }
        while carry > 0 {
            digits.push((carry % 10) as u8);
            carry /= 10;
        }
    };
    for &byte in unscaled {
        multiply_and_add(256, if is_negative { !byte } else { byte }.into());
    }
    multiply_and_add(1, is_negative.into());
    let places = usize::try_from(scale).ok().filter(|&it| it <= MAX_PLACES);
    digits.resize(digits.len().max(places.unwrap_or(0) + 1), 0);
    out.extend(is_negative.then_some(b'-'));
    for (place, digit) in digits.iter().enumerate().rev() {
        out.push(b'0' + digit);
        out.extend((place > 0 && Some(place) == places).then_some(b'.'));
    }
    if places.is_none() {
        out.push(b'e');
        integer(-i64::from(scale), out);
    }
    Some(())
}

/// Returns false, having written nothing, if `bytes` is not UTF-8.
pub fn string(bytes: &[u8], out: &mut Vec<u8>) -> bool {
    // No early exit, so that the loop vectorises.
    if bytes.iter().fold(true, |all, &byte| all & is_plain(byte)) {
        out.push(b'"');
        out.extend_from_slice(bytes);
        out.push(b'"');
        return true;
    }
    str::from_utf8(bytes).is_ok_and(|text| serde_json::to_writer(out, text).is_ok())
}

pub fn bytes(bytes: &[u8], out: &mut Vec<u8>) {
    let hex = |digit: u8| b"0123456789abcdef"[usize::from(digit & 15)];
    out.push(b'"');
    for &byte in bytes {
        if is_plain(byte) {
            out.push(byte);
        } else {
            out.extend_from_slice(&[b'\\', b'u', b'0', b'0', hex(byte >> 4), hex(byte)]);
        }
    }
    out.push(b'"');
}

fn is_plain(byte: u8) -> bool {
    (0x20..0x7f).contains(&byte) & (byte != b'"') & (byte != b'\\')
}
