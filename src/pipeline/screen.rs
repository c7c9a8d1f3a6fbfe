//! Looking at Kafka records, and with a schema at every point, before they are queued. Their
//! sender cannot mend them, so a bad one becomes a dead letter and the rest go on.

use std::sync::Arc;

use sdp_storage::Record;

use crate::config::{Config, RecordFormat};
use crate::point::{Content, KafkaRecord, MAX_POINT_BYTES, MAX_REQUEST_BYTES, Points};
use crate::schema::{Rules, Schema};
use crate::{avro, json};

pub(crate) struct Screen {
    format: RecordFormat,
    pub avro: Arc<avro::Decoder>,
    pub schema: Option<Arc<Schema>>,
}

#[derive(Default)]
pub(crate) struct Verdicts {
    /// For each record of a request, what it is, or `Unscreened` if it is bad.
    /// Empty when there was nothing to look for.
    contents: Vec<Content>,
    /// Those that they were judged by, as the schema may change before the causes are asked for.
    rules: Option<Arc<Rules>>,
}

impl Verdicts {
    pub fn of(&self, index: usize) -> Content {
        self.contents.get(index).copied().unwrap_or(Content::Json)
    }

    pub fn has_bad(&self) -> bool {
        self.contents.contains(&Content::Unscreened)
    }
}

impl Screen {
    pub fn new(config: &Config) -> anyhow::Result<Self> {
        let avro = avro::Decoder::new(config.avro_schema.as_deref())
            .map_err(|cause| anyhow::anyhow!("forwarder.kafka.avro-schema: {cause}"))?;
        Ok(Self {
            format: config.record_format,
            avro: avro.into(),
            schema: (config.schema.as_ref())
                .map(|source| Schema::new(source, &config.queue_dir).into()),
        })
    }

    pub fn rules(&self) -> Option<Arc<Rules>> {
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

    fn judge(
        &self,
        record: Record<'_>,
        batching: bool,
        rules: Option<&Rules>,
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
                scratch.clear();
                self.avro.to_json(record.value, scratch)?;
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
