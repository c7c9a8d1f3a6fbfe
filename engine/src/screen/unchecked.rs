//! Points whose schema cannot be had when they come.
//!
//! They take their place in the queue with a mark, so they keep their order and their ids, and the
//! mark outlasts any restart or move. The log is never rewritten: whoever reads a marked point in
//! order to send it checks it first, and unmarks only its own copy. What is still marked after that
//! must not be sent.

use std::sync::Arc;

use sdp_formats::avro::{self, SchemaId};
use sdp_formats::point::{Content, MAX_POINT_BYTES, Points, is_unchecked, screened_meta};
use sdp_storage::{Record, Records};

use super::Schema;
use super::look::Look;
use super::settings::{Need, RecordFormat, Screen};

/// For one request or batch. Records that are not Avro at all can seem to have an id each.
const MAX_IDS_ASKED: usize = 32;

/// What becomes of a record whose prefix has an id that the registry has not answered for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum UnknownIds {
    /// The registry does answer, and the request has more ids than it is asked for.
    AreBad,
    Wait,
}

impl Screen {
    /// Succeeds once these points can be checked. The error says why not, and what to do.
    pub async fn ask_registries(&self, points: &Points) -> Result<(), String> {
        self.make_ready_for(points.records()).await
    }

    /// As [`Self::ask_registries`].
    pub async fn make_ready_for<'a>(
        &self,
        records: impl Iterator<Item = Record<'a>> + Clone,
    ) -> Result<(), String> {
        match self.lacking_rules(records.clone()) {
            Some((_, cause)) => Err(cause),
            None => self.ask_for_ids(records).await,
        }
    }

    /// Asks the registries for the Avro schemas that these records name.
    pub async fn ask_for_ids<'a>(
        &self,
        records: impl Iterator<Item = Record<'a>>,
    ) -> Result<(), String> {
        let unknown = self.unknown_ids(records).into_iter();
        let asking = unknown.map(|(_, registry, id)| registry.ask_for(id));
        futures::future::try_join_all(asking.collect::<Vec<_>>())
            .await
            .map(drop)
    }

    /// The first of these records whose schema has no rules yet, and why it has none.
    pub fn lacking_rules<'a>(
        &self,
        mut records: impl Iterator<Item = Record<'a>>,
    ) -> Option<(Record<'a>, String)> {
        let lacking: Vec<_> = (self.schemas())
            .map(|schema| schema.filter(|it| it.rules().is_none()))
            .collect();
        lacking.iter().flatten().next()?;
        let (record, schema) =
            records.find_map(|it| Some((it, lacking[self.schema_index(it)]?)))?;
        let unasked = || "the schema registry has not answered yet; check its url".into();
        Some((record, schema.failure().unwrap_or_else(unasked)))
    }

    /// One record for each id that a registry has yet to be asked for.
    pub fn with_unknown_ids<'a>(
        &self,
        records: impl Iterator<Item = Record<'a>>,
    ) -> Vec<Record<'a>> {
        let unknown = self.unknown_ids(records).into_iter();
        unknown.map(|(record, ..)| record).collect()
    }

    fn unknown_ids<'a>(
        &self,
        records: impl Iterator<Item = Record<'a>>,
    ) -> Vec<(Record<'a>, &Arc<dyn Schema>, u32)> {
        let mut unknown: Vec<(_, &Arc<dyn Schema>, u32)> = Vec::new();
        if !self.has_a_registry() {
            return unknown;
        }
        for record in records {
            if unknown.len() < MAX_IDS_ASKED
                && let Some((registry, id)) = self.unknown_id(record)
                && !(unknown.iter()).any(|it| it.2 == id && Arc::ptr_eq(it.1, registry))
            {
                unknown.push((record, registry, id));
            }
        }
        unknown
    }

    /// The id in its prefix and the registry to ask, if it cannot be read without the answer.
    pub(super) fn unknown_id(&self, record: Record<'_>) -> Option<(&Arc<dyn Schema>, u32)> {
        let (id, registry) = (avro::registry_id(record.value)?, self.registry_for(record)?);
        let is_unknown = self.format != RecordFormat::Json
            && matches!(Content::of(record), Content::Unscreened | Content::Opaque)
            && record.value.len() <= MAX_POINT_BYTES
            && registry.registered(id).is_none()
            && self.avro.to_json(record.value, &mut Vec::new()).is_err();
        is_unknown.then_some((registry, id))
    }

    /// A copy of these stored records, in which those that meet their schema have lost their mark.
    pub fn check_marked<'a>(
        &self,
        records: impl Iterator<Item = Record<'a>>,
        need: Need,
    ) -> Records {
        let verdicts = self.no_verdicts();
        let can_be_checked: Vec<bool> = (self.schemas().zip(&verdicts.rules))
            .map(|(schema, rules)| schema.is_none() || rules.is_some())
            .collect();
        let (mut checked, mut look, mut meta) = (Records::default(), Look::new(self), Vec::new());
        for record in records {
            if !is_unchecked(record) || !can_be_checked[self.schema_index(record)] {
                checked.push(record);
                continue;
            }
            let Ok(content) = self.judge(record, need, &verdicts, &mut look) else {
                checked.push(record);
                continue;
            };
            let is_new_avro = content == Content::Avro && Content::of(record) != Content::Avro;
            let decoder = look.avro.as_ref().filter(|_| is_new_avro);
            decoder.inspect(|it| self.stored.keep_if_possible(it));
            let schema = decoder.map_or(SchemaId::UNRECORDED, |it| it.id());
            screened_meta(record.meta, content, schema, &mut meta);
            checked.push(Record {
                meta: &meta,
                ..record
            });
        }
        checked
    }

    /// Why [`Self::check_marked`] left this record its mark.
    pub fn cause_of_mark(&self, record: Record<'_>, need: Need) -> String {
        self.cause(record, need, &self.no_verdicts())
    }
}
