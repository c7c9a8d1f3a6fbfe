//! Points whose schema or filter cannot be had when they come.
//!
//! They take their place in the queue with a mark, so they keep their order and their ids, and the
//! mark outlasts any restart or move. The log is never rewritten: whoever reads a marked point in
//! order to send it checks it first, and unmarks only its own copy. What is still marked after that
//! must not be sent.

use std::sync::Arc;

use futures::future::{join_all, try_join_all};
use sdp_formats::avro::SchemaId;
use sdp_formats::confluent::SchemaTag;
use sdp_formats::point::{
    Content, Points, is_unchecked, mark_as_unchecked, schema_header, screened_meta,
};
use sdp_storage::{Record, Records};

use super::look::Look;
use super::schema::Schema;
use super::schemas::{Applied, why_no_rules};
use super::settings::{Filtering, Need, Screen};
use super::verdicts::Judged;

/// For each subject of one request or batch. Records that are not Avro at all can seem to have an
/// id each.
const MAX_IDS_ASKED: usize = 32;
/// For one request or batch, which may have records of many topics.
const MAX_ASKED_AT_ONCE: usize = 32;

/// A schema that a record names, and that its registry has yet to be asked for.
struct UnknownId<'a> {
    record: Record<'a>,
    registry: Arc<dyn Schema>,
    tag: SchemaTag,
}

/// What becomes of a record that names a schema which the registry has not answered for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum UnknownIds {
    /// The registry does answer, and the request has more ids than it is asked for.
    AreBad,
    Wait,
}

/// Why a record has kept its mark through [`Screen::check_marked`].
pub(crate) enum Mark {
    /// It does not pass the filter.
    Filtered,
    /// The filter or the Avro schema is still not known. This says what to do.
    Undecided(String),
    /// It is a dead letter, for this cause.
    Bad(String),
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
        self.fetch_new_topics(records.clone()).await;
        match self.lacking_rules(records.clone()) {
            Some((_, cause)) => Err(cause),
            None => self.ask_for_ids(records).await,
        }
    }

    /// Asks the registries for the Avro schemas that these records name, and for the subjects of
    /// topics that are new.
    pub async fn ask_for_ids<'a>(
        &self,
        records: impl Iterator<Item = Record<'a>> + Clone,
    ) -> Result<(), String> {
        self.fetch_new_topics(records.clone()).await;
        let unknown = self.unknown_ids(records);
        for some in unknown.chunks(MAX_ASKED_AT_ONCE) {
            let asking = Vec::from_iter(some.iter().map(|it| it.registry.ask_for(it.tag)));
            try_join_all(asking).await?;
        }
        Ok(())
    }

    async fn fetch_new_topics<'a>(&self, records: impl Iterator<Item = Record<'a>>) {
        let mut fetches = self.schemas.first_fetches(records);
        while !fetches.is_empty() {
            let some = fetches.split_off(fetches.len().saturating_sub(MAX_ASKED_AT_ONCE));
            join_all(some).await;
        }
    }

    /// The first of these records whose schema has no rules yet, and why it has none.
    pub fn lacking_rules<'a>(
        &self,
        mut records: impl Iterator<Item = Record<'a>> + Clone,
    ) -> Option<(Record<'a>, String)> {
        let in_force = self.schemas.in_force(records.clone());
        if !in_force.any_lacks_rules() {
            return None;
        }
        let lacking = |record| in_force.of(record).filter(|it| it.lacks_rules());
        let (record, applied) = records.find_map(|it| Some((it, lacking(it)?)))?;
        Some((record, why_no_rules(&*applied.schema)))
    }

    /// One record for each id that a registry has yet to be asked for.
    pub fn with_unknown_ids<'a>(
        &self,
        records: impl Iterator<Item = Record<'a>> + Clone,
    ) -> Vec<Record<'a>> {
        let unknown = self.unknown_ids(records).into_iter();
        unknown.map(|it| it.record).collect()
    }

    fn unknown_ids<'a>(
        &self,
        records: impl Iterator<Item = Record<'a>> + Clone,
    ) -> Vec<UnknownId<'a>> {
        let mut unknown: Vec<UnknownId<'a>> = Vec::new();
        if !self.schemas.has_a_registry() {
            return unknown;
        }
        let in_force = self.schemas.in_force(records.clone());
        for record in records {
            let Some((registry, tag)) = self.unknown_id(record, in_force.of(record)) else {
                continue;
            };
            let mut of_its_subject =
                (unknown.iter()).filter(|it| Arc::ptr_eq(&it.registry, registry));
            if of_its_subject.clone().count() < MAX_IDS_ASKED
                && of_its_subject.all(|it| it.tag != tag)
            {
                unknown.push(UnknownId {
                    record,
                    registry: registry.clone(),
                    tag,
                });
            }
        }
        unknown
    }

    /// The registry to ask and the schema that the record names, if it cannot be read without the
    /// answer.
    pub(super) fn unknown_id<'a>(
        &self,
        record: Record<'_>,
        applied: Option<&'a Applied>,
    ) -> Option<(&'a Arc<dyn Schema>, SchemaTag)> {
        let registry = applied?.registry()?;
        let tag = SchemaTag::of(schema_header(record), record.value).ok()??;
        let is_unknown = registry.registered(tag).is_none() && self.is_read_by_registry(record);
        is_unknown.then_some((registry, tag))
    }

    /// For a publisher that needs points: a copy of these stored records, in which those are marked
    /// that were stored as bytes and that only their registry can read, or a schema that is
    /// undecided. `None` if there are none.
    pub fn mark_opaque_avro(&self, records: &Records) -> Option<Records> {
        if !self.schemas.has_a_registry() && !self.is_avro_undecided {
            return None;
        }
        let in_force = self.schemas.in_force(records.iter());
        let is_to_mark = |record: Record<'_>| {
            let has_registry = || in_force.of(record).and_then(Applied::registry).is_some();
            Content::of(record) == Content::Opaque
                && (self.is_avro_undecided || has_registry() && self.is_read_by_registry(record))
        };
        if !records.iter().any(is_to_mark) {
            return None;
        }
        Some(with_marks(records, is_to_mark))
    }

    /// For a replay: a copy of these stored records, in which those are marked that the filter does
    /// not let pass. `None` if there is no filter.
    pub fn mark_unwanted(&self, records: &Records, need: Need) -> Option<Records> {
        if self.filter == Filtering::Off {
            return None;
        }
        let mut look = Look::new(self);
        Some(with_marks(records, |record| {
            let judged = self.judge_by(record, need, None, None, &mut look);
            self.filter == Filtering::Undecided || !matches!(judged, Ok(Judged::Kept(_)))
        }))
    }

    /// A copy of these stored records, in which those that pass the filter and meet their schema
    /// have lost their mark.
    pub fn check_marked<'a>(
        &self,
        records: impl Iterator<Item = Record<'a>> + Clone,
        need: Need,
    ) -> Records {
        let marked = records.clone().filter(|it| is_unchecked(*it));
        let in_force = self.schemas.in_force(marked);
        let (mut checked, mut look, mut meta) = (Records::default(), Look::new(self), Vec::new());
        for record in records {
            let applied = in_force.of(record);
            let is_undecided = self.filter == Filtering::Undecided;
            if !is_unchecked(record) || is_undecided || applied.is_some_and(Applied::lacks_rules) {
                checked.push(record);
                continue;
            }
            let Ok(Judged::Kept(content)) = self.judge(record, need, applied, &mut look) else {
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

    pub fn explain_mark(&self, record: Record<'_>, need: Need) -> Mark {
        if self.filter == Filtering::Undecided {
            return Mark::Undecided("fix `include` or `exclude`, and reload".into());
        }
        let in_force = self.schemas.in_force([record].into_iter());
        let applied = in_force.of(record);
        let mut look = Look::new(self);
        match self.judge(record, need, applied, &mut look) {
            Ok(Judged::Filtered) => Mark::Filtered,
            Err(advice) if look.awaits_avro => Mark::Undecided(advice),
            // It was stored as bytes, and could not be read when it was to go in a batch.
            Ok(Judged::Kept(Content::Opaque)) if need != Need::OnlyPoints => {
                self.explain_mark(record, Need::OnlyPoints)
            }
            _ => Mark::Bad(self.cause_under(record, need, applied)),
        }
    }
}

fn with_marks(records: &Records, mut is_to_mark: impl FnMut(Record<'_>) -> bool) -> Records {
    let (mut marked, mut meta) = (Records::default(), Vec::new());
    for record in records.iter() {
        record.meta.clone_into(&mut meta);
        if is_to_mark(record) {
            mark_as_unchecked(&mut meta);
        }
        marked.push(Record {
            meta: &meta,
            ..record
        });
    }
    marked
}
