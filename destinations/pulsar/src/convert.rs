//! Our topics and messages in Pulsar's terms.

use std::collections::BTreeMap;
use std::io::{self, Write};

use flate2::write::ZlibEncoder;
use openssl::base64::encode_block;
use pulsar::message::{Message as Frame, Metadata, Payload};
use pulsar::proto::base_command::Type;
use pulsar::proto::{CommandSend, CompressionType, KeyValue};
use sdp_destination::keys::Contents;
use sdp_engine::connection::Refusal;
use sdp_formats::message::{BATCH_ID_HEADER, Message};

use super::schema::TopicSchema;
use super::settings::{PulsarCompression, PulsarSettings};
use super::socket::command;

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

/// The topic's schema as a producer has declared it.
pub struct Declared {
    pub schema: TopicSchema,
    /// Tells a consumer which of the topic's schemas a message was written under.
    pub version: Option<Vec<u8>>,
}

pub struct Encoder {
    pub producer_id: u64,
    pub producer_name: String,
    pub compression: PulsarCompression,
    pub contents: Contents,
    pub declared: Option<Declared>,
    /// For a message's key, body and headers as they are on the wire.
    pub max_message_bytes: usize,
}

impl Encoder {
    pub fn frame(&self, sequence_id: u64, mut message: Message) -> Result<Frame, Refusal> {
        if let Some(Declared { schema, .. }) = &self.declared {
            schema.check(&message)?;
        }
        // Under a schema, a consumer would try to decode an empty body.
        let is_null = self.declared.is_some() && message.body.is_none();
        // Any Pulsar topic can be compacted at any time. A Key_Shared subscription goes by the
        // ordering key where there is one, so it still gives a lane to one consumer.
        let given_key = message.key.clone();
        let is_key_replaced = self.contents.protect_from_compaction(&mut message);
        let ordering_key = given_key.filter(|_| is_key_replaced).map(Vec::from);

        let mut properties: BTreeMap<String, String> = message
            .headers
            .iter()
            .map(|(name, value)| property(name, value.as_deref().unwrap_or_default()))
            .collect();
        let (key, key_is_base64) = message.key.as_deref().map(text_or_base64).unzip();
        let property_bytes: usize = properties
            .iter()
            .map(|(name, value)| name.len() + value.len() + PROPERTY_FRAMING_BYTES)
            .sum();
        let body = message.body();
        // The limit leaves room for a key that is the id.
        let key_bytes = match is_key_replaced {
            true => ordering_key.as_ref().map_or(0, Vec::len),
            false => key.as_ref().map_or(0, String::len),
        };
        let bytes = body.len() + key_bytes + property_bytes;
        // The broker answers a message over its limit by closing the socket, without a word.
        if bytes > self.max_message_bytes {
            return Err(Refusal::TooLarge(format!(
                "the message has {bytes} bytes, and Pulsar's maxMessageSize leaves room for {}",
                self.max_message_bytes
            )));
        }
        properties.insert(BATCH_ID_HEADER.into(), message.id.to_string());

        let (compression, data) = compress(self.compression, body)
            .map_err(|error| Refusal::TryAgain(format!("cannot compress a message: {error}")))?;
        let properties = properties.into_iter();
        let metadata = Metadata {
            producer_name: self.producer_name.clone(),
            sequence_id,
            publish_time: sdp_destination::clock::now_ms(),
            properties: properties
                .map(|(key, value)| KeyValue { key, value })
                .collect(),
            partition_key: key,
            partition_key_b64_encoded: key_is_base64.filter(|is_base64| *is_base64),
            ordering_key,
            schema_version: self.declared.as_ref().and_then(|it| it.version.clone()),
            null_value: is_null.then_some(true),
            event_time: message.timestamp_ms.and_then(|ms| u64::try_from(ms).ok()),
            compression: compression.map(Into::into),
            uncompressed_size: compression.map(|_| body.len() as u32),
            ..Default::default()
        };
        Ok(Frame {
            command: *command(Type::Send, |command| {
                command.send = Some(CommandSend {
                    producer_id: self.producer_id,
                    sequence_id,
                    ..Default::default()
                });
            }),
            payload: Some(Payload { metadata, data }),
        })
    }
}

fn compress(
    kind: PulsarCompression,
    body: &[u8],
) -> io::Result<(Option<CompressionType>, Vec<u8>)> {
    Ok(match kind {
        PulsarCompression::None => (None, body.to_vec()),
        PulsarCompression::Lz4 => (
            Some(CompressionType::Lz4),
            lz4::block::compress(body, None, false)?,
        ),
        PulsarCompression::Zlib => {
            let mut encoder = ZlibEncoder::new(Vec::new(), flate2::Compression::default());
            encoder.write_all(body)?;
            (Some(CompressionType::Zlib), encoder.finish()?)
        }
        PulsarCompression::Zstd => {
            let level = zstd::DEFAULT_COMPRESSION_LEVEL;
            (
                Some(CompressionType::Zstd),
                zstd::bulk::compress(body, level)?,
            )
        }
    })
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
