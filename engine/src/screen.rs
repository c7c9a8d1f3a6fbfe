//! Looking at Kafka records, and with a schema at every point, before they are queued. Their
//! sender cannot mend them, so a bad one becomes a dead letter and the rest go on.

use std::sync::Arc;

use futures::future::BoxFuture;
use sdp_formats::point::{
    Content, KafkaRecord, MAX_POINT_BYTES, MAX_REQUEST_BYTES, Points, schema_id,
};
use sdp_formats::{avro, json};
use sdp_storage::Record;

use crate::avro_schemas::AvroSchemas;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RecordFormat {
    /// Each record as whichever it is.
    Auto,
    Json,
    Avro,
}

/// What points must meet, which may change while the service runs.
pub trait Schema: Send + Sync {
    /// `None` until some are known.
    fn rules(&self) -> Option<Arc<dyn Rules>>;
    /// After an error the rules stay as they were.
    fn refresh(&self) -> BoxFuture<'_, Result<(), String>>;
    /// Whether it can change without a reload.
    fn is_from_a_registry(&self) -> bool;
}

pub trait Rules: Send + Sync {
    /// The error holds no value of the point's, as it reaches the log.
    fn check(&self, point: &[u8]) -> Result<(), String>;
    /// As a JSON Schema.
    fn text(&self) -> &str;
}

pub(crate) struct Screen {
    pub format: RecordFormat,
    /// For records that come now. Those that were stored before have their own, in `stored`.
    pub avro: Arc<avro::Decoder>,
    pub stored: Arc<AvroSchemas>,
    pub schema: Option<Arc<dyn Schema>>,
}

#[derive(Default)]
pub(crate) struct Verdicts {
    /// For each record of a request, what it is, or `Unscreened` if it is bad.
    /// Empty when there was nothing to look for.
    contents: Vec<Content>,
    /// Those that they were judged by, as the schema may change before the causes are asked for.
    rules: Option<Arc<dyn Rules>>,
}

impl Verdicts {
    pub fn of(&self, index: usize) -> Content {
        self.contents.get(index).copied().unwrap_or(Content::Json)
    }

    pub fn has(&self, content: Content) -> bool {
        self.contents.contains(&content)
    }

    pub fn has_bad(&self) -> bool {
        self.has(Content::Unscreened)
    }
}

impl Screen {
    pub fn rules(&self) -> Option<Arc<dyn Rules>> {
        self.schema.as_ref()?.rules()
    }

    pub fn verdicts(&self, points: &Points, batching: bool) -> Verdicts {
        let rules = self.rules();
        if !points.has_kafka_records() && rules.is_none() {
            return Verdicts::default();
        }
        let mut scratch = Vec::new();
        let verdict = |record| {
            self.judge(record, batching, rules.as_deref(), &mut scratch)
                .unwrap_or(Content::Unscreened)
        };
        let contents = points.records().map(verdict).collect();
        Verdicts { contents, rules }
    }

    /// Why a record is bad. Causes are worked out again here, so that a request of a million bad
    /// records does not hold a million sentences.
    pub fn cause(&self, record: Record<'_>, batching: bool, verdicts: &Verdicts) -> String {
        let scratch = &mut Vec::new();
        let cause = self
            .judge(record, batching, verdicts.rules.as_deref(), scratch)
            .err()
            .unwrap_or_default();
        match self.format {
            _ if record.value.len() > MAX_POINT_BYTES
                || Content::of(record) != Content::Unscreened =>
            {
                cause
            }
            RecordFormat::Json if self.avro.to_json(record.value, scratch).is_ok() => {
                "the record is Avro where JSON was expected; set forwarder.kafka.format to avro, \
                 then run `admin dead retry`"
                    .into()
            }
            RecordFormat::Json if str::from_utf8(record.value).is_err() => format!(
                "{cause}; if it is Avro, set forwarder.kafka.format to avro and \
                 forwarder.kafka.avro-schema to its schema, then run `admin dead retry`"
            ),
            RecordFormat::Avro if json::check_point(record.value).is_ok() => {
                "the record is JSON where Avro was expected; set forwarder.kafka.format to json, \
                 then run `admin dead retry`"
                    .into()
            }
            _ => cause,
        }
    }

    fn judge(
        &self,
        record: Record<'_>,
        batching: bool,
        rules: Option<&dyn Rules>,
        scratch: &mut Vec<u8>,
    ) -> Result<Content, String> {
        let content = self.look(record, batching, scratch)?;
        let Some(rules) = rules else {
            return Ok(content);
        };
        let unscreened = Record {
            meta: &[Content::Unscreened as u8],
            ..record
        };
        let readable = match content {
            Content::Opaque => self.look(unscreened, true, scratch)?,
            content => content,
        };
        match readable {
            Content::Json => rules.check(record.value),
            Content::Avro => {
                let own = match Content::of(record) {
                    Content::Avro => self
                        .stored
                        .get(schema_id(record))
                        .map_err(|it| it.to_string())?,
                    _ => None,
                };
                scratch.clear();
                own.as_ref()
                    .unwrap_or(&self.avro)
                    .to_json(record.value, scratch)?;
                rules.check(scratch)
            }
            _ => rules.check(&json::check_point(record.value).map_err(|it| it.to_string())?),
        }?;
        Ok(content)
    }

    fn look(
        &self,
        record: Record<'_>,
        batching: bool,
        scratch: &mut Vec<u8>,
    ) -> Result<Content, String> {
        let value = record.value;
        match (Content::of(record), self.format) {
            (Content::Unscreened, _) if value.len() >= MAX_REQUEST_BYTES => Err(format!(
                "only the record's first {MAX_REQUEST_BYTES} bytes are kept, and a point may \
                 have {MAX_POINT_BYTES}"
            )),
            (Content::Unscreened, _) if value.len() > MAX_POINT_BYTES => Err(format!(
                "the record has {} bytes, and a point may have {MAX_POINT_BYTES}",
                value.len()
            )),
            (Content::Unscreened, _) if !batching => Ok(Content::Opaque),
            (Content::Unscreened, _)
                if KafkaRecord::of(record).is_some_and(|r| r.value.is_none()) =>
            {
                Err("the record has a null value, which cannot go in a batch".into())
            }
            (Content::Unscreened, RecordFormat::Json | RecordFormat::Auto) => {
                match json::check_point(value) {
                    Ok(point) if point.len() == value.len() => Ok(Content::Json),
                    Ok(_) => Ok(Content::PaddedJson),
                    // Avro has no marker, so broken JSON could decode, to nonsense.
                    Err(error) if self.format == RecordFormat::Json || is_text(value) => {
                        Err(format!("the record is not one JSON object: {error}"))
                    }
                    Err(_) => {
                        scratch.clear();
                        let decoded = self.avro.to_json(value, scratch);
                        decoded.map(|()| Content::Avro).map_err(|cause| {
                        format!("the record is not one JSON object, nor Avro of this schema: {cause}; check forwarder.kafka.avro-schema")
                    })
                    }
                }
            }
            (Content::Unscreened, RecordFormat::Avro) => {
                scratch.clear();
                let decoded = self.avro.to_json(value, scratch);
                decoded.map(|()| Content::Avro).map_err(|cause| {
                    format!("the record is not Avro of this schema: {cause}; check forwarder.kafka.avro-schema")
                })
            }
            (screened, _) => Ok(screened),
        }
    }
}

/// Whether it starts as JSON does, and has none of the small bytes that are Avro's lengths.
fn is_text(value: &[u8]) -> bool {
    let is_plain = |byte: &u8| *byte >= b' ' || byte.is_ascii_whitespace();
    let text = value.strip_prefix("\u{feff}".as_bytes()).unwrap_or(value);
    matches!(text.trim_ascii_start().first(), None | Some(b'{' | b'[')) && text.iter().all(is_plain)
}
