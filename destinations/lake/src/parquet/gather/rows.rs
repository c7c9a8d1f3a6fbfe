//! What a flush has for one table.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use sdp_engine::Rules;
use sdp_formats::avro::Decoder;
use sdp_formats::point_time::Day;
use sdp_formats::provenance::SourceId;

use super::spool::Spool;
use crate::parquet::ids::{Key, StreamId};

#[derive(Default)]
pub struct TableRows {
    pub streams: BTreeMap<StreamId, StreamRows>,
    /// The topics that sources read its points from, each with such a source.
    pub topics: Vec<(String, SourceId)>,
    pub has_own_points: bool,
    /// Those of the generated columns that only some rows have, and that these rows need.
    pub generated: BTreeSet<&'static str>,
    /// The JSON Schemas that its points were checked against.
    pub rules: Vec<Arc<dyn Rules>>,
    pub avro: Vec<Arc<Decoder>>,
}

pub struct StreamRows {
    /// By the rows' ordinals.
    pub keys: Vec<Key>,
    pub spools: BTreeMap<Part, Spool>,
    /// Of the row that arrived first.
    pub arrived_ms: u64,
}

/// What the rows of one file share, beside their stream.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Part {
    pub origin: Option<Origin>,
    pub day: Day,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Origin {
    /// An index into [`TableRows::topics`].
    pub topic: usize,
    pub partition: u32,
}

impl Part {
    /// Below the table's.
    pub fn folder(self) -> String {
        let (year, month, day) = self.day.date();
        format!("year={year:04}/month={month:02}/day={day:02}")
    }
}

impl TableRows {
    pub fn spools(&self) -> impl Iterator<Item = &Spool> {
        self.streams.values().flat_map(|it| it.spools.values())
    }

    pub fn topic(&self, origin: Origin) -> &str {
        &self.topics[origin.topic].0
    }

    pub fn add_avro(&mut self, schema: &Arc<Decoder>) {
        if self.avro.iter().all(|known| known.id() != schema.id()) {
            self.avro.push(schema.clone());
        }
    }

    pub fn add_rules(&mut self, rules: Option<Arc<dyn Rules>>) {
        let is_new = |new: &Arc<dyn Rules>| !self.rules.iter().any(|it| Arc::ptr_eq(it, new));
        let rules = rules.filter(is_new);
        self.rules.extend(rules);
    }
}
