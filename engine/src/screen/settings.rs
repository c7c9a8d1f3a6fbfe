//! What records are screened against, and how closely.

use std::sync::Arc;

use sdp_formats::avro::Decoder;
use sdp_formats::filter::Filter;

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

/// A publisher's `include` and `exclude`.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Filtering {
    #[default]
    Off,
    On(Arc<Filter>),
    /// The filter is not known, as after a start with a mistake in it. Every point is stored with
    /// a mark, and is judged when it is to be sent, by the filter that is known by then.
    Undecided,
}

impl Filtering {
    #[inline]
    pub fn in_force(&self) -> Option<&Filter> {
        match self {
            Self::On(filter) => Some(filter),
            Self::Off | Self::Undecided => None,
        }
    }
}

/// How much of a record a publisher must be able to read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Need {
    Bytes,
    /// But what was once accepted as bytes may go on as bytes.
    Points,
    OnlyPoints,
}

#[derive(Clone)]
pub(crate) struct Screen {
    pub format: RecordFormat,
    /// For records that come now. Those that were stored before have their own, in `stored`.
    pub avro: Arc<Decoder>,
    /// The same, for records with Confluent's prefix and no registry to ask.
    pub framed_avro: Arc<Decoder>,
    /// Those two are only a guess, so no record may be decoded by them.
    pub is_avro_undecided: bool,
    pub stored: Arc<AvroSchemas>,
    pub schemas: Schemas,
    pub sources: Vec<SourceSettings>,
    pub filter: Filtering,
}

#[cfg(test)]
impl Screen {
    /// It reads JSON, and has no filter.
    pub(crate) fn for_test(schemas: Schemas) -> Self {
        let avro = Arc::new(Decoder::new(None).unwrap());
        let (disk, folder) = (Arc::new(sdp_storage::OsDisk), "unused".as_ref());
        Self {
            is_avro_undecided: false,
            format: RecordFormat::Json,
            avro: avro.clone(),
            framed_avro: avro,
            stored: Arc::new(AvroSchemas::new(disk, folder)),
            schemas,
            sources: Vec::new(),
            filter: Default::default(),
        }
    }
}
