//! Our topics and messages in Pulsar's terms.

use std::collections::HashMap;

use openssl::base64::encode_block;
use pulsar::producer;

use super::PulsarSettings;
use sdp_formats::message::{BATCH_ID_HEADER, Message};

/// Protobuf's tags and lengths around one property, at most.
const PROPERTY_FRAMING_BYTES: usize = 15;

pub fn topic_url(settings: &PulsarSettings, topic: &str) -> String {
    if topic.contains("://") {
        topic.into()
    } else if topic.contains('/') {
        format!("persistent://{topic}")
    } else {
        format!(
            "persistent://{}/{}/{topic}",
            settings.tenant, settings.namespace
        )
    }
}

/// The message, and the size of its key, body and headers on the wire.
pub fn outgoing(message: &Message) -> (producer::Message, usize) {
    let mut properties: HashMap<String, String> = message
        .headers
        .iter()
        .map(|(name, value)| property(name, value.as_deref().unwrap_or_default()))
        .collect();
    let (key, key_is_base64) = message.key.as_deref().map(text_or_base64).unzip();
    let property_bytes: usize = properties
        .iter()
        .map(|(name, value)| name.len() + value.len() + PROPERTY_FRAMING_BYTES)
        .sum();
    let bytes = message.body().len() + key.as_ref().map_or(0, String::len) + property_bytes;
    properties.insert(BATCH_ID_HEADER.into(), message.id.to_string());

    let outgoing = producer::Message {
        payload: message.body().to_vec(),
        properties,
        partition_key: key,
        partition_key_b64_encoded: key_is_base64,
        event_time: message.timestamp_ms.and_then(|ms| u64::try_from(ms).ok()),
        ..Default::default()
    };
    (outgoing, bytes)
}

/// Properties are text, so other bytes are encoded, and the name says so.
fn property(name: &[u8], value: &[u8]) -> (String, String) {
    let name = String::from_utf8_lossy(name);
    match text_or_base64(value) {
        (value, true) => (format!("{name}.base64"), value),
        (value, false) => (name.into_owned(), value),
    }
}

fn text_or_base64(bytes: &[u8]) -> (String, bool) {
    match std::str::from_utf8(bytes) {
        Ok(text) => (text.into(), false),
        Err(_) => (encode_block(bytes), true),
    }
}

/// `JavaStringHash`, the Java client's default. The crate's own routing differs from it.
pub fn java_hash(key: &str) -> u32 {
    let hash = key.encode_utf16().fold(0u32, |hash, unit| {
        hash.wrapping_mul(31).wrapping_add(unit.into())
    });
    hash & 0x7fff_ffff
}
