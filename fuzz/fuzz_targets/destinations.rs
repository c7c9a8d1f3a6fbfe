//! What destinations read: an item of a `_bulk` answer, an index's pattern, and a lake file's keys.

#![no_main]

#[path = "../../destinations/indexing/src/elasticsearch/fields.rs"]
mod fields;
#[allow(dead_code)]
#[path = "../../destinations/indexing/src/elasticsearch/index_name.rs"]
mod index_name;
#[allow(dead_code)]
#[path = "../../destinations/indexing/src/elasticsearch/item.rs"]
mod item;
#[allow(dead_code)]
#[path = "../../destinations/lake/src/parquet/held/listed_keys.rs"]
mod listed_keys;
#[allow(dead_code)]
#[path = "../../destinations/indexing/src/verdict.rs"]
mod verdict;

use self::verdict::Verdict;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    bulk_item(data);
    let text = str::from_utf8(data).unwrap_or_default();
    if index_name::check(text).is_ok() {
        let micros = data
            .last_chunk()
            .map_or(0, |bytes| i64::from_le_bytes(*bytes) >> 6);
        let mut name = index_name::IndexName::new(text);
        let is_escaped = |c: char| c < ' ' || c == '"' || c == '\\';
        assert!(!name.at(micros).contains(is_escaped));
    }
    // Few texts are Base64 of zstd, so the bytes also stand for what that would give.
    let packed = sdp_formats::text::base64(&zstd::bulk::compress(data, -5).unwrap());
    for keys in [text, &packed].map(listed_keys::decode) {
        assert!(keys.is_sorted());
    }
});

/// Only its status can make an item an ack, or a dead letter.
fn bulk_item(data: &[u8]) {
    let (Ok(item), Ok(json)) = (
        serde_json::from_slice::<item::Item>(data),
        serde_json::from_slice::<serde_json::Value>(data),
    ) else {
        return;
    };
    // Serde also reads a struct from an array.
    let status = json["status"].as_u64().or(json[0].as_u64());
    match item.verdict(data) {
        Verdict::Stored | Verdict::WasThere => assert!(matches!(status, Some(200 | 201 | 409))),
        Verdict::Rejected(_) => assert!(matches!(status, Some(200 | 201 | 400))),
        Verdict::Again(_) | Verdict::Busy(_) | Verdict::Unsettled => {}
        Verdict::Taken => panic!("Elasticsearch has no later acknowledgement"),
    }
}
