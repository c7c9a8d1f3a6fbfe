//! Looking at Kafka records, and with a schema at every point, before they are queued. Their
//! sender cannot mend them, so a bad one becomes a dead letter and the rest go on.

mod look;
mod schema;
mod schemas;
mod settings;
mod source;
mod unchecked;

use std::sync::Arc;

use sdp_formats::avro::{Decoder, Decoders, SchemaId};
use sdp_formats::batching::Envelope;
use sdp_formats::json;
use sdp_formats::point::{Content, MAX_POINT_BYTES, Points, json_text, schema_id};
use sdp_storage::Record;

use self::look::Look;
pub use self::schema::{Rules, Schema, SourceSchema, TopicSchemas};
pub use self::schemas::Schemas;
use self::schemas::{Applied, InForce};
pub use self::settings::RecordFormat;
pub(crate) use self::settings::{Need, Screen};
pub use self::source::{SourceSettings, TOPIC_PLACEHOLDER};
pub(crate) use self::unchecked::UnknownIds;

#[derive(Default)]
pub(crate) struct Verdicts {
    /// For each record of a request, what it is, or `Unscreened` if it is bad or cannot be read yet.
    /// Empty when there was nothing to look for.
    contents: Vec<Content>,
    /// For each record, whether it must wait for its schema. Empty when every schema was at hand.
    are_unchecked: Vec<bool>,
    has_bad: bool,
    /// The schemas of the records that were found to be Avro, each from an index on.
    avro: Vec<(usize, Arc<Decoder>)>,
    /// Kept, as the schemas may change before the causes are asked for.
    in_force: InForce,
}

impl Verdicts {
    pub fn of(&self, index: usize) -> Content {
        self.contents.get(index).copied().unwrap_or(Content::Json)
    }

    #[inline]
    pub fn schema_of(&self, index: usize) -> SchemaId {
        let applying = self.avro.partition_point(|(first, _)| *first <= index);
        self.avro[..applying]
            .last()
            .map_or(SchemaId::UNRECORDED, |(_, it)| it.id())
    }

    pub fn avro(&self) -> impl Iterator<Item = &Arc<Decoder>> {
        self.avro.iter().map(|(_, decoder)| decoder)
    }

    pub fn has(&self, content: Content) -> bool {
        self.contents.contains(&content)
    }

    pub fn has_bad(&self) -> bool {
        self.has_bad
    }

    pub fn has_unchecked(&self) -> bool {
        self.are_unchecked.contains(&true)
    }

    #[inline]
    pub fn is_bad(&self, index: usize) -> bool {
        self.of(index) == Content::Unscreened && !self.is_unchecked(index)
    }

    #[inline]
    pub fn is_unchecked(&self, index: usize) -> bool {
        self.are_unchecked.get(index) == Some(&true)
    }
}

impl Screen {
    /// Lets those records be decoded that were stored as bytes, for a publisher that needs points.
    pub fn add_for_opaque<'a>(
        &self,
        records: impl Iterator<Item = Record<'a>>,
        decoders: &mut Decoders,
    ) {
        let mut opaque = records.filter(|it| Content::of(*it) == Content::Opaque);
        if self.format == RecordFormat::Json
            || !opaque.any(|it| json::check_point(json_text(it)).is_err())
        {
            return;
        }
        decoders.add_for_opaque(self.avro.clone());
        if !self.schemas.has_a_registry() {
            decoders.add_for_opaque(self.framed_avro.clone());
        }
    }

    pub fn verdicts(&self, points: &Points, need: Need, unknown_ids: UnknownIds) -> Verdicts {
        if !points.has_kafka_records() && !self.schemas.has_forwarders() {
            return Verdicts::default();
        }
        let (in_force, mut verdicts) =
            (self.schemas.in_force(points.records()), Verdicts::default());
        let any_may_wait = in_force.any_lacks_rules() || unknown_ids != UnknownIds::AreBad;
        verdicts.contents.reserve(points.len());
        let mut look = Look::new(self);
        for (at, record) in points.records().enumerate() {
            let applied = in_force.of(record);
            if unknown_ids == UnknownIds::Wait && self.unknown_id(record, applied).is_some() {
                verdicts.contents.push(Content::Unscreened);
                verdicts.are_unchecked.push(true);
                continue;
            }
            let content = self.judge(record, need, applied, &mut look);
            if let Some(decoder) = look.avro.as_ref().filter(|_| content == Ok(Content::Avro))
                && verdicts
                    .avro
                    .last()
                    .is_none_or(|(_, last)| !Arc::ptr_eq(last, decoder))
            {
                verdicts.avro.push((at, decoder.clone()));
            }
            if any_may_wait {
                let waits = content.is_ok() && applied.is_some_and(Applied::lacks_rules);
                verdicts.are_unchecked.push(waits);
            }
            verdicts.has_bad |= content.is_err();
            verdicts
                .contents
                .push(content.unwrap_or(Content::Unscreened));
        }
        Verdicts {
            in_force,
            ..verdicts
        }
    }

    /// Why a record is bad. Causes are worked out again here, so that a request of a million bad
    /// records does not hold a million sentences.
    pub fn cause(&self, record: Record<'_>, need: Need, verdicts: &Verdicts) -> String {
        self.cause_under(record, need, verdicts.in_force.of(record))
    }

    fn cause_under(&self, record: Record<'_>, need: Need, applied: Option<&Applied>) -> String {
        let cause = self
            .judge(record, need, applied, &mut Look::new(self))
            .err();
        let cause = cause
            .unwrap_or("its schema changed while it was checked; run `admin dead retry`".into());
        let scratch = &mut Vec::new();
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
            RecordFormat::Avro if json::check_point(json_text(record)).is_ok() => {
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
        need: Need,
        applied: Option<&Applied>,
        look: &mut Look<'_>,
    ) -> Result<Content, String> {
        let registry = applied.and_then(Applied::registry);
        let content = look.at(record, need, registry)?;
        // It is one JSON object, and would pass for one point with all the others inside it.
        if matches!(content, Content::Json | Content::PaddedJson)
            && Content::of(record) == Content::Unscreened
            && Envelope::parse(json_text(record)).is_some()
        {
            return Err(
                "the record is an envelope of points, and the Kafka listener takes one \
                        point a record; turn its sender's batching off, or post it over HTTP"
                    .into(),
            );
        }
        let Some(rules) = applied.and_then(|it| it.rules.as_ref()) else {
            return Ok(content);
        };
        let readable = match content {
            Content::Opaque => look.at(record, Need::OnlyPoints, registry)?,
            content => content,
        };
        match readable {
            Content::Json => rules.check(record.value),
            Content::Avro if Content::of(record) == Content::Avro => {
                let own = self
                    .stored
                    .get(schema_id(record))
                    .map_err(|it| it.to_string())?;
                look.decoded.clear();
                own.as_ref()
                    .unwrap_or(&self.avro)
                    .to_json(record.value, &mut look.decoded)?;
                rules.check(&look.decoded)
            }
            Content::Avro => rules.check(&look.decoded),
            _ => rules.check(&json::check_point(json_text(record)).map_err(|it| it.to_string())?),
        }?;
        Ok(content)
    }
}
