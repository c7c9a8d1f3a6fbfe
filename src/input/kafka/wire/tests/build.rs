//! Writes requests by hand, for what no real client sends on demand. The system tests use it too.

use std::io::Write;

use bytes::BufMut;

pub const TIMESTAMP_MS: i64 = 1_790_000_000_000;
/// Id and first sequence of a producer that is not idempotent.
pub const NO_PRODUCER: (i64, i32) = (-1, -1);

pub fn compress(codec: u8, plain: &[u8]) -> Vec<u8> {
    match codec {
        1 => {
            let mut encoder = flate2::write::GzEncoder::new(vec![], flate2::Compression::fast());
            encoder.write_all(plain).unwrap();
            encoder.finish().unwrap()
        }
        2 => snap::raw::Encoder::new().compress_vec(plain).unwrap(),
        3 => {
            let mut encoder = lz4::EncoderBuilder::new().build(vec![]).unwrap();
            encoder.write_all(plain).unwrap();
            encoder.finish().0
        }
        4 => zstd::encode_all(plain, 1).unwrap(),
        _ => plain.to_vec(),
    }
}

fn put_varint(out: &mut Vec<u8>, value: usize) {
    let mut rest = value << 1;
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}

/// Records without keys, a millisecond apart, each with the header `h: v`.
pub fn records(values: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let mut out = Vec::new();
    for (index, value) in values.iter().enumerate() {
        let mut record = vec![0];
        put_varint(&mut record, index);
        put_varint(&mut record, index);
        record.push(1);
        put_varint(&mut record, value.as_ref().len());
        record.extend(value.as_ref());
        record.extend(b"\x02\x02h\x02v");
        put_varint(&mut out, record.len());
        out.extend(record);
    }
    out
}

pub fn batch(codec: u8, producer: (i64, i32), values: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let data = compress(codec, &records(values));
    batch_of(codec, producer, values.len() as i32, &data)
}

pub fn batch_of(attributes: u8, (id, first): (i64, i32), count: i32, data: &[u8]) -> Vec<u8> {
    let mut checked = vec![0, attributes];
    checked.put_i32(count.wrapping_sub(1));
    checked.put_i64(TIMESTAMP_MS);
    checked.put_i64(TIMESTAMP_MS);
    checked.put_i64(id);
    checked.put_i16(0);
    checked.put_i32(first);
    checked.put_i32(count);
    checked.extend(data);
    let mut out = vec![0; 8];
    out.put_u32(checked.len() as u32 + 9);
    out.put_i32(-1);
    out.put_u8(2);
    out.put_u32(crc32c::crc32c(&checked));
    out.extend(checked);
    out
}

/// Without the size in front.
pub fn request(key: i16, version: i16, body: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    out.put_i16(key);
    out.put_i16(version);
    out.put_i32(7);
    out.put_i16(-1);
    out.extend(body);
    out
}

/// Version 3, with a timeout of one second.
pub fn produce(acks: i16, topic: &str, batches: &[&[u8]]) -> Vec<u8> {
    let mut body = vec![0xff, 0xff];
    body.put_i16(acks);
    body.put_i32(1000);
    body.put_i32(1);
    body.put_u16(topic.len() as u16);
    body.extend(topic.as_bytes());
    body.put_u32(batches.len() as u32);
    for batch in batches {
        body.put_i32(0);
        body.put_u32(batch.len() as u32);
        body.extend(*batch);
    }
    request(0, 3, &body)
}
