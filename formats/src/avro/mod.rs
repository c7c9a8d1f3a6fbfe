//! Turns one bare Avro datum (no container, no registry prefix) into one JSON object.
//!
//! - Fields keep the schema's order, and a union is its plain value.
//! - A long keeps every digit. A float or double is the shortest text that reads back the same,
//!   and a whole one below 2^53 is written as an integer.
//! - NaN and the infinities, which JSON lacks, become `null`.
//! - Bytes and fixed become a string with one code point, U+0000 to U+00FF, per byte.
//! - A logical type is written as the type beneath it.

mod datum;
mod plan;
#[cfg(test)]
mod tests;
mod text;

use std::sync::Arc;

use serde::de::IgnoredAny;

use crate::hash::fnv1a_64;
pub use crate::point::SchemaId;
use plan::Plan;

const SDP_SCHEMA: &str = include_str!("sdp.avsc");

/// The few schemas that some records need.
#[derive(Clone, Debug, Default)]
pub struct Decoders(Vec<(SchemaId, Arc<Decoder>)>);

impl Decoders {
    pub fn add(&mut self, id: SchemaId, decoder: Arc<Decoder>) {
        self.0.push((id, decoder));
    }

    #[inline]
    pub fn get(&self, id: SchemaId) -> Option<&Arc<Decoder>> {
        let found = self.0.iter().find(|(its_id, _)| *its_id == id);
        found.map(|(_, decoder)| decoder)
    }
}

#[derive(Debug)]
pub struct Decoder {
    plan: Plan,
    text: String,
    id: SchemaId,
}

impl Decoder {
    /// `None` stands for SDP's 18 fields.
    pub fn new(schema: Option<&str>) -> Result<Self, String> {
        let text = schema.unwrap_or(SDP_SCHEMA).trim_start_matches('\u{feff}');
        Ok(Self {
            plan: Plan::compile(text)?,
            text: text.to_owned(),
            id: SchemaId(fnv1a_64(text.as_bytes()).max(1)),
        })
    }

    pub fn id(&self) -> SchemaId {
        self.id
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// Appends one JSON object to `out`, which an error leaves as it was.
    pub fn to_json(&self, datum: &[u8], out: &mut Vec<u8>) -> Result<(), String> {
        // Avro has no marker, so some JSON texts would decode, to nonsense.
        if is_json_object(datum) {
            return Err("the record is JSON, not Avro".to_owned());
        }
        let start = out.len();
        datum::write_json(&self.plan, datum, out).map_err(|fault| {
            out.truncate(start);
            if datum.starts_with(b"Obj\x01") {
                "the record is an Avro container file, not a bare datum".to_owned()
            } else {
                fault.to_string()
            }
        })
    }
}

fn is_json_object(bytes: &[u8]) -> bool {
    let text = bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes);
    let text = text.trim_ascii();
    text.starts_with(b"{")
        && text.ends_with(b"}")
        && serde_json::from_slice::<IgnoredAny>(text).is_ok()
}
