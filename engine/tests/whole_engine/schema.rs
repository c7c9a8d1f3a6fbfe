//! A model schema registry, which may be down.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use futures::FutureExt;
use futures::future::{BoxFuture, ready};
use sdp_engine::{Rules, Schema};
use sdp_formats::avro::Decoder;
use sdp_formats::confluent::SchemaTag;

use crate::ledger::serial_in;

/// Refuses one point in so many, by its serial number.
#[derive(Clone, Copy)]
pub struct OneIn(usize);

pub const FORWARDERS_RULES: OneIn = OneIn(17);
pub const SOURCES_RULES: OneIn = OneIn(13);

impl OneIn {
    pub fn refuses(self, serial: usize) -> bool {
        serial % self.0 == 5
    }
}

impl Rules for OneIn {
    fn check(&self, point: &[u8]) -> Result<(), String> {
        match self.refuses(serial_in(point)) {
            true => Err("the point breaks its schema".into()),
            false => Ok(()),
        }
    }

    fn text(&self) -> &str {
        "{}"
    }
}

#[derive(Clone, Default)]
pub struct Registry {
    is_down: Arc<AtomicBool>,
}

impl Registry {
    pub fn set_down(&self, is_down: bool) {
        self.is_down.store(is_down, Relaxed);
    }

    /// As a start or a reload makes it: it has no rules until the registry is up, and then keeps them.
    pub fn schema(&self, rules: OneIn) -> Arc<dyn Schema> {
        Arc::new(Subject {
            registry: self.clone(),
            rules: Arc::new(rules),
            is_known: AtomicBool::new(false),
        })
    }
}

struct Subject {
    registry: Registry,
    rules: Arc<dyn Rules>,
    is_known: AtomicBool,
}

impl Schema for Subject {
    fn rules(&self) -> Option<Arc<dyn Rules>> {
        self.is_known.fetch_or(self.failure().is_none(), Relaxed);
        self.is_known.load(Relaxed).then(|| self.rules.clone())
    }

    fn refresh(&self) -> BoxFuture<'_, Result<(), String>> {
        ready(self.failure().map_or(Ok(()), Err)).boxed()
    }

    fn failure(&self) -> Option<String> {
        let is_down = self.registry.is_down.load(Relaxed);
        is_down.then(|| "the registry is down".into())
    }

    fn is_from_a_registry(&self) -> bool {
        true
    }

    fn registered(&self, _: SchemaTag) -> Option<Result<Arc<Decoder>, String>> {
        Some(Err("the registry has no such id".into()))
    }

    fn ask_for(&self, _: SchemaTag) -> BoxFuture<'_, Result<(), String>> {
        self.refresh()
    }
}
