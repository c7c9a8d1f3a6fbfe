//! Writes Avro's scalars as JSON text.

/// Below this, a double holds every integer.
const EXACT_INTEGERS: f64 = 9_007_199_254_740_992.0;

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
