//! A lake as one side of a comparison.

pub(super) use self::built::{as_stored_in, read};

#[cfg(feature = "parquet")]
mod built {
    use std::fs::File;
    use std::path::Path;
    use std::rc::Rc;

    use anyhow::{Context, ensure};
    use sdp_lake::{LakeFile, StoredTypes};

    use super::super::summary::{AsStored, Summary};
    use crate::host::block_on;

    fn for_each_file(
        lake: &Path,
        mut take: impl FnMut(File, &[u64]) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let files = block_on(sdp_lake::files(lake))?;
        ensure!(
            !files.is_empty(),
            "{} holds no .parquet file",
            lake.display()
        );
        files.iter().try_for_each(|LakeFile { path, deleted }| {
            let file = File::open(path).map_err(anyhow::Error::from);
            (file.and_then(|file| take(file, deleted))).with_context(|| path.display().to_string())
        })
    }

    /// A lake gives `"12"` back as 12, so both sides are compared as these lakes would store them.
    pub fn as_stored_in(lakes: &[&Path]) -> anyhow::Result<AsStored> {
        let mut types = StoredTypes::default();
        for lake in lakes {
            for_each_file(lake, |file, _| types.add(&file))?;
        }
        Ok(Rc::new(move |point, out| types.write_as_stored(point, out)))
    }

    pub fn read(lake: &Path, summary: &mut Summary) -> anyhow::Result<()> {
        for_each_file(lake, |file, deleted| {
            let (mut index, mut inexact) = (0, None);
            sdp_lake::rows(file, &mut |row| {
                if deleted.binary_search(&index).is_err() {
                    summary.add_point(row.point);
                    inexact = inexact.take().or(row.inexact.map(String::from));
                }
                index += 1;
                Ok(())
            })?;
            inexact.map_or(Ok(()), |column| {
                anyhow::bail!(
                    "a row's {column:?} has no exact form in JSON; cast that column to text"
                )
            })
        })
    }
}

#[cfg(not(feature = "parquet"))]
mod built {
    use std::path::Path;

    use super::super::summary::{AsStored, Summary};

    const NEEDS_FEATURE: &str = "this build cannot read Parquet; install a package, or build with \
                         the `parquet` feature";

    pub fn as_stored_in(_: &[&Path]) -> anyhow::Result<AsStored> {
        anyhow::bail!(NEEDS_FEATURE)
    }

    pub fn read(_: &Path, _: &mut Summary) -> anyhow::Result<()> {
        anyhow::bail!(NEEDS_FEATURE)
    }
}
