//! The files that settings name, each as it was when the settings were read.
//!
//! With them the settings can be read again with one file changed and all else as it was.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use super::contents::Contents;

/// When a change to a file takes effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Uptake {
    /// As for a certificate, a key or a secret.
    AtOnce,
    AtReload,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct NamedFiles(BTreeMap<PathBuf, NamedFile>);

#[derive(Clone, Debug, PartialEq)]
struct NamedFile {
    /// The error is taken apart because it cannot be cloned.
    outcome: Result<Contents, (io::ErrorKind, String)>,
    uptake: Uptake,
}

impl NamedFiles {
    /// Goes to the disk only for a file that neither this nor `earlier` has.
    pub(super) fn read(
        &mut self,
        path: &Path,
        uptake: Uptake,
        earlier: &Self,
    ) -> io::Result<Contents> {
        let from_disk = || NamedFile {
            outcome: Contents::read(path).map_err(|error| (error.kind(), error.to_string())),
            // A pipe may give a secret, and cannot be read twice.
            uptake: match path.is_file() {
                true => uptake,
                false => Uptake::AtReload,
            },
        };
        let file = (self.0.entry(path.to_owned()))
            .or_insert_with(|| earlier.0.get(path).cloned().unwrap_or_else(from_disk));
        (file.outcome.clone()).map_err(|(kind, cause)| io::Error::new(kind, cause))
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.0.keys().map(PathBuf::as_path)
    }

    /// Of those that could be read.
    pub fn contents(&self) -> impl Iterator<Item = &Contents> {
        self.0.values().filter_map(|it| it.outcome.as_ref().ok())
    }

    /// The certificates, keys and secrets, which are to be read again when they change.
    pub fn watched(&self) -> impl Iterator<Item = &Contents> {
        let watched = self.0.values().filter(|it| it.uptake == Uptake::AtOnce);
        watched.filter_map(|it| it.outcome.as_ref().ok())
    }

    /// For a process that has given up the rights with which it read them.
    pub fn stop_watching_unreadable(&mut self) {
        for (path, file) in &mut self.0 {
            if file.uptake == Uptake::AtOnce && Contents::read(path).is_err() {
                file.uptake = Uptake::AtReload;
            }
        }
    }

    pub fn replace(&mut self, new: &Contents) {
        if let Some(file) = self.0.get_mut(new.path()) {
            file.outcome = Ok(new.clone());
        }
    }
}
