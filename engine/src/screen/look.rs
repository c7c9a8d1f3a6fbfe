//! Telling what a record is.

use std::borrow::Cow;
use std::sync::Arc;

use sdp_formats::avro::Decoder;
use sdp_formats::confluent::SchemaTag;
use sdp_formats::filter::Sighting;
use sdp_formats::json;
use sdp_formats::point::{
    Content, KafkaRecord, MAX_POINT_BYTES, MAX_REQUEST_BYTES, json_text, schema_header, schema_id,
};
use sdp_storage::Record;

use super::schema::Schema;
use super::settings::{Need, RecordFormat, Screen};

pub(super) struct Look<'a> {
    screen: &'a Screen,
    /// The schema of the last record that it found to be Avro.
    pub avro: Option<Arc<Decoder>>,
    scratch: Vec<u8>,
    /// What the screen's filter saw of the last record that was read.
    pub sighting: Option<Sighting>,
    /// The last record was not read, as the screen's Avro schema is undecided. It is not bad.
    pub awaits_avro: bool,
}

impl<'a> Look<'a> {
    pub fn new(screen: &'a Screen) -> Self {
        Self {
            screen,
            avro: None,
            scratch: Vec::new(),
            sighting: None,
            awaits_avro: false,
        }
    }

    /// `registry` is the schema that applies to the record, if that is from one.
    pub fn at(
        &mut self,
        record: Record<'_>,
        need: Need,
        registry: Option<&Arc<dyn Schema>>,
    ) -> Result<Content, String> {
        let (value, format) = (record.value, self.screen.format);
        match Content::of(record) {
            Content::Unscreened => {}
            Content::Opaque if need == Need::OnlyPoints => {}
            screened => return Ok(screened),
        }
        if value.len() >= MAX_REQUEST_BYTES {
            return Err(format!(
                "only the record's first {MAX_REQUEST_BYTES} bytes are kept, and a point may \
                 have {MAX_POINT_BYTES}"
            ));
        }
        if value.len() > MAX_POINT_BYTES {
            let bytes = value.len();
            return Err(format!(
                "the record has {bytes} bytes, and a point may have {MAX_POINT_BYTES}"
            ));
        }
        if need == Need::Bytes {
            return Ok(Content::Opaque);
        }
        if value.is_empty() && KafkaRecord::of(record).is_some_and(|it| it.value.is_none()) {
            return Err("the record has a null value, which is no point".into());
        }
        if format == RecordFormat::Avro {
            return self.decode(record, registry, "not");
        }
        let names_its_schema = || registry.is_some() && schema_header(record).is_some();
        match self.check_json(record) {
            Ok(point) if point.len() == value.len() => Ok(Content::Json),
            Ok(_) => Ok(Content::PaddedJson),
            // Avro has no marker, so broken JSON could decode, to nonsense.
            Err(error) if format == RecordFormat::Json || is_text(value) && !names_its_schema() => {
                Err(format!("the record is not one JSON object: {error}"))
            }
            Err(_) => self.decode(record, registry, "not one JSON object, nor"),
        }
    }

    /// Reads a record that [`Self::at`] has passed unread, as it was screened before.
    pub fn read_screened(&mut self, record: Record<'_>) -> Result<(), String> {
        let screen = self.screen;
        match Content::of(record) {
            Content::Avro => {
                let own = (screen.stored.get(schema_id(record))).map_err(|it| it.to_string())?;
                self.decode_by(own.as_ref().unwrap_or(&screen.avro), record)?;
            }
            Content::PaddedJson => _ = self.check_json(record).map_err(|it| it.to_string())?,
            Content::Json => {
                self.sighting = screen
                    .filter
                    .in_force()
                    .map(|it| it.read_point(record.value));
            }
            Content::Unscreened | Content::Opaque => {}
        }
        Ok(())
    }

    /// The JSON of the record that it has just found to be Avro.
    pub fn decoded(&mut self, record: Record<'_>) -> Result<&[u8], String> {
        self.scratch.clear();
        let decoder = self.avro.as_ref().unwrap_or(&self.screen.avro);
        decoder.to_json(record.value, &mut self.scratch)?;
        Ok(&self.scratch)
    }

    #[inline]
    fn check_json<'r>(&mut self, record: Record<'r>) -> Result<Cow<'r, [u8]>, json::Error> {
        let Some(filter) = self.screen.filter.in_force() else {
            return json::check_point(json_text(record));
        };
        let (point, sighting) = filter.check_point(json_text(record))?;
        self.sighting = Some(sighting);
        Ok(point)
    }

    /// By the schema that its header names, or as a bare datum, or as one after Confluent's prefix.
    fn decode(
        &mut self,
        record: Record<'_>,
        registry: Option<&Arc<dyn Schema>>,
        not: &str,
    ) -> Result<Content, String> {
        let screen = self.screen;
        let tag = || SchemaTag::of(schema_header(record), record.value);
        let by_registry = |look: &mut Self, registry: &Arc<dyn Schema>, tag: SchemaTag| {
            let silent = || Err("the registry did not answer; run `admin dead retry`".into());
            let decoder = registry.registered(tag).unwrap_or_else(silent);
            (decoder.and_then(|decoder| look.decode_by(&decoder, record))).map_err(|cause| {
                let place = if tag.is_in_prefix() {
                    "prefix"
                } else {
                    "header"
                };
                format!(
                    "the record is {not} Avro of schema {tag}, which its {place} names: {cause}"
                )
            })
        };
        if let Some(registry) = registry
            && let Some(tag) = tag().map_err(|it| it.to_string())?
            && !tag.is_in_prefix()
        {
            return by_registry(self, registry, tag);
        }
        if screen.is_avro_undecided {
            self.awaits_avro = true;
            return Err("fix `avro-fields-off` or `avro-schema`, and reload".into());
        }
        let Err(cause) = self.decode_by(&screen.avro, record) else {
            return Ok(Content::Avro);
        };
        let mismatch = |advice| {
            format!(
                "the record is {not} Avro of this schema: {cause}; set the publisher's \
                 avro-fields-off or avro-schema{advice}"
            )
        };
        match (tag(), registry) {
            (Ok(Some(tag)), Some(registry)) => by_registry(self, registry, tag),
            (Ok(Some(tag)), None) if tag.is_in_prefix() => (self
                .decode_by(&screen.framed_avro, record))
            .map_err(|_| mismatch(", or set schema.registry if it has Confluent's prefix")),
            (Ok(Some(_)), None) => Err(mismatch(
                ", or set schema.registry, as its header names a schema",
            )),
            _ => Err(mismatch("")),
        }
    }

    fn decode_by(&mut self, decoder: &Arc<Decoder>, record: Record<'_>) -> Result<Content, String> {
        match self.screen.filter.in_force() {
            Some(filter) => {
                self.sighting = Some(filter.skim(decoder, record.value, &mut self.scratch)?);
            }
            None => decoder.skim(record.value, &mut self.scratch, &mut ())?,
        }
        if self
            .avro
            .as_ref()
            .is_none_or(|last| !Arc::ptr_eq(last, decoder))
        {
            self.avro = Some(decoder.clone());
        }
        Ok(Content::Avro)
    }
}

impl Screen {
    /// Whether [`Look::at`], given a registry, would turn to it for this record.
    pub(super) fn is_read_by_registry(&self, record: Record<'_>) -> bool {
        let (value, header) = (record.value, schema_header(record));
        let has_prefix = || {
            matches!(SchemaTag::of(None, value), Ok(Some(_)))
                && self.avro.to_json(value, &mut Vec::new()).is_err()
        };
        self.format != RecordFormat::Json
            && matches!(Content::of(record), Content::Unscreened | Content::Opaque)
            && value.len() <= MAX_POINT_BYTES
            && (header.is_some() || has_prefix())
            && (self.format == RecordFormat::Avro || json::check_point(json_text(record)).is_err())
    }
}

/// Whether it starts as JSON does, and has none of the small bytes that are Avro's lengths.
fn is_text(value: &[u8]) -> bool {
    let is_plain = |byte: &u8| *byte >= b' ' || byte.is_ascii_whitespace();
    let text = value.strip_prefix("\u{feff}".as_bytes()).unwrap_or(value);
    matches!(text.trim_ascii_start().first(), None | Some(b'{' | b'[')) && text.iter().all(is_plain)
}
