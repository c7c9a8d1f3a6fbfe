//! The topics that select a publisher. Its queue remembers those that senders used, so that a
//! change of `topic`, which is about the broker, cuts no sender off.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sdp_formats::text::printable;
use sdp_storage::{Disk, write_durably};
use tracing::warn;

use crate::host::Host;
use crate::settings::PublisherSettings;
use crate::small_file::read_text;

const MAX_REMEMBERED: usize = 64;
/// A topic counts as receiving points for this long after its last.
const RECEIVING: Duration = Duration::from_secs(60);
const SAVE_RETRY: Duration = Duration::from_secs(30);

/// What selects one publisher, beside its name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct InputTopics {
    pub topics: Vec<String>,
    /// Those of `topics` that are there only because senders used them.
    pub remembered: Vec<String>,
    pub warnings: Vec<String>,
}

impl InputTopics {
    /// For each publisher, as a service that started in `queue_dir` now would have them.
    pub fn read(disk: &dyn Disk, queue_dir: &Path, publishers: &[&PublisherSettings]) -> Vec<Self> {
        let of = |own: &&PublisherSettings| {
            let used = load(disk, &path_of(queue_dir, &own.name));
            let mut resolved = Self::resolve(own, used.as_deref().unwrap_or_default(), publishers);
            resolved.warnings.extend(used.err());
            resolved
        };
        publishers.iter().map(of).collect()
    }

    fn resolve(own: &PublisherSettings, used: &[String], all: &[&PublisherSettings]) -> Self {
        let mut resolved = Self {
            topics: own.configured_input_topics().to_vec(),
            ..Self::default()
        };
        if own.input_topics.is_some() {
            return resolved;
        }
        for topic in used.iter().filter(|&it| own.topic.as_ref() != Some(it)) {
            let takes_it = |other: &&&PublisherSettings| {
                other.name == *topic
                    || other.topic.as_ref() == Some(topic)
                        && other.configured_input_topics().contains(topic)
            };
            match all.iter().find(takes_it) {
                Some(other) => resolved.warnings.push(format!(
                    "senders used the topic `{0}` to reach `{1}`, but it now selects `{2}` \
                     instead; set `input-topics` on `{1}` to say which topics it takes",
                    printable(topic),
                    own.name,
                    other.name
                )),
                None => resolved.remembered.push(topic.clone()),
            }
        }
        resolved.topics.extend(resolved.remembered.iter().cloned());
        resolved
    }
}

pub(crate) struct Topics {
    host: Arc<dyn Host>,
    dir: PathBuf,
    by_queue: Mutex<BTreeMap<String, Memory>>,
}

#[derive(Default)]
struct Memory {
    /// Oldest first.
    used: Vec<String>,
    /// Until then the file may hold more, and must not be replaced.
    is_read: bool,
    /// Set while the file differs from `used`.
    save_at: Option<Instant>,
    /// The publisher's `topic`.
    current: Option<String>,
    resolved: InputTopics,
    last_points: BTreeMap<String, Instant>,
}

impl Topics {
    pub fn new(host: Arc<dyn Host>, queue_dir: &Path) -> Self {
        Self {
            host,
            dir: queue_dir.to_owned(),
            by_queue: Mutex::default(),
        }
    }

    /// Returns each publisher's list.
    pub fn configure(&self, all: &[&PublisherSettings], may_write: bool) -> Vec<Vec<String>> {
        let mut by_queue = self.by_queue.lock();
        by_queue
            .values_mut()
            .for_each(|it| it.resolved = InputTopics::default());
        let configure = |own: &&PublisherSettings| {
            let memory = by_queue.entry(own.name.clone()).or_default();
            let trouble = self.read(&own.name, memory).err();
            if let Some(listed) = own.input_topics.as_ref().filter(|_| may_write)
                && memory.used.iter().any(|topic| !listed.contains(topic))
            {
                memory.used.retain(|topic| listed.contains(topic));
                self.save(&own.name, memory);
            }
            if memory.current != own.topic {
                memory.current.clone_from(&own.topic);
                memory.last_points.clear();
            }
            memory.resolved = InputTopics::resolve(own, &memory.used, all);
            memory.resolved.warnings.extend(trouble);
            memory.resolved.topics.clone()
        };
        all.iter().map(configure).collect()
    }

    /// Blocks the first time, so that the topic is remembered before its points are acked.
    pub fn note_use(&self, queue: &str, topic: &str) {
        let (mut by_queue, now) = (self.by_queue.lock(), self.host.now());
        let Some(memory) = by_queue.get_mut(queue) else {
            return;
        };
        match memory.last_points.get_mut(topic) {
            Some(last) => *last = now,
            None => drop(memory.last_points.insert(topic.to_owned(), now)),
        }
        let is_new = !memory.used.iter().any(|it| it == topic);
        if is_new {
            memory.used.push(topic.to_owned());
            let surplus = memory.used.len().saturating_sub(MAX_REMEMBERED);
            memory.used.drain(..surplus);
        }
        let is_due = memory.save_at.map_or(is_new, |at| at <= now);
        if is_due {
            self.save(queue, memory);
        }
    }

    fn read(&self, queue: &str, memory: &mut Memory) -> Result<(), String> {
        if !memory.is_read {
            let mut stored = load(&*self.host.disk(), &path_of(&self.dir, queue))?;
            stored.retain(|topic| !memory.used.contains(topic));
            memory.used.splice(..0, stored);
            memory.is_read = true;
        }
        Ok(())
    }

    /// A failure refuses no point: the memory lasts until the restart, and the save is tried again.
    fn save(&self, queue: &str, memory: &mut Memory) {
        let saved = self.read(queue, memory).and_then(|()| {
            let text: String = memory.used.iter().map(|it| format!("{it}\n")).collect();
            let path = path_of(&self.dir, queue);
            write_durably(&*self.host.disk(), &path, text.as_bytes()).map_err(|it| it.to_string())
        });
        if let (Err(error), None) = (&saved, memory.save_at) {
            warn!(
                publisher = queue,
                "cannot remember its senders' topics, so set `input-topics` before you change `topic`: {error}"
            );
        }
        memory.save_at = saved.err().map(|_| self.host.now() + SAVE_RETRY);
    }

    pub fn of(&self, queue: &str) -> InputTopics {
        let by_queue = self.by_queue.lock();
        by_queue
            .get(queue)
            .map(|it| it.resolved.clone())
            .unwrap_or_default()
    }

    /// What to do, if points are coming on both the current topic and a remembered one.
    pub fn possible_double_feed(&self, queue: &str) -> Option<String> {
        let (by_queue, now) = (self.by_queue.lock(), self.host.now());
        let memory = by_queue.get(queue)?;
        let is_receiving = |topic: &&String| {
            (memory.last_points.get(*topic)).is_some_and(|&at| now < at + RECEIVING)
        };
        let current = printable(memory.current.as_ref().filter(is_receiving)?);
        let earlier = printable(memory.resolved.remembered.iter().find(is_receiving)?);
        Some(format!(
            "points come on both its earlier topic `{earlier}` and its topic `{current}`, which \
             may be one feed twice; set `input-topics: [{current}]` to take only that, or \
             `input-topics: [{earlier}, {current}]` to take both"
        ))
    }
}

fn path_of(queue_dir: &Path, queue: &str) -> PathBuf {
    queue_dir.join("queues").join(queue).join("input-topics")
}

fn load(disk: &dyn Disk, path: &Path) -> Result<Vec<String>, String> {
    let text = read_text(disk, path).map_err(|error| {
        format!("the topics that senders used are not known until a reload can read them: {error}")
    })?;
    let lines = text.iter().flat_map(|text| text.lines());
    let topics = lines.filter(|line| !line.is_empty()).take(MAX_REMEMBERED);
    Ok(topics.map(String::from).collect())
}
