//! Looking at Kafka records before they are queued. Their sender cannot mend them, so a bad one
//! becomes a dead letter and the rest go on.

use sdp_storage::Record;

use crate::config::{Config, RecordFormat};
use crate::point::{Content, KafkaRecord, MAX_POINT_BYTES, Points};
use crate::{avro, json};

pub(crate) struct Screen {
    format: RecordFormat,
    pub avro: std::sync::Arc<avro::Decoder>,
}

/// For each record of a request, what it is, or `Unscreened` if it is bad.
/// Empty when the request has no Kafka record.
#[derive(Default)]
pub(crate) struct Verdicts(Vec<Content>);

impl Verdicts {
    pub fn of(&self, index: usize) -> Content {
        self.0.get(index).copied().unwrap_or(Content::Json)
    }

    pub fn has_bad(&self) -> bool {
        self.0.contains(&Content::Unscreened)
    }
}

impl Screen {
    pub fn new(config: &Config) -> anyhow::Result<Self> {
        let avro = avro::Decoder::new(config.avro_schema.as_deref())
            .map_err(|cause| anyhow::anyhow!("forwarder.kafka.avro-schema: {cause}"))?;
        Ok(Self {
            format: config.record_format,
            avro: avro.into(),
        })
    }

    pub fn verdicts(&self, points: &Points, batching: bool) -> Verdicts {
        if !points.has_kafka_records() {
            return Verdicts::default();
        }
        let mut scratch = Vec::new();
        let verdict = |record| {
            self.look(record, batching, &mut scratch)
                .unwrap_or(Content::Unscreened)
        };
        Verdicts(points.records().map(verdict).collect())
    }

    /// Why a record is bad. Causes are worked out again here, so that a request of a million bad
    /// records does not hold a million sentences.
    pub fn cause(&self, record: Record<'_>, batching: bool) -> String {
        let scratch = &mut Vec::new();
        let cause = self
            .look(record, batching, scratch)
            .err()
            .unwrap_or_default();
        match self.format {
            _ if record.value.len() > MAX_POINT_BYTES => cause,
            RecordFormat::Json if self.avro.to_json(record.value, scratch).is_ok() => {
                "the record is Avro where JSON was expected; set forwarder.kafka.format to avro, \
                 then run `admin dead retry`"
                    .into()
            }
            RecordFormat::Json if simdutf8::basic::from_utf8(record.value).is_err() => format!(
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

    fn look(
        &self,
        record: Record<'_>,
        batching: bool,
        scratch: &mut Vec<u8>,
    ) -> Result<Content, String> {
        let value = record.value;
        match (Content::of(record), self.format) {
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
            (Content::Unscreened, RecordFormat::Json) => match json::check_point(value) {
                Ok(point) if point.len() == value.len() => Ok(Content::Json),
                Ok(_) => Ok(Content::PaddedJson),
                Err(error) => Err(format!("the record is not one JSON object: {error}")),
            },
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
