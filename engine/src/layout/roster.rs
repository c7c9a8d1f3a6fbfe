//! The file `roster`: each queue's name and folder, and whether it had a publisher.
//!
//! A folder never moves, so that a rename is one atomic write and needs no pause.

use std::path::Path;

use sdp_storage::{Disk, write_durably};
use serde::{Deserialize, Serialize};
use tracing::warn;

use crate::small_file::read_text;

const FILE: &str = "roster";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Standing {
    Configured,
    /// An orphan that was meant to be one. Its senders are refused.
    Removed,
    /// An orphan whose publisher went as another came, so probably by a rename. It still accepts
    /// its senders' points.
    Stranded,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub name: String,
    /// Its name under `queues/`, which is the queue's first name unless that was taken.
    pub folder: String,
    pub standing: Standing,
    /// Those that selected it when it last had a publisher. `None` if it never had one, or if only
    /// its folder is known.
    pub topics: Option<Vec<String>>,
    pub former_names: Vec<String>,
}

impl Entry {
    /// `others` are the queues whose names and folders are taken.
    pub fn new<'a>(name: &str, others: impl Iterator<Item = &'a Self> + Clone) -> Self {
        // Some file systems take two spellings for one folder.
        let is_taken = |it: &str| {
            (others.clone()).any(|other| other.folder.to_lowercase() == it.to_lowercase())
        };
        Self {
            name: name.to_owned(),
            folder: unique(name, is_taken),
            standing: Standing::Removed,
            topics: None,
            former_names: Vec::new(),
        }
    }
}

/// `wanted`, with a number added if it is taken.
pub(super) fn unique(wanted: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let numbered = (2..).map(|number| format!("{wanted}~{number}"));
    let mut names = [wanted.to_owned()].into_iter().chain(numbered);
    names.find(|it| !is_taken(it)).unwrap_or_default()
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Roster {
    pub queues: Vec<Entry>,
}

impl Roster {
    /// `None` if there is none that can be used. Queues are then known by their folders alone.
    pub fn read(disk: &dyn Disk, queue_dir: &Path) -> Option<Self> {
        let path = queue_dir.join(FILE);
        let parsed = match read_text(disk, &path) {
            Ok(text) => serde_json::from_str(&text?).map_err(|it| it.to_string()),
            Err(sdp_storage::Error::Io { cause, .. }) => Err(cause.to_string()),
            Err(error) => Err(error.to_string()),
        };
        let tell = |cause: &String| {
            let path = path.display();
            warn!("cannot read {path}: {cause}; each queue is known by its folder's name");
        };
        parsed.inspect_err(tell).ok()
    }

    pub fn write(&self, disk: &dyn Disk, queue_dir: &Path) -> anyhow::Result<()> {
        let json = serde_json::to_vec_pretty(self)?;
        Ok(write_durably(disk, &queue_dir.join(FILE), &json)?)
    }

    /// An entry for each of `folders` and for each publisher of the roster. Without a roster, any
    /// folder may have had a publisher until now.
    pub fn complete(roster: Option<&Self>, folders: &[String]) -> Vec<Entry> {
        let listed = roster.iter().flat_map(|it| &it.queues);
        let exists =
            |it: &&Entry| it.standing == Standing::Configured || folders.contains(&it.folder);
        let mut entries: Vec<Entry> = listed.filter(exists).cloned().collect();
        for folder in folders {
            if entries.iter().all(|it| it.folder != *folder) {
                entries.push(Entry {
                    name: unique(folder, |name| entries.iter().any(|it| it.name == name)),
                    folder: folder.clone(),
                    standing: roster.map_or(Standing::Configured, |_| Standing::Removed),
                    topics: None,
                    former_names: Vec::new(),
                });
            }
        }
        entries
    }
}
