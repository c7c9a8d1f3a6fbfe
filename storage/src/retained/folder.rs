//! A folder whose files say all that they have to say in their names.

use std::io::ErrorKind::{AlreadyExists, NotFound};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::disk::{Disk, list_if_present, make_durable_dir};
use crate::error::{Context, Result};

/// No change is durable before [`Folder::sync`].
pub(super) struct Folder {
    pub disk: Arc<dyn Disk>,
    pub path: PathBuf,
}

impl Folder {
    pub fn list(&self) -> Result<Vec<(String, u64)>> {
        list_if_present(&*self.disk, &self.path)
    }

    pub fn make(&self) -> Result<()> {
        make_durable_dir(&*self.disk, &self.path)
    }

    /// Creates an empty file, unless there is one of that name.
    pub fn create(&self, name: &str) -> Result<()> {
        self.add(name, |path| self.disk.create(path).map(drop))
    }

    /// Gives `file` a second name in this folder.
    pub fn link(&self, file: &Path, name: &str) -> Result<()> {
        self.add(name, |path| self.disk.link(file, path))
    }

    /// Makes the folder again if another program has deleted it.
    fn add(&self, name: &str, add: impl Fn(&Path) -> std::io::Result<()>) -> Result<()> {
        let path = self.path.join(name);
        let added = match add(&path) {
            Err(error) if error.kind() == NotFound => self.make().map(|()| add(&path))?,
            added => added,
        };
        match added {
            Err(error) if error.kind() == AlreadyExists => Ok(()),
            added => added.doing("create", &path),
        }
    }

    pub fn remove(&self, name: &str) -> Result<()> {
        let path = self.path.join(name);
        match self.disk.remove(&path) {
            Err(error) if error.kind() == NotFound => Ok(()),
            removed => removed.doing("delete", &path),
        }
    }

    pub fn sync(&self) -> Result<()> {
        match self.disk.sync_dir(&self.path) {
            Err(error) if error.kind() == NotFound => Ok(()),
            synced => synced.doing("sync", &self.path),
        }
    }
}
