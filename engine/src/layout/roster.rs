//! The file `roster`: each queue's name and folder, and whether it had a publisher.
//!
//! A folder never moves, so that a rename is one atomic write and needs no pause.
//!
//! A folder's name therefore need not be its queue's, and may even be another publisher's. Such a
//! folder has a copy of its entry, in the file `name`, so that the roster's loss misroutes nothing.

use std::path::Path;

use sdp_storage::Disk;
use sdp_storage::state_file::{StateFile, kinds};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tracing::warn;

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
    /// For a queue of which nothing is known but its folder.
    fn of_folder(folder: &str, standing: Standing) -> Self {
        Self {
            name: folder.to_owned(),
            folder: folder.to_owned(),
            standing,
            topics: None,
            former_names: Vec::new(),
        }
    }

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
    /// If the file cannot be used, the roster is rebuilt from the `folders` under `queues/`. `None`
    /// if those say nothing either. Each queue then has its folder's name.
    pub fn read(disk: &dyn Disk, queue_dir: &Path, folders: &[String]) -> Option<Self> {
        let stored = StateFile::new(&kinds::ROSTER, queue_dir).read(disk);
        stored
            .ok()
            .flatten()
            .or_else(|| Self::rebuild(disk, queue_dir, folders))
    }

    fn rebuild(disk: &dyn Disk, queue_dir: &Path, folders: &[String]) -> Option<Self> {
        let (mut named, mut others) = (Vec::new(), Vec::new());
        for folder in folders {
            let file = name_file(queue_dir, folder);
            match file.read::<Entry>(disk).or_else(|_| file.read(disk)) {
                Ok(Some(entry)) if entry.folder == *folder => named.push(entry),
                // A folder that was copied or renamed by hand goes by its new name.
                Ok(_) => others.push(Entry::of_folder(folder, Standing::Configured)),
                // Its folder's name may be another publisher's, so it must be an orphan.
                Err(_) => named.push(Entry {
                    name: format!("{folder}~unnamed"),
                    ..Entry::of_folder(folder, Standing::Removed)
                }),
            }
        }
        let has_names = !named.is_empty();
        let mut queues: Vec<Entry> = Vec::new();
        for entry in named.into_iter().chain(others) {
            let name = unique(&entry.name, |name| queues.iter().any(|it| it.name == name));
            queues.push(Entry { name, ..entry });
        }
        has_names.then_some(Self { queues })
    }

    /// Writes those of its files that differ.
    pub fn write(&self, disk: &dyn Disk, queue_dir: &Path) -> anyhow::Result<()> {
        write_if_changed(disk, &StateFile::new(&kinds::ROSTER, queue_dir), self)?;
        for entry in &self.queues {
            let file = name_file(queue_dir, &entry.folder);
            let is_needed = entry.name != entry.folder || !matches!(file.read_body(disk), Ok(None));
            // The roster is in force by now, so this must not fail the change.
            if is_needed && let Err(error) = write_if_changed(disk, &file, entry) {
                warn!("{error}; the next start tries again");
            }
        }
        Ok(())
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
                    ..Entry::of_folder(
                        folder,
                        roster.map_or(Standing::Configured, |_| Standing::Removed),
                    )
                });
            }
        }
        entries
    }
}

fn name_file(queue_dir: &Path, folder: &str) -> StateFile {
    StateFile::new(&kinds::QUEUE_NAME, &queue_dir.join("queues").join(folder))
}

fn write_if_changed<T>(disk: &dyn Disk, file: &StateFile, value: &T) -> sdp_storage::Result<()>
where
    T: Serialize + DeserializeOwned + PartialEq,
{
    match file.read::<T>(disk) {
        Ok(Some(stored)) if stored == *value => Ok(()),
        _ => file.write(disk, value),
    }
}
