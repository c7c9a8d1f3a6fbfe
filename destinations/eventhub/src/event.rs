//! A message as an event.

use fe2o3_amqp_types::messaging::{ApplicationProperties, Data, MessageAnnotations, Properties};
use fe2o3_amqp_types::primitives::{Binary, SimpleValue, Symbol, Timestamp};
use sdp_destination::keys::Contents;
use sdp_formats::message::{BATCH_ID_HEADER, Message};
use serde::Serialize;
use serde_amqp::ser::Serializer;

use super::partition_key::{self, Place};

const PARTITION_KEY_ANNOTATION: &str = "x-opt-partition-key";
const MAX_PARTITION_KEY_BYTES: usize = 128;
/// Carries a key that cannot be a partition key, being binary or too long.
const KEY_PROPERTY: &str = "sdp-key";
/// Room for the sections before the body, as they usually are.
const HEAD_BYTES: usize = 160;

/// The sections of an AMQP message, in their order.
pub fn encode(mut message: Message, contents: Contents, place: Place) -> Result<Vec<u8>, String> {
    // A record with a slot came without a key, and one that it shared would let a hub erase it.
    let needs_own_key = contents.protect_from_compaction(&mut message) || message.slot.is_some();
    let own_key = needs_own_key.then(|| partition_key::unique(message.id, place));
    let mut properties = ApplicationProperties::default();
    for (name, value) in &message.headers {
        let value = value.as_deref().map_or(SimpleValue::Null, text_or_binary);
        properties.insert(String::from_utf8_lossy(name).into_owned(), value);
    }
    let key = message.key.as_deref().filter(|key| !key.is_empty());
    let partition_key = own_key.as_deref().or_else(|| {
        let key = key.filter(|key| key.len() <= MAX_PARTITION_KEY_BYTES)?;
        str::from_utf8(key).ok()
    });
    if let (Some(key), None) = (key, partition_key) {
        properties.insert(KEY_PROPERTY.into(), text_or_binary(key));
    }
    let id = SimpleValue::String(message.id.to_string());
    properties.insert(BATCH_ID_HEADER.into(), id);

    let annotations = partition_key.map(|key| {
        MessageAnnotations::builder()
            .insert(Symbol::from(PARTITION_KEY_ANNOTATION), key)
            .build()
    });
    let times = creation_time(&message).map(|time| Properties {
        creation_time: Some(time),
        ..Default::default()
    });
    let mut bytes = Vec::with_capacity(message.size() + HEAD_BYTES);
    append(&mut bytes, annotations)
        .and_then(|()| append(&mut bytes, times))
        .and_then(|()| append(&mut bytes, Some(properties)))
        .and_then(|()| append(&mut bytes, Some(Data(Binary::from(message.body())))))
        .map_err(|error| format!("cannot encode message {}: {error}", message.id))?;
    Ok(bytes)
}

fn append(bytes: &mut Vec<u8>, section: Option<impl Serialize>) -> Result<(), serde_amqp::Error> {
    section.map_or(Ok(()), |section| {
        section.serialize(&mut Serializer::from(bytes))
    })
}

/// The service is built on .NET, whose dates end with the year 9999. A time that it could not
/// decode would hold up the queue for ever.
fn creation_time(message: &Message) -> Option<Timestamp> {
    const YEAR_10000_MS: i64 = 253_402_300_800_000;
    let time_ms = message.timestamp_ms?;
    (0..YEAR_10000_MS)
        .contains(&time_ms)
        .then(|| Timestamp::from_milliseconds(time_ms))
}

fn text_or_binary(bytes: &[u8]) -> SimpleValue {
    match str::from_utf8(bytes) {
        Ok(text) => SimpleValue::String(text.into()),
        Err(_) => SimpleValue::Binary(Binary::from(bytes)),
    }
}
