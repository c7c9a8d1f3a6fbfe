//! The retained files in memory, in the order of their release and by their identities.

use std::collections::{BTreeMap, BTreeSet};

use super::names::Kept;

/// A file's release time and identity. Times alone can clash if files were copied in by hand.
type Key = (u64, u64);

#[derive(Default)]
pub(super) struct Table {
    by_release: BTreeMap<Key, Kept>,
    released_ms_by_identity: BTreeMap<u64, u64>,
    /// The files that have no entry in the index yet.
    unindexed: BTreeSet<Key>,
    /// The latest release there has been, even if that file is gone.
    last_released_ms: u64,
}

fn key_of(kept: &Kept) -> Key {
    (kept.released_ms, kept.name.identity)
}

impl Table {
    /// Adds a file that has no entry in the index.
    pub fn add(&mut self, kept: Kept) {
        self.by_release.insert(key_of(&kept), kept);
        self.unindexed.insert(key_of(&kept));
        (self.released_ms_by_identity).insert(kept.name.identity, kept.released_ms);
        self.last_released_ms = self.last_released_ms.max(kept.released_ms);
    }

    /// Notes that the index names this file, and adds it if it is not known.
    pub fn note_indexed(&mut self, kept: Kept) {
        if !self.by_release.contains_key(&key_of(&kept)) {
            self.add(kept);
        }
        self.unindexed.remove(&key_of(&kept));
    }

    pub fn note_unindexed(&mut self, kept: &Kept) {
        self.unindexed.insert(key_of(kept));
    }

    pub fn is_indexed(&self, kept: &Kept) -> bool {
        !self.unindexed.contains(&key_of(kept))
    }

    pub fn first_unindexed(&self) -> Option<Kept> {
        self.by_release.get(self.unindexed.first()?).copied()
    }

    pub fn remove(&mut self, kept: &Kept) {
        self.by_release.remove(&key_of(kept));
        self.unindexed.remove(&key_of(kept));
        if self.released_ms_by_identity.get(&kept.name.identity) == Some(&kept.released_ms) {
            self.released_ms_by_identity.remove(&kept.name.identity);
        }
    }

    pub fn get(&self, identity: u64) -> Option<&Kept> {
        let released_ms = *self.released_ms_by_identity.get(&identity)?;
        self.by_release.get(&(released_ms, identity))
    }

    /// Oldest first.
    pub fn iter(&self) -> impl Iterator<Item = &Kept> {
        self.by_release.values()
    }

    pub fn oldest(&self) -> Option<Kept> {
        self.iter().next().copied()
    }

    pub fn last_released_ms(&self) -> u64 {
        self.last_released_ms
    }
}
