//! The schemas of a source whose subject has `{topic}` in it: one for each topic that it reads.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::BoxFuture;
use parking_lot::Mutex;
use sdp_engine::{Schema as _, TopicSchemas};
use sdp_formats::provenance::SourceId;
use tracing::warn;

use super::cache::Cache;
use super::current::{Origin, Schema};
use super::registry::Registry;
use super::settings::SchemaRegistry;

/// For one source, in memory and on disk alike.
const MAX_TOPICS: usize = 1000;
/// A topic that has had no point for this long gives up its place to a new one. Taking a busy
/// topic's place would only have the two fetch their schemas in turn.
const IDLE: Duration = Duration::from_secs(600);

pub(super) struct Topics {
    settings: SchemaRegistry,
    registry: Arc<Registry>,
    source: SourceId,
    queue_dir: PathBuf,
    known: Mutex<HashMap<String, Known>>,
}

struct Known {
    schema: Arc<Schema>,
    used_at: Instant,
}

impl Known {
    fn is_idle(&self, now: Instant) -> bool {
        now.duration_since(self.used_at) >= IDLE
    }
}

impl Topics {
    pub fn new(settings: &SchemaRegistry, source: SourceId, queue_dir: &Path) -> Self {
        Self {
            settings: settings.clone(),
            registry: Registry::new(settings).into(),
            source,
            queue_dir: queue_dir.to_owned(),
            known: Mutex::default(),
        }
    }

    fn schema_of(&self, topic: &str, now: Instant) -> Arc<Schema> {
        let mut known = self.known.lock();
        if let Some(known) = known.get_mut(topic) {
            known.used_at = now;
            return known.schema.clone();
        }
        if known.len() >= MAX_TOPICS {
            known.retain(|_, it| !it.is_idle(now));
        }
        if known.len() >= MAX_TOPICS {
            let cause = format!(
                "cannot load the schema of topic {topic}: its source has schemas for {MAX_TOPICS} \
                 other topics, which is the limit; divide the topics among several sources"
            );
            return Arc::new(Schema::from_disk(Origin::Nowhere(cause), None));
        }
        let origin = Origin::Subject(self.registry.clone(), self.settings.subject_of(topic));
        let cache = Cache::of_topic(&self.queue_dir, self.source, topic);
        let schema = Arc::new(Schema::from_disk(origin, Some(cache)));
        let new = Known {
            schema: schema.clone(),
            used_at: now,
        };
        known.insert(topic.to_owned(), new);
        schema
    }

    fn prune_cache(&self) {
        let in_use = Vec::from_iter(self.known.lock().keys().cloned());
        let max_others = MAX_TOPICS.saturating_sub(in_use.len());
        let in_use = in_use.iter().map(String::as_str);
        if let Err(cause) = Cache::prune_topics(&self.queue_dir, self.source, in_use, max_others) {
            warn!("{cause}");
        }
    }
}

impl TopicSchemas for Topics {
    fn of(&self, topic: &str) -> Arc<dyn sdp_engine::Schema> {
        self.schema_of(topic, Instant::now())
    }

    fn fetch_if_new(&self, topic: &str) -> BoxFuture<'_, ()> {
        let schema = self.schema_of(topic, Instant::now());
        Box::pin(async move {
            if !schema.was_never_refreshed() {
                return;
            }
            let is_uncached = schema.rules().is_none();
            // After a restart every topic is new, and each would wait for a registry that hangs.
            match self.registry.recent_silence() {
                Some(cause) => schema.note_silence(&cause),
                None => _ = schema.refresh().await,
            }
            if is_uncached {
                self.prune_cache();
            }
        })
    }

    fn in_use(&self) -> Vec<Arc<dyn sdp_engine::Schema>> {
        let (mut known, now) = (self.known.lock(), Instant::now());
        // Points that wait for a schema keep asking for it, so none waits for these.
        known.retain(|_, it| !it.is_idle(now) || it.schema.rules().is_some());
        known.values().map(|it| it.schema.clone() as _).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use sdp_engine::settings::SourceSettings;
    use sdp_engine::{Schemas, SourceSchema};
    use sdp_formats::provenance::Read;

    use super::*;

    fn topics(queue_dir: &Path) -> Topics {
        let settings = SchemaRegistry {
            // No request can be made with it.
            url: "nowhere".into(),
            subject: "{topic}-value".into(),
            is_by_topic: true,
            login: None,
        };
        Topics::new(&settings, SourceId::of("events"), queue_dir)
    }

    #[test]
    fn a_point_has_the_rules_of_its_topic_or_else_the_forwarders() {
        let folder = tempfile::tempdir().unwrap();
        let (dir, topics) = (folder.path(), topics(folder.path()));
        let (id, titled) = (topics.source, |title| format!(r#"{{"title":"{title}"}}"#));
        for topic in ["a", "b"] {
            let cache = Cache::of_topic(dir, id, topic);
            cache
                .write(&format!("{topic}-value"), &titled(topic))
                .unwrap();
        }
        fs::write(dir.join("all.json"), titled("all")).unwrap();
        let forwarders = Schema::from_disk(Origin::File(dir.join("all.json")), None);
        let source = SourceSettings {
            publishers: Vec::new(),
            id,
            topic: "events".into(),
            pattern: None,
            schema: Some(SourceSchema::ByTopic(Arc::new(topics))),
            dead_letter_topic: None,
        };
        let schemas = Schemas::new(Some(Arc::new(forwarders)), &[source]);
        let text_for = |source, topic| {
            let read = Read {
                source,
                topic,
                ..Read::default()
            };
            Some(schemas.rules_for(Some(&read))?.text().to_owned())
        };
        assert_eq!(text_for(id, "a"), Some(titled("a")));
        assert_eq!(text_for(id, "b"), Some(titled("b")));
        assert_eq!(text_for(id, "unregistered"), None);
        assert_eq!(text_for(SourceId::of("another"), "a"), Some(titled("all")));
        assert_eq!(schemas.rules_for(None).unwrap().text(), titled("all"));

        let runtime = tokio::runtime::Runtime::new().unwrap();
        let ask = |topic| {
            let read = Read {
                source: id,
                topic,
                ..Read::default()
            };
            runtime.block_on(schemas.ask_for_rules(&read))
        };
        assert!(ask("c").unwrap_err().contains("subject c-value"));
        assert_eq!(ask("a"), Ok(()));
    }

    #[test]
    fn a_topic_too_many_has_no_rules_until_another_is_idle() {
        let folder = tempfile::tempdir().unwrap();
        let (topics, start) = (topics(folder.path()), Instant::now());
        let cache = Cache::of_topic(folder.path(), topics.source, "late");
        cache.write("late-value", "{}").unwrap();
        let busy = topics.schema_of("0", start);
        for topic in 1..MAX_TOPICS {
            topics.schema_of(&topic.to_string(), start);
        }
        let refused = topics.schema_of("late", start + IDLE / 2);
        assert!(refused.rules().is_none());
        assert!(refused.failure().unwrap().contains("several sources"));

        topics.schema_of("0", start + IDLE / 2);
        assert!(topics.schema_of("late", start + IDLE).rules().is_some());
        assert!(Arc::ptr_eq(&busy, &topics.schema_of("0", start + IDLE)));
    }

    #[test]
    fn only_the_copies_of_its_own_unused_topics_are_deleted_to_keep_to_the_limit() {
        let folder = tempfile::tempdir().unwrap();
        let (dir, topics) = (folder.path(), topics(folder.path()));
        let kept = [
            Cache::of_forwarder(dir),
            Cache::of_source(dir, topics.source),
            Cache::of_topic(dir, SourceId::of("another"), "old"),
            Cache::of_topic(dir, topics.source, "../0"),
        ];
        let unused = ["old", "older", "oldest"].map(|it| Cache::of_topic(dir, topics.source, it));
        for cache in kept.iter().chain(&unused) {
            cache.write("s", "{}").unwrap();
        }
        for topic in 0..MAX_TOPICS - 1 {
            topics.of(&format!("../{topic}"));
        }
        topics.prune_cache();
        assert!(kept.iter().all(|it| it.read("s").is_some()));
        assert_eq!(fs::read_dir(dir).unwrap().count(), kept.len() + 1);
    }
}
