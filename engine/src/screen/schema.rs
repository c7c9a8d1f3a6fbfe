//! What the engine asks of a schema, wherever it comes from.

use std::sync::Arc;

use futures::future::BoxFuture;
use sdp_formats::avro::Decoder;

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
    /// What the registry has said of the id in a record's prefix. `None` until it is asked.
    fn registered(&self, id: u32) -> Option<Result<Arc<Decoder>, String>>;
    /// An error means that the registry gave no answer.
    fn ask_for(&self, id: u32) -> BoxFuture<'_, Result<(), String>>;
}

pub trait Rules: Send + Sync {
    /// The error holds no value of the point's, as it reaches the log.
    fn check(&self, point: &[u8]) -> Result<(), String>;
    /// As a JSON Schema that refers to no other document.
    fn text(&self) -> &str;
}
