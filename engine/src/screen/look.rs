//! Telling what a record is.

use std::sync::Arc;

use sdp_formats::avro::{self, Decoder};
use sdp_formats::json;
use sdp_formats::point::{Content, KafkaRecord, MAX_POINT_BYTES, MAX_REQUEST_BYTES};
use sdp_storage::Record;

use super::settings::{Need, RecordFormat, Screen};

pub(super) struct Look<'a> {
    screen: &'a Screen,
    /// The schema and the JSON of the last record that it found to be Avro.
    pub avro: Option<Arc<Decoder>>,
    pub decoded: Vec<u8>,
}

impl<'a> Look<'a> {
    pub fn new(screen: &'a Screen) -> Self {
        Self {
            screen,
            avro: None,
            decoded: Vec::new(),
        }
    }

    pub fn at(&mut self, record: Record<'_>, need: Need) -> Result<Content, String> {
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
            return Err("the record has a null value, which cannot go in a batch".into());
        }
        if format == RecordFormat::Avro {
            return self.decode(record, "not");
        }
        match json::check_point(value) {
            Ok(point) if point.len() == value.len() => Ok(Content::Json),
            Ok(_) => Ok(Content::PaddedJson),
            // Avro has no marker, so broken JSON could decode, to nonsense.
            Err(error) if format == RecordFormat::Json || is_text(value) => {
                Err(format!("the record is not one JSON object: {error}"))
            }
            Err(_) => self.decode(record, "not one JSON object, nor"),
        }
    }

    /// As a bare datum, or else as one after Confluent's prefix.
    fn decode(&mut self, record: Record<'_>, not: &str) -> Result<Content, String> {
        let screen = self.screen;
        let Err(cause) = self.decode_by(&screen.avro, record) else {
            return Ok(Content::Avro);
        };
        let mismatch = |advice| {
            format!(
                "the record is {not} Avro of this schema: {cause}; check forwarder.kafka.avro-schema{advice}"
            )
        };
        match (avro::registry_id(record.value), screen.registry_for(record)) {
            (None, _) => Err(mismatch("")),
            (Some(_), None) => (self.decode_by(&screen.framed_avro, record))
                .map_err(|_| mismatch(", or set schema.registry if it has Confluent's prefix")),
            (Some(id), Some(registry)) => {
                let silent = || Err("the registry did not answer; run `admin dead retry`".into());
                let decoder = registry.registered(id).unwrap_or_else(silent);
                (decoder.and_then(|decoder| self.decode_by(&decoder, record))).map_err(|cause| {
                    format!("the record's prefix names Avro schema {id}, but {cause}")
                })
            }
        }
    }

    fn decode_by(&mut self, decoder: &Arc<Decoder>, record: Record<'_>) -> Result<Content, String> {
        self.decoded.clear();
        decoder.to_json(record.value, &mut self.decoded)?;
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

/// Whether it starts as JSON does, and has none of the small bytes that are Avro's lengths.
fn is_text(value: &[u8]) -> bool {
    let is_plain = |byte: &u8| *byte >= b' ' || byte.is_ascii_whitespace();
    let text = value.strip_prefix("\u{feff}".as_bytes()).unwrap_or(value);
    matches!(text.trim_ascii_start().first(), None | Some(b'{' | b'[')) && text.iter().all(is_plain)
}
