//! The JSON Schema that points must meet, from a file or a Schema Registry.

mod registry;
mod rules;
mod settings;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures::future::BoxFuture;
use parking_lot::RwLock;
use sdp_engine::Schema as _;
use tracing::info;

use self::rules::Rules;
pub use self::settings::{SchemaRegistry, SchemaSource, read};
use crate::yaml::read_text;

pub(crate) async fn try_registry(registry: &SchemaRegistry) -> Result<(), String> {
    Rules::new(&registry::latest(registry).await?).map(drop)
}

/// The rules in force, and where newer ones come from.
pub(crate) struct Schema {
    source: SchemaSource,
    cache: PathBuf,
    rules: RwLock<Option<Arc<Rules>>>,
}

impl Schema {
    /// Starts from what is on disk: the file, or the registry's last answer.
    pub fn new(source: &SchemaSource, queue_dir: &Path) -> Self {
        let cache = queue_dir.join("schema-cache.json");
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
        }
    }

    async fn load(&self) -> Result<(), String> {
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
            tracing::warn!("cannot write {}: {cause}", self.cache.display());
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
        Box::pin(self.load())
    }

    fn is_from_a_registry(&self) -> bool {
        matches!(self.source, SchemaSource::Registry(_))
    }
}
