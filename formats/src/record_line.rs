//! A stored record as one line of JSON, and back, with nothing lost.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use sdp_storage::Record;
use serde::{Deserialize, Serialize};

use crate::avro::{Decoder, SchemaId};
use crate::confluent::without_json_prefix;
use crate::json;
use crate::point::{
    Content, KafkaRecord, MAX_POINT_BYTES, Points, provenance_bytes, screened_meta,
};
use crate::provenance::Provenance;

/// Any that a source made has fewer.
const MAX_PROVENANCE_BYTES: usize = 1024;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RecordLine<'a> {
    #[serde(default)]
    format: Format,
    /// Null is a value, so it may not be left out.
    #[serde(deserialize_with = "Option::deserialize")]
    value: Option<Bytes<'a>>,
    key: Option<Bytes<'a>>,
    /// `None` for a point that came over HTTP or from a file.
    headers: Option<Vec<Header<'a>>>,
    timestamp: Option<i64>,
    /// As the queue stores it.
    #[serde(skip_serializing_if = "Option::is_none")]
    provenance: Option<Bytes<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    schema_id: Option<String>,
    /// Only on the first line with its id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schema: Option<Cow<'a, str>>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Format {
    Json,
    Avro,
    /// Never looked at.
    #[default]
    Opaque,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Header<'a> {
    name: Bytes<'a>,
    value: Option<Bytes<'a>>,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a string, or {\"base64\": a string}")]
enum Bytes<'a> {
    Text(Cow<'a, str>),
    Binary { base64: String },
}

impl<'a> Bytes<'a> {
    fn new(bytes: &'a [u8]) -> Self {
        match str::from_utf8(bytes) {
            Ok(text) => Self::Text(text.into()),
            Err(_) => Self::binary(bytes),
        }
    }

    fn binary(bytes: &[u8]) -> Self {
        let base64 = BASE64_STANDARD.encode(bytes);
        Self::Binary { base64 }
    }

    fn decode(&self) -> Result<Cow<'_, [u8]>, String> {
        match self {
            Self::Text(text) => Ok(text.as_bytes().into()),
            Self::Binary { base64 } => (BASE64_STANDARD.decode(base64).map(Cow::Owned))
                .map_err(|error| format!("it has invalid Base64: {error}")),
        }
    }
}

fn decode<'b>(bytes: &'b Option<Bytes<'_>>) -> Result<Option<Cow<'b, [u8]>>, String> {
    bytes.as_ref().map(Bytes::decode).transpose()
}

impl<'a> RecordLine<'a> {
    /// `avro` is the schema that the record was accepted under. Without it, Avro is only bytes.
    pub fn of(record: Record<'a>, avro: Option<&Decoder>) -> Self {
        let format = match Content::of(record) {
            Content::Json | Content::PaddedJson => Format::Json,
            Content::Avro if avro.is_some() => Format::Avro,
            _ => Format::Opaque,
        };
        let kafka = KafkaRecord::of(record);
        let value = kafka.map_or(Some(record.value), |it| it.value);
        let header = |(name, value): (&'a [u8], Option<&'a [u8]>)| Header {
            name: Bytes::new(name),
            value: value.map(Bytes::new),
        };
        Self {
            format,
            value: value.map(|value| match format {
                Format::Avro => Bytes::binary(value),
                _ => Bytes::new(value),
            }),
            key: kafka.and_then(|it| it.key).map(Bytes::new),
            headers: kafka.map(|it| it.headers().map(header).collect()),
            timestamp: kafka.and_then(|it| it.timestamp_ms),
            provenance: Some(provenance_bytes(record))
                .filter(|it| !it.is_empty())
                .map(Bytes::binary),
            schema_id: avro.map(|avro| format!("{:016x}", avro.id().0)),
            schema: None,
        }
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        // Strings and numbers cannot fail to be written to memory.
        let _ = serde_json::to_writer(out, self);
    }

    pub fn parse(line: &[u8]) -> Result<Self, String> {
        serde_json::from_slice(line).map_err(|error| {
            let text = error.to_string();
            let cause = text.rsplit_once(" at line ").map_or(&*text, |(it, _)| it);
            format!("not a line of `admin export --records`: {cause}")
        })
    }

    pub fn schema_id(&self) -> Option<SchemaId> {
        let id = u64::from_str_radix(self.schema_id.as_ref()?, 16);
        id.ok().map(SchemaId)
    }

    /// `avro` is the schema that the line names, if it is known.
    pub fn add_to(&self, points: &mut Points, avro: Option<&Decoder>) -> Result<(), String> {
        let (key, value) = (decode(&self.key)?, decode(&self.value)?);
        let bytes = value.as_deref().unwrap_or_default();
        if bytes.len() > MAX_POINT_BYTES {
            return Err(format!("its value has over {MAX_POINT_BYTES} bytes"));
        }
        let provenance = decode(&self.provenance)?;
        let provenance = provenance.as_deref().map(|bytes| {
            let parsed = Provenance::parse(bytes).filter(|_| bytes.len() <= MAX_PROVENANCE_BYTES);
            parsed.ok_or("its provenance has been changed since the export")
        });
        let provenance = provenance.transpose()?;
        points.set_provenance(provenance.as_ref());
        let (content, schema) = match (self.format, avro) {
            (Format::Opaque, _) => (Content::Unscreened, SchemaId::UNRECORDED),
            (Format::Json, _) => {
                let point = json::check_point(without_json_prefix(bytes))
                    .map_err(|error| format!("its value is not one JSON object: {error}"))?;
                if self.headers.is_none() && key.is_none() && self.timestamp.is_none() {
                    points.push_json(&point);
                    return Ok(());
                }
                match point.len() == bytes.len() {
                    true => (Content::Json, SchemaId::UNRECORDED),
                    false => (Content::PaddedJson, SchemaId::UNRECORDED),
                }
            }
            (Format::Avro, Some(avro)) => {
                (avro.to_json(bytes, &mut Vec::new()))
                    .map_err(|cause| format!("its value is not Avro of its schema: {cause}"))?;
                (Content::Avro, avro.id())
            }
            (Format::Avro, None) => {
                return Err(
                    "its Avro schema is not known here; keep the export's first line \
                            that has `schema`"
                        .into(),
                );
            }
        };
        let mut headers = Vec::new();
        for header in self.headers.iter().flatten() {
            headers.push((header.name.decode()?, decode(&header.value)?));
        }
        let headers = headers.iter().map(|(name, it)| (&**name, it.as_deref()));
        let (mut alone, mut meta) = (Points::default(), Vec::new());
        alone.set_provenance(provenance.as_ref());
        alone.push_record(key.as_deref(), value.as_deref(), self.timestamp, headers);
        for record in alone.records() {
            screened_meta(record.meta, content, schema, &mut meta);
            points.push_stored(Record {
                meta: &meta,
                ..record
            });
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn null_empty_and_binary_parts_come_back_as_they_were() {
        let headers: [(&[u8], Option<&[u8]>); 3] =
            [(b"a", None), (b"\xff", Some(b"")), (b"a", Some(b"\0\xfe"))];
        let (mut sent, mut back) = (Points::default(), Points::default());
        sent.push_json("{\"a\": \"\u{9b}\"}".as_bytes());
        sent.push_record(Some(b""), None, Some(-1), headers.into_iter());
        sent.push_record(None, Some(b""), None, std::iter::empty());
        sent.push_record(
            Some(b"\x80"),
            Some(b"\n\xc3"),
            Some(i64::MAX),
            std::iter::empty(),
        );
        sent.set_provenance(Some(&Provenance {
            sent_ms: Some(1),
            read: Some(Default::default()),
            ..Provenance::default()
        }));
        sent.push_json(b"{}");
        sent.push_record(None, None, None, std::iter::empty());
        for record in sent.records() {
            let mut line = Vec::new();
            RecordLine::of(record, None).write(&mut line);
            assert!(!line.contains(&b'\n'));
            RecordLine::parse(&line)
                .unwrap()
                .add_to(&mut back, None)
                .unwrap();
        }
        let parts = |points: &Points| -> Vec<_> {
            (points
                .records()
                .map(|it| (it.meta.to_vec(), it.value.to_vec())))
            .collect()
        };
        assert_eq!(parts(&back), parts(&sent));
    }
}
