//! The list of a backup's files, by which a copy that was only partly carried shows.
//!
//! The list may be among what was not carried, so the copy's roster says that there is one.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::disk::{Disk, list_if_present};
use crate::error::{Context, Result};
use crate::state_file::{StateFile, kinds};

/// The operator makes a file of this name to use a copy whatever it lacks.
const ACCEPTED: &str = "backup-accepted";
const FIELD_IN_ROSTER: &str = "has_manifest";
const MAX_NAMED: usize = 5;

/// The length of each file, by its folder within the copy and its name.
#[derive(Default, Serialize, Deserialize)]
pub struct Manifest(BTreeMap<String, BTreeMap<String, u64>>);

impl Manifest {
    pub fn add(&mut self, folder: &Path, name: &str, length: u64) {
        let files = self.0.entry(folder.to_string_lossy().into_owned());
        files.or_default().insert(name.to_owned(), length);
    }

    /// Returns the paths of the files that it wrote.
    pub fn write(&self, disk: &dyn Disk, dir: &Path) -> Result<Vec<PathBuf>> {
        let own = file_in(dir);
        own.write(disk, self)?;
        let mut written = vec![own.path().to_owned()];
        if let Some((file, mut roster)) = roster_in(disk, dir) {
            roster.insert(FIELD_IN_ROSTER.into(), true.into());
            file.write(disk, &roster)?;
            written.push(file.path().to_owned());
        }
        Ok(written)
    }

    pub fn is_in(disk: &dyn Disk, dir: &Path) -> bool {
        disk.open(file_in(dir).path()).is_ok()
    }

    /// What `dir` lacks and what to do, if it is a backup that is not whole. It changes nothing.
    pub fn shortfall(disk: &dyn Disk, dir: &Path) -> Option<String> {
        let file = file_in(dir);
        let lack = match file.read::<Self>(disk) {
            Ok(Some(manifest)) => manifest.compare(disk, dir)?,
            Ok(None) => {
                roster_in(disk, dir)?.1.get(FIELD_IN_ROSTER)?;
                format!("{} is missing", file.path().display())
            }
            Err(unusable) => format!("{} {}", unusable.path.display(), unusable.problem),
        };
        unless_accepted(disk, dir, &lack)
    }

    /// As [`Self::shortfall`], for a folder that is known to be a copy. Only version 0.1 left
    /// neither a roster nor a manifest.
    pub fn shortfall_of_copy(disk: &dyn Disk, dir: &Path) -> Option<String> {
        if roster_in(disk, dir).is_some() || Self::is_in(disk, dir) {
            return Self::shortfall(disk, dir);
        }
        unless_accepted(disk, dir, "it has no roster and no backup-manifest")
    }

    /// Comes before the first change to a copy without a shortfall, which the list would take for a loss.
    pub fn retire(disk: &dyn Disk, dir: &Path) -> Result<()> {
        if let Some((file, mut roster)) = roster_in(disk, dir)
            && roster.remove(FIELD_IN_ROSTER).is_some()
        {
            file.write(disk, &roster)?;
        }
        let (own, accepted) = (file_in(dir), dir.join(ACCEPTED));
        if Self::is_in(disk, dir) {
            own.delete(disk)?;
        }
        if disk.open(&accepted).is_ok() {
            disk.remove(&accepted).doing("delete", &accepted)?;
        }
        Ok(())
    }

    fn compare(&self, disk: &dyn Disk, dir: &Path) -> Option<String> {
        let (mut named, mut count) = (Vec::new(), 0);
        for (folder, files) in &self.0 {
            let present = match list_if_present(disk, &dir.join(folder)) {
                Ok(listing) => BTreeMap::from_iter(listing),
                Err(error) => return Some(error.to_string()),
            };
            for (name, length) in files {
                let fault = match present.get(name) {
                    None => "is missing".to_owned(),
                    Some(has) if has < length => format!("has {has} of its {length} bytes"),
                    Some(_) => continue,
                };
                count += 1;
                if count <= MAX_NAMED {
                    let path = Path::new(folder).join(name);
                    named.push(format!("{} {fault}", path.display()));
                }
            }
        }
        if count > MAX_NAMED {
            named.push(format!("and {} more files", count - MAX_NAMED));
        }
        (count > 0).then(|| named.join(", "))
    }
}

fn file_in(dir: &Path) -> StateFile {
    StateFile::new(&kinds::BACKUP_MANIFEST, dir)
}

fn roster_in(disk: &dyn Disk, dir: &Path) -> Option<(StateFile, Map<String, Value>)> {
    let file = StateFile::new(&kinds::ROSTER, dir);
    let roster = file.read(disk).ok()??;
    Some((file, roster))
}

fn unless_accepted(disk: &dyn Disk, dir: &Path, lack: &str) -> Option<String> {
    let accepted = dir.join(ACCEPTED);
    disk.open(&accepted).is_err().then(|| {
        format!(
            "{} is only a part of a backup: {lack}; keep the original and copy the backup again, \
             or create the file {} to use this part anyway",
            dir.display(),
            accepted.display()
        )
    })
}
