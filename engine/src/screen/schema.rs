//! What the engine asks of a schema, wherever it comes from.

use std::sync::Arc;

use futures::future::BoxFuture;
use sdp_formats::avro::Decoder;
use sdp_formats::confluent::SchemaTag;

/// What points must meet, which may change while the service runs.
pub trait Schema: Send + Sync {
    /// `None` until some are known.
    fn rules(&self) -> Option<Arc<dyn Rules>>;
    /// After an error the rules stay as they were.
    fn refresh(&self) -> BoxFuture<'_, Result<(), String>>;
    /// Why the latest refresh failed, and what to do about it.
    fn failure(&self) -> Option<String>;
    /// Whether it can change without a reload, and has Avro schemas by their ids.
    fn is_from_a_registry(&self) -> bool;
    /// What the registry has said of the schema that a record names. `None` until it is asked.
    fn registered(&self, tag: SchemaTag) -> Option<Result<Arc<Decoder>, String>>;
    /// An error means that the registry gave no answer.
    fn ask_for(&self, tag: SchemaTag) -> BoxFuture<'_, Result<(), String>>;
}

/// A registry's subjects, one for each topic that a source reads.
pub trait TopicSchemas: Send + Sync {
    /// It asks no registry. A topic that is new to it has the rules that are on disk, if any.
    fn of(&self, topic: &str) -> Arc<dyn Schema>;
    /// Refreshes the topic's schema unless that has been tried. A failure shows in the schema.
    fn fetch_if_new(&self, topic: &str) -> BoxFuture<'_, ()>;
    /// Those that are to be kept up to date.
    fn in_use(&self) -> Vec<Arc<dyn Schema>>;
}

#[derive(Clone)]
pub enum SourceSchema {
    One(Arc<dyn Schema>),
    ByTopic(Arc<dyn TopicSchemas>),
}

pub trait Rules: Send + Sync {
    /// The error holds no value of the point's, as it reaches the log.
    fn check(&self, point: &[u8]) -> Result<(), String>;
    /// As a JSON Schema that refers to no other document.
    fn text(&self) -> &str;
}
