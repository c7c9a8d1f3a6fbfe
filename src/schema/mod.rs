//! The JSON Schema that points must meet, from a file or a Schema Registry, and that registry's
//! Avro schemas.

mod bundle;
mod registry;
mod rules;
mod settings;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::BoxFuture;
use parking_lot::RwLock;
use sdp_engine::Schema as _;
use sdp_formats::avro::Decoder;
use sdp_settings::read_text;
use sdp_storage::state_file::{StateFile, kinds};
use tracing::info;

use self::rules::Rules;
pub use self::settings::{SchemaRegistry, SchemaSource, read};

/// Past this many, all are asked for anew.
const MAX_IDS_KNOWN: usize = 1000;
/// After the registry gave no answer, no sender waits for it again for this long.
const OUTAGE_REST: Duration = Duration::from_secs(5);

pub(crate) async fn try_registry(registry: &SchemaRegistry) -> Result<(), String> {
    Rules::new(&registry::latest(registry).await?).map(drop)
}

/// The rules in force, and where newer ones come from.
pub(crate) struct Schema {
    source: SchemaSource,
    cache: StateFile,
    rules: RwLock<Option<Arc<Rules>>>,
    by_id: RwLock<HashMap<u32, Result<Arc<Decoder>, String>>>,
    outage: RwLock<Option<(Instant, String)>>,
    /// Of the latest load.
    failure: RwLock<Option<String>>,
}

impl Schema {
    /// Starts from what is on disk: the file, or the registry's last answer.
    pub fn new(source: &SchemaSource, cache: PathBuf) -> Self {
        let cache = StateFile::at(&kinds::SCHEMA_CACHE, cache);
        let text = match source {
            SchemaSource::File(path) => read_text(path).ok(),
            SchemaSource::Registry(registry) => registry::cached(registry, &cache),
            SchemaSource::Unresolved(_) => None,
        };
        let rules = text.and_then(|text| Rules::new(&text).ok());
        Self {
            source: source.clone(),
            cache,
            rules: RwLock::new(rules.map(Arc::new)),
            by_id: RwLock::default(),
            outage: RwLock::default(),
            failure: RwLock::default(),
        }
    }

    async fn load_avro(&self, id: u32) -> Result<(), String> {
        let SchemaSource::Registry(registry) = &self.source else {
            return Ok(());
        };
        if let Some((_, cause)) = self
            .outage
            .read()
            .clone()
            .filter(|(at, _)| at.elapsed() < OUTAGE_REST)
        {
            return Err(cause);
        }
        let answer = registry::avro(registry, id).await.map_err(|cause| {
            let cause = format!("cannot load Avro schema {id}: {cause}");
            *self.outage.write() = Some((Instant::now(), cause.clone()));
            cause
        })?;
        let mut by_id = self.by_id.write();
        if by_id.len() >= MAX_IDS_KNOWN {
            by_id.clear();
        }
        by_id.insert(id, answer.map(Arc::new));
        Ok(())
    }

    async fn load(&self) -> Result<(), String> {
        // An id that the registry lacked may be there by now.
        self.by_id.write().retain(|_, answer| answer.is_ok());
        *self.outage.write() = None;
        let (name, text) = match &self.source {
            SchemaSource::File(path) => (
                path.display().to_string(),
                read_text(path).map_err(|cause| cause.to_string()),
            ),
            SchemaSource::Registry(registry) => (
                format!("subject {}", registry.subject),
                registry::latest(registry).await,
            ),
            SchemaSource::Unresolved(cause) => return Err(cause.clone()),
        };
        let failed = |cause| format!("cannot load the schema of {name}: {cause}");
        let text = text.map_err(failed)?;
        if self.rules().is_some_and(|rules| rules.text() == text) {
            return Ok(());
        }
        let rules = Rules::new(&text).map_err(failed)?;
        *self.rules.write() = Some(Arc::new(rules));
        info!("points are checked against a new schema, from {name}");
        if let SchemaSource::Registry(registry) = &self.source
            && let Err(cause) = registry::cache(registry, &text, &self.cache)
        {
            tracing::warn!("{cause}");
        }
        Ok(())
    }
}

impl sdp_engine::Schema for Schema {
    /// `None` until a registry has answered for the first time.
    fn rules(&self) -> Option<Arc<dyn sdp_engine::Rules>> {
        Some(self.rules.read().clone()?)
    }

    fn refresh(&self) -> BoxFuture<'_, Result<(), String>> {
        Box::pin(async {
            let loaded = self.load().await;
            *self.failure.write() = loaded.clone().err();
            loaded
        })
    }

    fn failure(&self) -> Option<String> {
        self.failure.read().clone()
    }

    fn is_from_a_registry(&self) -> bool {
        matches!(self.source, SchemaSource::Registry(_))
    }

    fn registered(&self, id: u32) -> Option<Result<Arc<Decoder>, String>> {
        self.by_id.read().get(&id).cloned()
    }

    fn ask_for(&self, id: u32) -> BoxFuture<'_, Result<(), String>> {
        Box::pin(self.load_avro(id))
    }
}
