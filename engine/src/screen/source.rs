//! A source's own schema and dead-letter topic.

use std::sync::Arc;

use sdp_formats::provenance::{Read, SourceId};

use super::schema::SourceSchema;
use crate::connection::Connector;

/// What applies to the points that one source has read, wherever they are by now.
#[derive(Clone)]
pub struct SourceSettings {
    pub id: SourceId,
    pub topic: String,
    /// In place of the schema of all other points.
    pub schema: Option<SourceSchema>,
    /// Its name, and the way to it.
    pub dead_letter_topic: Option<(String, Arc<dyn Connector>)>,
}

impl SourceSettings {
    /// A source that was renamed is known by its topic.
    pub(crate) fn find(all: &[Self], read: &Read<'_>) -> Option<usize> {
        (all.iter().position(|source| source.id == read.source))
            .or_else(|| all.iter().position(|source| source.topic == read.topic))
    }
}
