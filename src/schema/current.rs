//! One schema: the rules in force, where newer ones come from, and its subject's Avro schemas.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::BoxFuture;
use parking_lot::{Mutex, RwLock};
use sdp_engine::Schema as _;
use sdp_formats::avro::Decoder;
use sdp_formats::confluent::SchemaTag;
use sdp_formats::text::printable;
use sdp_settings::read_text;
use tracing::{info, warn};

use super::cache::Cache;
use super::registry::Registry;
use super::rules::Rules;
use super::settings::SchemaSource;

/// Past this many, all are asked for anew.
const MAX_IDS_KNOWN: usize = 1000;
/// After the registry gave no answer, no sender waits for it again for this long.
const OUTAGE_REST: Duration = Duration::from_secs(5);

pub(super) enum Origin {
    File(PathBuf),
    Subject(Arc<Registry>, String),
    /// Why there is none.
    Nowhere(String),
}

pub(super) struct Schema {
    origin: Origin,
    /// Locked while the rules are replaced, so that the copy is of those in force.
    cache: Mutex<Option<Cache>>,
    rules: RwLock<Option<Arc<Rules>>>,
    by_tag: RwLock<HashMap<SchemaTag, Result<Arc<Decoder>, String>>>,
    outage: RwLock<Option<(Instant, String)>>,
    /// `None` until the first has ended.
    latest_refresh: RwLock<Option<Result<(), String>>>,
}

impl Schema {
    pub fn new(source: &SchemaSource, cache: Option<Cache>) -> Self {
        let origin = match source {
            SchemaSource::File(path) => Origin::File(path.clone()),
            SchemaSource::Registry(it) => {
                Origin::Subject(Registry::new(it).into(), it.subject.clone())
            }
            SchemaSource::Unresolved(cause) => Origin::Nowhere(cause.clone()),
        };
        Self::from_disk(origin, cache)
    }

    /// Starts from what is on disk: the file, or the registry's last answer.
    pub fn from_disk(origin: Origin, cache: Option<Cache>) -> Self {
        let text = match &origin {
            Origin::File(path) => read_text(path).ok(),
            Origin::Subject(_, subject) => cache.as_ref().and_then(|it| it.read(subject)),
            Origin::Nowhere(_) => None,
        };
        let rules = text.and_then(|text| Rules::new(&text).ok());
        let latest_refresh = match &origin {
            Origin::Nowhere(cause) => Some(Err(cause.clone())),
            _ => None,
        };
        Self {
            origin,
            cache: Mutex::new(cache),
            rules: RwLock::new(rules.map(Arc::new)),
            by_tag: RwLock::default(),
            outage: RwLock::default(),
            latest_refresh: RwLock::new(latest_refresh),
        }
    }

    pub fn was_never_refreshed(&self) -> bool {
        self.latest_refresh.read().is_none()
    }

    /// Takes the registry's silence for the outcome of a refresh, without waiting for it.
    pub fn note_silence(&self, cause: &str) {
        *self.latest_refresh.write() = Some(Err(self.failed(cause)));
    }

    async fn load_avro(&self, tag: SchemaTag) -> Result<(), String> {
        let Origin::Subject(registry, subject) = &self.origin else {
            return Ok(());
        };
        let outage = self.outage.read().clone();
        if let Some((_, cause)) = outage.filter(|(at, _)| at.elapsed() < OUTAGE_REST) {
            return Err(cause);
        }
        let answer = registry.avro(subject, tag).await.map_err(|cause| {
            let cause = format!("cannot load Avro schema {tag}: {cause}");
            *self.outage.write() = Some((Instant::now(), cause.clone()));
            cause
        })?;
        let mut by_tag = self.by_tag.write();
        if by_tag.len() >= MAX_IDS_KNOWN {
            by_tag.clear();
        }
        by_tag.insert(tag, answer.map(Arc::new));
        Ok(())
    }

    async fn load(&self) -> Result<(), String> {
        // An id that the registry lacked may be there by now.
        self.by_tag.write().retain(|_, answer| answer.is_ok());
        *self.outage.write() = None;
        let text = match &self.origin {
            Origin::File(path) => read_text(path).map_err(|cause| cause.to_string()),
            Origin::Subject(registry, subject) => registry.latest(subject).await,
            Origin::Nowhere(cause) => return Err(cause.clone()),
        };
        (text.and_then(|text| self.adopt(&text))).map_err(|cause| self.failed(&cause))
    }

    fn adopt(&self, text: &str) -> Result<(), String> {
        let cache = self.cache.lock();
        if self.rules().is_some_and(|rules| rules.text() == text) {
            return Ok(());
        }
        let rules = Rules::new(text)?;
        *self.rules.write() = Some(Arc::new(rules));
        let name = printable(&self.name());
        info!("points are checked against a new schema, from {name}");
        if let (Origin::Subject(_, subject), Some(cache)) = (&self.origin, &*cache)
            && let Err(cause) = cache.write(subject, text)
        {
            warn!("{cause}");
        }
        Ok(())
    }

    fn failed(&self, cause: &str) -> String {
        format!("cannot load the schema of {}: {cause}", self.name())
    }

    fn name(&self) -> String {
        match &self.origin {
            Origin::File(path) => path.display().to_string(),
            Origin::Subject(_, subject) => format!("subject {subject}"),
            Origin::Nowhere(_) => "an unknown origin".into(),
        }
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
            *self.latest_refresh.write() = Some(loaded.clone());
            loaded
        })
    }

    fn failure(&self) -> Option<String> {
        self.latest_refresh.read().clone()?.err()
    }

    fn is_from_a_registry(&self) -> bool {
        matches!(self.origin, Origin::Subject(..))
    }

    fn registered(&self, tag: SchemaTag) -> Option<Result<Arc<Decoder>, String>> {
        self.by_tag.read().get(&tag).cloned()
    }

    fn ask_for(&self, tag: SchemaTag) -> BoxFuture<'_, Result<(), String>> {
        Box::pin(self.load_avro(tag))
    }
}
