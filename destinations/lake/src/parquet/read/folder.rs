//! Which files a lake has, and what it makes of a point.

use std::collections::HashMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use futures::future::BoxFuture;
use parquet::file::metadata::ParquetMetaDataReader;
use sdp_formats::json::{members, unescape};

use crate::LakePlace;
use crate::kind::Kind;
use crate::parquet::columns::{field_of, without_suffix};
use crate::parquet::delta::{LOG_FOLDER, Log};
use crate::parquet::footer;
use crate::parquet::store::Store;
use crate::parquet::values::write_as_stored;

/// Below a lake's root are the topic, year, month and day.
const MAX_DEPTH: usize = 8;

pub struct LakeFile {
    pub path: PathBuf,
    /// The indexes of the rows that its table has deleted, ascending.
    pub deleted: Vec<u64>,
}

/// The Parquet files at or below `path`. Of a Delta table, they are those that its log lists.
///
/// The future is boxed, or the crate that awaits it would compile the Delta engine again.
pub fn files(path: &Path) -> BoxFuture<'_, anyhow::Result<Vec<LakeFile>>> {
    Box::pin(async move {
        let (mut files, mut paths) = (Vec::new(), vec![(path.to_owned(), 0)]);
        while let Some((path, depth)) = paths.pop() {
            if path.join(LOG_FOLDER).is_dir() {
                files.extend(
                    of_table(&path)
                        .await
                        .with_context(|| path.display().to_string())?,
                );
            } else if path.is_dir() {
                ensure!(
                    depth < MAX_DEPTH,
                    "{} is nested too deep to be part of a lake",
                    path.display()
                );
                for entry in path.read_dir()? {
                    paths.push((entry?.path(), depth + 1));
                }
            } else if path
                .extension()
                .is_some_and(|it| it.eq_ignore_ascii_case("parquet"))
            {
                let deleted = Vec::new();
                files.push(LakeFile { path, deleted });
            }
        }
        Ok(files)
    })
}

async fn of_table(folder: &Path) -> anyhow::Result<Vec<LakeFile>> {
    let folder = folder.canonicalize()?;
    let (root, name) = (
        folder.parent(),
        folder.file_name().and_then(|it| it.to_str()),
    );
    let (root, name) = root.zip(name).context("a table's folder needs a name")?;
    let store = Store::open(&LakePlace::Folder(root.into()), Duration::ZERO)?.for_topic(name);
    let log = Log::load(&store).await?.context("its Delta log is empty")?;
    let files = log.files(None).await?.into_iter().map(|file| {
        Ok(LakeFile {
            path: root.join(file.path(&store)?),
            deleted: file.deleted,
        })
    });
    files.collect()
}

/// The types of some files' fields, where a type changes how a value is written: `"12"` comes back
/// from a `double` as `12`, and a timestamp in UTC.
#[derive(Clone, Default)]
pub struct StoredTypes(HashMap<String, Kind>);

impl StoredTypes {
    pub fn add(&mut self, file: &File) -> anyhow::Result<()> {
        for column in footer::columns(&ParquetMetaDataReader::new().parse_and_finish(file)?) {
            let is_plain = matches!(column.kind, Kind::String | Kind::Json | Kind::Boolean);
            let field = field_of(&column.name)
                .filter(|_| !is_plain && without_suffix(&column.name).is_none());
            if let Some(field) = field {
                let known = self.0.entry(field.to_owned());
                known
                    .and_modify(|it| it.extend(&column.kind))
                    .or_insert(column.kind);
            }
        }
        Ok(())
    }

    /// Appends the point as those files would give it back.
    pub fn write_as_stored(&self, point: &[u8], out: &mut Vec<u8>) {
        out.push(b'{');
        for (at, member) in members(point).enumerate() {
            out.extend((at > 0).then_some(b','));
            out.extend([b"\"", member.name, b"\":"].into_iter().flatten());
            match unescape(member.name).and_then(|name| self.0.get(&*name)) {
                Some(kind) if member.value != b"null" => write_as_stored(kind, member.value, out),
                _ => out.extend_from_slice(member.value),
            }
        }
        out.push(b'}');
    }
}
