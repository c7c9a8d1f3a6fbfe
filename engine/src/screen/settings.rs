//! What records are screened against, and how closely.

use std::sync::Arc;

use sdp_formats::avro::Decoder;

use super::schemas::Schemas;
use super::source::SourceSettings;
use crate::avro_schemas::AvroSchemas;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RecordFormat {
    /// Each record as whichever it is.
    Auto,
    Json,
    Avro,
}

/// How much of a record a publisher must be able to read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Need {
    Bytes,
    /// But what was once accepted as bytes may go on as bytes.
    Points,
    OnlyPoints,
}

pub(crate) struct Screen {
    pub format: RecordFormat,
    /// For records that come now. Those that were stored before have their own, in `stored`.
    pub avro: Arc<Decoder>,
    /// The same, for records with Confluent's prefix and no registry to ask.
    pub framed_avro: Arc<Decoder>,
    pub stored: Arc<AvroSchemas>,
    pub schemas: Schemas,
    pub sources: Vec<SourceSettings>,
}
