//! Leaving out the rows that one file holds, provided that it is sound.

use std::collections::HashSet;
use std::sync::Arc;

use parquet::file::metadata::ParquetMetaData;

use super::id_columns::{Rows, Undecodable, has_ids};
use super::wanted::Wanted;
use crate::parquet::footer::{self, Found};
use crate::parquet::names::Name;
use crate::parquet::store::Store;
use crate::parquet::verify;

const MAX_REMEMBERED: usize = 1000;

pub enum Finding {
    /// The rows that it holds are left out.
    Read,
    /// It is sound, and was written before rows had ids.
    WithoutIds(Arc<ParquetMetaData>),
    Absent,
    Damaged,
    Unreadable(String),
}

/// A compacted file may be asked about in flush after flush, so it is verified once for them all.
#[derive(Default)]
pub struct Examiner {
    sound: HashSet<String>,
}

impl Examiner {
    /// For a flush that needed no look. What was sound may be damaged by the next that does.
    pub fn forget(&mut self) {
        self.sound.clear();
    }

    /// Its footer, if it is a sound file from before rows had ids.
    pub async fn sound_without_ids(
        store: &Store,
        path: &str,
    ) -> anyhow::Result<Option<Arc<ParquetMetaData>>> {
        let footer = sound(verify::footer_if_sound(store, path).await?).ok();
        Ok(footer.filter(|it| !has_ids(it)))
    }

    /// `deleted` are the indexes of the rows that its table no longer has.
    pub async fn examine(
        &mut self,
        store: &Store,
        (path, deleted): (&str, &[u64]),
        wanted: &mut [&mut Wanted<'_>],
    ) -> anyhow::Result<Finding> {
        let name = Name::of(path);
        let is_named = wanted.iter().any(|it| it.is_named_by(&name));
        // A file that should hold some of the rows is verified whatever it says: its ids may be
        // what is damaged. Any other is verified only if it has some.
        let found = match is_named {
            true => verify::footer_if_sound(store, path).await?,
            false => footer::read(store, path).await?,
        };
        let footer = &match sound(found) {
            Ok(footer) => footer,
            Err(finding) => return Ok(finding),
        };
        if !has_ids(footer) {
            return Ok(if is_named {
                Finding::WithoutIds(footer.clone())
            } else {
                Finding::Read
            });
        }
        let rows = Rows {
            path,
            footer,
            deleted,
        };
        if !is_named && !self.sound.contains(path) {
            let mut has_any = false;
            let read = rows.for_each_id(store, wanted, |wanted, key| {
                has_any = has_any || wanted.wants(key)
            });
            if read.await?.is_ok() && !has_any {
                return Ok(Finding::Read);
            }
            if let Err(finding) = sound(verify::footer_if_sound(store, path).await?) {
                return Ok(finding);
            }
            if self.sound.len() < MAX_REMEMBERED {
                self.sound.insert(path.to_owned());
            }
        }
        let read = rows.for_each_id(store, wanted, |wanted, key| wanted.hold(key));
        Ok(match read.await? {
            Ok(()) => Finding::Read,
            Err(Undecodable(cause)) => Finding::Unreadable(cause),
        })
    }
}

fn sound(found: Found) -> Result<Arc<ParquetMetaData>, Finding> {
    match found {
        Found::Footer(footer) => Ok(footer.into()),
        Found::Absent => Err(Finding::Absent),
        Found::Damaged => Err(Finding::Damaged),
        Found::Unreadable(cause) => Err(Finding::Unreadable(cause)),
    }
}
