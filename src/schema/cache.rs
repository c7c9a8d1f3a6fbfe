//! The copies of a registry's schemas that outlast a restart during its outage.

use std::collections::HashSet;
use std::path::Path;

use sdp_formats::hash::fnv1a_64;
use sdp_formats::provenance::SourceId;
use sdp_storage::OsDisk;
use sdp_storage::state_file::{StateFile, kinds};
use serde::{Deserialize, Serialize};

pub(super) struct Cache(StateFile);

#[derive(Serialize, Deserialize)]
struct Cached {
    subject: String,
    schema: String,
}

impl Cache {
    pub fn of_forwarder(queue_dir: &Path) -> Self {
        Self::with_id(queue_dir, "")
    }

    pub fn of_source(queue_dir: &Path, source: SourceId) -> Self {
        Self::with_id(queue_dir, &format!("-{source}"))
    }

    /// The topic is hashed, as its name could make a path too long or lead out of the folder.
    pub fn of_topic(queue_dir: &Path, source: SourceId, topic: &str) -> Self {
        let hash = fnv1a_64(topic.as_bytes());
        Self::with_id(queue_dir, &format!("-{source}-{hash:016x}"))
    }

    fn with_id(queue_dir: &Path, id: &str) -> Self {
        Self(StateFile::with_id(&kinds::SCHEMA_CACHE, queue_dir, id))
    }

    pub fn read(&self, subject: &str) -> Option<String> {
        let cached: Cached = self.0.read(&OsDisk).ok()??;
        (cached.subject == subject).then_some(cached.schema)
    }

    pub fn write(&self, subject: &str, schema: &str) -> sdp_storage::Result<()> {
        let cached = Cached {
            subject: subject.to_owned(),
            schema: schema.to_owned(),
        };
        self.0.write(&OsDisk, &cached)
    }

    /// Deletes the copies of the source's other topics until it has at most `max_others` of them.
    pub fn prune_topics<'a>(
        queue_dir: &Path,
        source: SourceId,
        in_use: impl Iterator<Item = &'a str>,
        max_others: usize,
    ) -> sdp_storage::Result<()> {
        let path_of = |topic| Self::of_topic(queue_dir, source, topic).0.path().to_owned();
        let (in_use, infix) = (
            HashSet::<_>::from_iter(in_use.map(path_of)),
            format!("-{source}-"),
        );
        let is_other = |file: &&StateFile| {
            let name = file.path().file_name().and_then(|it| it.to_str());
            name.is_some_and(|it| it.contains(&infix)) && !in_use.contains(file.path())
        };
        let all = StateFile::all_in(&OsDisk, queue_dir, &[&kinds::SCHEMA_CACHE])?;
        let mut surplus = all.iter().filter(is_other).skip(max_others);
        surplus.try_for_each(|file| file.delete(&OsDisk))
    }
}
