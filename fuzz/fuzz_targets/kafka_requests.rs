//! Whatever a Kafka client sends is parsed or refused, within the limit on decompressed bytes.
//!
//! The fuzzer cannot guess a checksum or a codec's framing, so some inputs are wrapped in them.

#![no_main]

use std::io::Write;

#[allow(dead_code, unused_imports)]
#[path = "../../src/input/kafka/wire/mod.rs"]
mod wire;

const LIMIT: usize = 2048;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((&[wrapping, attributes, count, spoil_at, spoil], rest)) = data.split_first_chunk()
    else {
        return;
    };
    let pack = |plain: &[u8]| {
        let mut packed = if wrapping & 4 == 0 {
            compress(attributes, plain)
        } else {
            plain.to_vec()
        };
        if let Some(byte) = packed.get_mut(usize::from(spoil_at)) {
            *byte ^= spoil;
        }
        packed
    };
    let frame = match wrapping & 3 {
        0 => rest.to_vec(),
        1 => produce(&batch(attributes, count, &pack(rest))),
        2 => produce(&message(rest)),
        _ => {
            let value = sized(&pack(&message(rest).repeat(usize::from(count % 4))));
            produce(&message(
                &[&[0, attributes][..], &sized(b"key"), &value].concat(),
            ))
        }
    };
    let mut bytes = 0;
    let _ = wire::for_each_record(&frame, LIMIT, |record| {
        let size = |part: Option<&[u8]>| part.map_or(0, <[u8]>::len);
        bytes += 1 + size(record.key) + size(record.value);
        bytes += record
            .headers
            .map(|(name, value)| name.len() + size(value))
            .sum::<usize>();
    });
    assert!(bytes <= LIMIT);
});

fn sized(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as i32).to_be_bytes(), bytes].concat()
}

/// Version 3, for partition 0 of topic `t`.
fn produce(records: &[u8]) -> Vec<u8> {
    let header = b"\0\0\0\x03\0\0\0\x01\xff\xff";
    let body = b"\xff\xff\xff\xff\0\0\0\0\0\0\0\x01\0\x01t\0\0\0\x01\0\0\0\0";
    [&header[..], body, &sized(records)].concat()
}

fn batch(attributes: u8, count: u8, records: &[u8]) -> Vec<u8> {
    let count = i32::from(count.cast_signed()).to_be_bytes();
    let covered = [&[0, attributes][..], &[0; 34], &count, records].concat();
    let crc = crc32c::crc32c(&covered).to_be_bytes();
    [
        &[0; 8][..],
        &sized(&[&[0, 0, 0, 0, 2][..], &crc, &covered].concat()),
    ]
    .concat()
}

/// In the formats from before Kafka 0.11.
fn message(covered: &[u8]) -> Vec<u8> {
    let crc = crc32fast::hash(covered).to_be_bytes();
    [&[0; 8][..], &sized(&[&crc, covered].concat())].concat()
}

fn compress(attributes: u8, plain: &[u8]) -> Vec<u8> {
    match attributes & 7 {
        1 => {
            let mut encoder =
                flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
            encoder.write_all(plain).unwrap();
            encoder.finish().unwrap()
        }
        2 => snap::raw::Encoder::new().compress_vec(plain).unwrap(),
        3 => {
            let mut encoder = lz4::EncoderBuilder::new().build(Vec::new()).unwrap();
            encoder.write_all(plain).unwrap();
            encoder.finish().0
        }
        4 => zstd::bulk::compress(plain, 1).unwrap(),
        _ => plain.to_vec(),
    }
}
