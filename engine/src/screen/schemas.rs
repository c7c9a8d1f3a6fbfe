//! Which schema applies to a point.

use std::sync::Arc;

use futures::future::BoxFuture;
use sdp_formats::point::read_of;
use sdp_formats::provenance::Read;
use sdp_storage::Record;

use super::schema::{Rules, Schema, SourceSchema};
use super::source::SourceSettings;

/// The schemas of one configuration: the forwarder's, and the sources' own.
#[derive(Clone, Default)]
pub struct Schemas {
    forwarders: Option<Arc<dyn Schema>>,
    /// Empty unless one of them has a schema, so that no provenance is read in vain.
    sources: Arc<[SourceSettings]>,
}

/// The points that share a schema. The default is those of the forwarder's.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Scope<'a> {
    /// The index of a source that has its own.
    source: Option<usize>,
    /// Empty unless that source has one for each topic.
    topic: &'a str,
}

impl Schemas {
    pub fn new(forwarders: Option<Arc<dyn Schema>>, sources: &[SourceSettings]) -> Self {
        let any_has_one = sources.iter().any(|it| it.schema.is_some());
        Self {
            forwarders,
            sources: if any_has_one { sources } else { &[] }.into(),
        }
    }

    /// The rules in force for a point, by where a source read it. `None` is a point that no
    /// source read. It has no rules if no schema applies, or if its schema cannot be had yet.
    pub fn rules_for(&self, read: Option<&Read<'_>>) -> Option<Arc<dyn Rules>> {
        self.schema_of(self.scope_of(read))?.rules()
    }

    /// Succeeds unless points that were read there would have to wait for their schema, so that a
    /// source can hold back one topic and go on with the others. The error says what to do.
    pub async fn ask_for_rules(&self, read: &Read<'_>) -> Result<(), String> {
        let scope = self.scope_of(Some(read));
        if let Some(fetch) = self.first_fetch(scope) {
            fetch.await;
        }
        let lacking = self.schema_of(scope).filter(|it| it.rules().is_none());
        lacking.map_or(Ok(()), |schema| Err(why_no_rules(&*schema)))
    }

    /// Those that the configuration names one by one.
    pub fn named(&self) -> Vec<Arc<dyn Schema>> {
        let own = self.of_sources().filter_map(|schema| match schema {
            SourceSchema::One(schema) => Some(schema),
            SourceSchema::ByTopic(_) => None,
        });
        own.chain(&self.forwarders).cloned().collect()
    }

    /// Those that topics have been given since the configuration came into force.
    pub fn of_topics(&self) -> Vec<Arc<dyn Schema>> {
        let in_use = self.of_sources().flat_map(|schema| match schema {
            SourceSchema::One(_) => Vec::new(),
            SourceSchema::ByTopic(topics) => topics.in_use(),
        });
        in_use.collect()
    }

    pub(super) fn has_forwarders(&self) -> bool {
        self.forwarders.is_some()
    }

    pub(super) fn has_a_registry(&self) -> bool {
        (self.forwarders.iter()).any(|it| it.is_from_a_registry())
            || self.of_sources().any(|schema| match schema {
                SourceSchema::One(schema) => schema.is_from_a_registry(),
                SourceSchema::ByTopic(_) => true,
            })
    }

    /// The schemas of these records, with the rules that they have now.
    pub(super) fn in_force<'a>(&self, records: impl Iterator<Item = Record<'a>>) -> InForce {
        let applied = self.scopes_of(records).into_iter().filter_map(|scope| {
            let schema = self.schema_of(scope)?;
            Some(Applied {
                source: scope.source,
                topic: scope.topic.to_owned(),
                rules: schema.rules(),
                schema,
            })
        });
        InForce {
            applied: applied.collect(),
            schemas: self.clone(),
        }
    }

    /// A fetch for each topic among these records that has a schema of its own.
    pub(super) fn first_fetches<'a>(
        &self,
        records: impl Iterator<Item = Record<'a>>,
    ) -> Vec<BoxFuture<'_, ()>> {
        let scopes = self.scopes_of(records).into_iter();
        scopes.filter_map(|it| self.first_fetch(it)).collect()
    }

    fn first_fetch(&self, scope: Scope<'_>) -> Option<BoxFuture<'_, ()>> {
        match self.sources[scope.source?].schema.as_ref()? {
            SourceSchema::One(_) => None,
            SourceSchema::ByTopic(topics) => Some(topics.fetch_if_new(scope.topic)),
        }
    }

    fn of_sources(&self) -> impl Iterator<Item = &SourceSchema> {
        self.sources.iter().filter_map(|it| it.schema.as_ref())
    }

    fn scope_of<'a>(&self, read: Option<&Read<'a>>) -> Scope<'a> {
        let own = read.and_then(|read| {
            let at = SourceSettings::find(&self.sources, read)?;
            let topic = match self.sources[at].schema.as_ref()? {
                SourceSchema::One(_) => "",
                SourceSchema::ByTopic(_) => read.topic,
            };
            Some(Scope {
                source: Some(at),
                topic,
            })
        });
        own.unwrap_or_default()
    }

    #[inline]
    fn scope_of_record<'a>(&self, record: Record<'a>) -> Scope<'a> {
        match self.sources.is_empty() {
            true => Scope::default(),
            false => self.scope_of(read_of(record).as_ref()),
        }
    }

    /// Each once, and sorted.
    fn scopes_of<'a>(&self, records: impl Iterator<Item = Record<'a>>) -> Vec<Scope<'a>> {
        if self.sources.is_empty() {
            return self.forwarders.iter().map(|_| Scope::default()).collect();
        }
        let mut scopes = Vec::new();
        for scope in records.map(|it| self.scope_of_record(it)) {
            if let Err(at) = scopes.binary_search(&scope) {
                scopes.insert(at, scope);
            }
        }
        scopes
    }

    fn schema_of(&self, scope: Scope<'_>) -> Option<Arc<dyn Schema>> {
        match scope.source.and_then(|at| self.sources[at].schema.as_ref()) {
            None => self.forwarders.clone(),
            Some(SourceSchema::One(schema)) => Some(schema.clone()),
            Some(SourceSchema::ByTopic(topics)) => Some(topics.of(scope.topic)),
        }
    }
}

pub(super) fn why_no_rules(schema: &dyn Schema) -> String {
    let unasked = || "the schema registry has not answered yet; check its url".into();
    schema.failure().unwrap_or_else(unasked)
}

/// The schemas of some records at one moment, so that a refresh cannot change a judgement midway.
#[derive(Default)]
pub(super) struct InForce {
    schemas: Schemas,
    /// Sorted by scope.
    applied: Vec<Applied>,
}

pub(super) struct Applied {
    source: Option<usize>,
    topic: String,
    pub schema: Arc<dyn Schema>,
    pub rules: Option<Arc<dyn Rules>>,
}

impl InForce {
    /// `record` must be one of those that it was made for. `None` if no schema applies to it.
    #[inline]
    pub fn of(&self, record: Record<'_>) -> Option<&Applied> {
        if self.applied.is_empty() {
            return None;
        }
        let Scope { source, topic } = self.schemas.scope_of_record(record);
        let found =
            (self.applied).binary_search_by(|it| (it.source, &*it.topic).cmp(&(source, topic)));
        Some(&self.applied[found.ok()?])
    }

    pub fn any_lacks_rules(&self) -> bool {
        self.applied.iter().any(Applied::lacks_rules)
    }
}

impl Applied {
    pub fn lacks_rules(&self) -> bool {
        self.rules.is_none()
    }

    pub fn registry(&self) -> Option<&Arc<dyn Schema>> {
        Some(&self.schema).filter(|it| it.is_from_a_registry())
    }
}
