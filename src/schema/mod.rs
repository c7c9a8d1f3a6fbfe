//! The JSON Schema that points must meet, from a file or a Schema Registry, and that registry's
//! Avro schemas.

mod bundle;
mod cache;
mod current;
mod registry;
mod rules;
mod settings;
mod topics;
mod transport;

use std::path::Path;
use std::sync::Arc;

use futures::future::join_all;
use sdp_engine::SourceSchema;
use sdp_formats::provenance::SourceId;

use self::cache::Cache;
use self::current::Schema;
use self::registry::Registry;
use self::rules::Rules;
pub use self::settings::{SchemaRegistry, SchemaSource, read, renew_login};
use self::topics::Topics;

const MAX_REFRESHED_AT_ONCE: usize = 32;

pub(crate) fn of_forwarder(source: &SchemaSource, queue_dir: &Path) -> Arc<dyn sdp_engine::Schema> {
    Arc::new(Schema::new(source, Some(Cache::of_forwarder(queue_dir))))
}

pub(crate) fn of_source(source: &SchemaSource, id: SourceId, queue_dir: &Path) -> SourceSchema {
    match source {
        SchemaSource::Registry(registry) if registry.is_by_topic => {
            SourceSchema::ByTopic(Arc::new(Topics::new(registry, id, queue_dir)))
        }
        _ => {
            let cache = Cache::of_source(queue_dir, id);
            SourceSchema::One(Arc::new(Schema::new(source, Some(cache))))
        }
    }
}

/// For a command that only decodes Avro, and leaves the queue folder alone.
pub(crate) fn uncached(registry: SchemaRegistry) -> Arc<dyn sdp_engine::Schema> {
    Arc::new(Schema::new(&SchemaSource::Registry(registry), None))
}

/// Each schema then tells how it went.
pub(crate) async fn refresh_all(schemas: &[Arc<dyn sdp_engine::Schema>]) {
    for some in schemas.chunks(MAX_REFRESHED_AT_ONCE) {
        join_all(Vec::from_iter(some.iter().map(|it| it.refresh()))).await;
    }
}

/// For `check --connect`. `topic` is that of a source which reads only one.
pub(crate) async fn try_registry(
    settings: &SchemaRegistry,
    topic: Option<&str>,
) -> Result<(), String> {
    let registry = Registry::new(settings);
    let subject = match topic {
        Some(topic) => settings.subject_of(topic),
        None if settings.is_by_topic => return registry.try_login().await,
        None => settings.subject.clone(),
    };
    Rules::new(&registry.latest(&subject).await?).map(drop)
}
