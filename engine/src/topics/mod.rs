//! The topics that senders use. Each queue remembers those that reached it, so that a change of
//! `topic`, which is about the broker, cuts no sender off.

mod selection;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sdp_formats::advice;
use sdp_formats::text::printable;
use sdp_storage::Disk;
use sdp_storage::state_file::{Body, StateFile, kinds};
use tracing::warn;

pub(crate) use self::selection::Candidate;
pub use self::selection::InputTopics;
use crate::host::Host;

const MAX_REMEMBERED: usize = 64;
/// A topic counts as receiving points for this long after its last.
const RECEIVING: Duration = Duration::from_secs(60);
/// SDP sends in bursts, a poll apart, and a sender must be noticed between them too.
const IN_USE: Duration = Duration::from_secs(15 * 60);
const SAVE_RETRY: Duration = Duration::from_secs(30);

/// Its methods know a queue by the name of its folder.
pub(crate) struct Topics {
    host: Arc<dyn Host>,
    dir: PathBuf,
    by_queue: Mutex<BTreeMap<String, Memory>>,
}

#[derive(Default)]
struct Memory {
    /// Oldest first.
    used: Vec<String>,
    last_selecting: Vec<String>,
    /// Until then the file may hold more, and must not be replaced.
    is_read: bool,
    /// Set while the file differs from `used`.
    save_at: Option<Instant>,
    /// The publisher's `topic`.
    current: Option<String>,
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

    /// Sets the topics that the roster has for a queue. They stand in if its own file is damaged.
    pub fn set_last_selecting(&self, queue: &str, topics: &[String]) {
        let mut by_queue = self.by_queue.lock();
        by_queue.entry(queue.to_owned()).or_default().last_selecting = topics.to_vec();
    }

    /// The topics that senders used to reach a queue, and why some may be missing.
    pub fn used(&self, queue: &str) -> (Vec<String>, Option<String>) {
        let mut by_queue = self.by_queue.lock();
        let memory = by_queue.entry(queue.to_owned()).or_default();
        let trouble = self.read(queue, memory).err();
        (memory.used.clone(), trouble)
    }

    /// Changes what a queue remembers, on disk too.
    pub fn amend(&self, queue: &str, change: impl FnOnce(&mut Vec<String>)) {
        let mut by_queue = self.by_queue.lock();
        let memory = by_queue.entry(queue.to_owned()).or_default();
        let before = memory.used.clone();
        change(&mut memory.used);
        if memory.used != before || memory.save_at.is_some() {
            self.save(queue, memory);
        }
    }

    /// Sets the `topic` of a queue's publisher.
    pub fn set_current(&self, queue: &str, topic: Option<&String>) {
        let mut by_queue = self.by_queue.lock();
        let memory = by_queue.entry(queue.to_owned()).or_default();
        if memory.current.as_ref() != topic {
            memory.current = topic.cloned();
            memory.last_points.clear();
        }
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
            remember(&mut memory.used, &[topic.to_owned()]);
        }
        let is_due = memory.save_at.map_or(is_new, |at| at <= now);
        if is_due {
            self.save(queue, memory);
        }
    }

    fn read(&self, queue: &str, memory: &mut Memory) -> Result<(), String> {
        if !memory.is_read {
            let mut stored = load(&*self.host.disk(), &self.dir, queue)?.unwrap_or_else(|| {
                memory.save_at = Some(self.host.now());
                memory.last_selecting.clone()
            });
            stored.retain(|topic| !memory.used.contains(topic));
            memory.used.splice(..0, stored);
            memory.is_read = true;
        }
        Ok(())
    }

    /// A failure refuses no point: the memory lasts until the restart, and the save is tried again.
    fn save(&self, queue: &str, memory: &mut Memory) {
        let saved = self.read(queue, memory).and_then(|()| {
            let written = file_of(&self.dir, queue).write(&*self.host.disk(), &memory.used);
            written.map_err(|it| it.to_string())
        });
        if let (Err(error), None) = (&saved, memory.save_at) {
            warn!(
                publisher = queue,
                "cannot save the list of topics that senders use, so set `input-topics` before you \
                 change `topic`: {error}"
            );
        }
        memory.save_at = saved.err().map(|_| self.host.now() + SAVE_RETRY);
    }

    /// The first of `topics` on which points have reached a queue within `period`.
    fn receiving(&self, queue: &str, topics: &[String], period: Duration) -> Option<String> {
        let (by_queue, now) = (self.by_queue.lock(), self.host.now());
        let last_points = &by_queue.get(queue)?.last_points;
        let is_receiving = |it: &&String| last_points.get(*it).is_some_and(|&at| now < at + period);
        topics.iter().find(is_receiving).cloned()
    }

    /// What to do, if a sender reaches a queue only because the queue remembers its topic.
    pub fn reliance_on_memory(&self, queue: &str, resolved: &InputTopics) -> Option<String> {
        let topic = self.receiving(queue, &resolved.remembered, IN_USE)?;
        Some(format!(
            "a sender uses the topic `{}`, which is not in the configuration. It is accepted only \
             because the queue remembers it, and would be refused on a new disk; set {} and reload",
            printable(&topic),
            advice::list_setting("input-topics", &resolved.topics)
        ))
    }

    /// What to do, if points are coming on both the current topic and a remembered one.
    pub fn possible_double_feed(
        &self,
        queue: &str,
        resolved: &InputTopics,
        former_names: &[String],
    ) -> Option<String> {
        let current = self.by_queue.lock().get(queue)?.current.clone()?;
        let current = self.receiving(queue, &[current], RECEIVING)?;
        let earlier = self.receiving(queue, &resolved.remembered, RECEIVING)?;
        let only_current = advice::list_setting("input-topics", &[&current]);
        let both = advice::list_setting("input-topics", &[&earlier, &current]);
        let (current, earlier) = (printable(&current), printable(&earlier));
        // No list of topics cuts off a sender that uses an earlier name.
        let take_one = match former_names.iter().any(|it| printable(it) == earlier) {
            true => format!("stop the sender that uses `{earlier}`, or set"),
            false => format!("set {only_current} to accept only the current topic, or"),
        };
        Some(format!(
            "points arrive on both the publisher's earlier topic `{earlier}` and its current topic \
             `{current}`, so the same feed may be arriving twice; {take_one} {both} to accept both"
        ))
    }
}

fn file_of(queue_dir: &Path, queue: &str) -> StateFile {
    StateFile::new(&kinds::INPUT_TOPICS, &queue_dir.join("queues").join(queue))
}

/// Adds those of `topics` that `used` lacks. The oldest make way.
pub(crate) fn remember(used: &mut Vec<String>, topics: &[String]) {
    for topic in topics {
        if !used.contains(topic) {
            used.push(topic.clone());
        }
    }
    used.drain(..used.len().saturating_sub(MAX_REMEMBERED));
}

/// `None` if the file is damaged.
pub(crate) fn load(
    disk: &dyn Disk,
    queue_dir: &Path,
    queue: &str,
) -> Result<Option<Vec<String>>, String> {
    let file = file_of(queue_dir, queue);
    match file.read_body(disk) {
        Ok(None) => Ok(Some(Vec::new())),
        Ok(Some(Body { bytes, .. })) if bytes.is_empty() => Ok(None),
        Ok(Some(Body { version: 0, bytes })) => {
            let text = String::from_utf8_lossy(&bytes);
            let topics = text
                .lines()
                .filter(|line| !line.is_empty())
                .take(MAX_REMEMBERED);
            Ok(Some(topics.map(String::from).collect()))
        }
        Ok(Some(body)) => Ok(file.parse(&body).ok()),
        Err(unusable) => unusable.unless_damaged().map(|()| None).map_err(|error| {
            format!(
                "cannot read the list of topics that senders used; the next reload tries again: \
                 {error}"
            )
        }),
    }
}
