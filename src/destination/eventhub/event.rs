//! A message as an event.

use azeventhubs::EventData;
use azeventhubs::producer::EventDataBatch;
use fe2o3_amqp_types::messaging::{
    ApplicationProperties, Data, Message as AmqpMessage, MessageAnnotations, Properties,
};
use fe2o3_amqp_types::primitives::{Binary, SimpleValue, Symbol, Timestamp};

use sdp_formats::message::{BATCH_ID_HEADER, Message};

const PARTITION_KEY_ANNOTATION: &str = "x-opt-partition-key";
const MAX_PARTITION_KEY_BYTES: usize = 128;
/// Carries a key that cannot be a partition key, being binary or too long.
const KEY_PROPERTY: &str = "sdp-key";

pub fn event_of(message: &Message, lane_key: Option<&str>) -> EventData {
    let mut properties = ApplicationProperties::default();
    for (name, value) in &message.headers {
        let value = value.as_deref().map_or(SimpleValue::Null, text_or_binary);
        properties.insert(String::from_utf8_lossy(name).into_owned(), value);
    }
    let key = message.key.as_deref().filter(|key| !key.is_empty());
    let partition_key = lane_key.or_else(|| {
        let key = key.filter(|key| key.len() <= MAX_PARTITION_KEY_BYTES)?;
        str::from_utf8(key).ok()
    });
    if let (Some(key), None) = (key, partition_key) {
        properties.insert(KEY_PROPERTY.into(), text_or_binary(key));
    }
    let id = SimpleValue::String(message.id.to_string());
    properties.insert(BATCH_ID_HEADER.into(), id);

    wrap(AmqpMessage {
        header: None,
        delivery_annotations: None,
        message_annotations: partition_key.map(|key| {
            MessageAnnotations::builder()
                .insert(Symbol::from(PARTITION_KEY_ANNOTATION), key)
                .build()
        }),
        properties: creation_time(message).map(|time| Properties {
            creation_time: Some(time),
            ..Default::default()
        }),
        application_properties: Some(properties),
        body: Data(Binary::from(message.body())),
        footer: None,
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

/// The crate has no way to set an event's properties.
fn wrap(message: AmqpMessage<Data>) -> EventData {
    // Stops compiling if the crate's message type is ever not ours.
    const _: fn(&EventDataBatch) -> std::slice::Iter<'_, AmqpMessage<Data>> = EventDataBatch::iter;
    // SAFETY: in the version that Cargo.toml pins, `EventData` is a struct whose only field is
    // this message, with no invariant of its own. `transmute` checks that the sizes are equal,
    // so the field is at offset 0.
    unsafe { std::mem::transmute::<AmqpMessage<Data>, EventData>(message) }
}
