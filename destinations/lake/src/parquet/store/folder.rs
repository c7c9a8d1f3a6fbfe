//! A lake on a local or mounted file system.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::Path;

use anyhow::{Context, anyhow};
use bytes::Bytes;
use rustix::fs::{Access, AtFlags, CWD, Mode, OFlags, access, linkat};

use super::contents::Contents;
use super::denied::Denied;
use super::listed::{Filter, Listed};

/// Below a topic are the year, the month and the day.
const MAX_DEPTH: usize = 5;

pub(super) fn check(dir: &Path) -> anyhow::Result<()> {
    let existing = dir.ancestors().find(|dir| dir.exists()).unwrap_or(dir);
    access(existing.join("."), Access::WRITE_OK)
        .with_context(|| format!("cannot write to {}", existing.display()))
}

pub(super) fn list(dir: &Path) -> anyhow::Result<Vec<String>> {
    let listed = fs::read_dir(dir).and_then(|entries| {
        let names = entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
        let names: io::Result<_> = names.collect();
        // A run that was killed may have renamed a file without syncing its name.
        sync_names(dir).and(names)
    });
    Ok(found(listed, dir)?.unwrap_or_default())
}

pub(super) fn has_files(dir: &Path) -> anyhow::Result<bool> {
    Ok(found(fs::read_dir(dir), dir)?.is_some_and(|mut entries| entries.next().is_some()))
}

pub(super) fn make_durable(dir: &Path) -> anyhow::Result<()> {
    found(sync_names(dir), dir).map(drop)
}

pub(super) fn list_deep(
    root: &Path,
    folder: &str,
    keeps: Filter<'_>,
) -> anyhow::Result<Vec<Listed>> {
    let (mut files, mut folders) = (Vec::new(), vec![folder.to_owned()]);
    while let Some(folder) = folders.pop() {
        let dir = root.join(&folder);
        for entry in found(fs::read_dir(&dir), &dir)?.into_iter().flatten() {
            let path = format!("{folder}/{}", entry?.file_name().to_string_lossy());
            match found(root.join(&path).metadata(), &dir)? {
                Some(it) if it.is_file() => {
                    let (bytes, modified) = (it.len(), it.modified()?);
                    files.extend(
                        Some(Listed {
                            path,
                            bytes,
                            modified,
                        })
                        .filter(keeps),
                    );
                }
                Some(it) if it.is_dir() && path.matches('/').count() < MAX_DEPTH => {
                    folders.push(path)
                }
                _ => {}
            }
        }
    }
    Ok(files)
}

pub(super) fn read_end(path: &Path, bytes: u64) -> anyhow::Result<Option<Bytes>> {
    let read = File::open(path).and_then(|mut file| {
        let mut end = Vec::new();
        file.seek(SeekFrom::Start(
            file.metadata()?.len().saturating_sub(bytes),
        ))?;
        file.take(bytes).read_to_end(&mut end)?;
        Ok(end.into())
    });
    found(read, path)
}

pub(super) fn size(path: &Path) -> anyhow::Result<Option<u64>> {
    found(path.metadata().map(|metadata| metadata.len()), path)
}

pub(super) fn read_range(path: &Path, range: Range<u64>) -> anyhow::Result<Bytes> {
    let mut bytes = vec![0; usize::try_from(range.end - range.start)?];
    let read = File::open(path).and_then(|file| file.read_exact_at(&mut bytes, range.start));
    read.map_err(|error| explain(&error, format!("cannot read {}", path.display())))?;
    Ok(bytes.into())
}

/// A second name takes no space, and serves as well, since no file is changed in place.
/// An earlier copy stays as it is.
pub(super) fn copy(from: &Path, to: &Path) -> anyhow::Result<()> {
    change_folder_of(to, |dir| {
        let copied = fs::hard_link(from, to).or_else(|error| match error.kind() {
            ErrorKind::AlreadyExists => Err(error),
            _ => copy_whole(dir, File::open(from)?, to),
        });
        match copied {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
            copied => copied,
        }
    })
}

/// The copy gets its name only once it is whole, since the original is then given up.
fn copy_whole(dir: &Path, mut contents: impl Read, to: &Path) -> io::Result<()> {
    named_draft(dir, |mut draft| {
        io::copy(&mut contents, &mut draft).map(drop)
    })?
    .persist_noclobber(to)?;
    Ok(())
}

/// Returns false if there is such a file, and it may not be replaced.
pub(super) fn write(path: &Path, contents: &Contents, may_replace: bool) -> anyhow::Result<bool> {
    change_folder_of(path, |dir| match write_whole(dir, path, contents) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            if may_replace {
                named_draft(dir, |draft| contents.copy_to(draft))?.persist(path)?;
            }
            Ok(may_replace)
        }
        written => written.map(|()| true),
    })
}

/// Makes the folder that `path` is in, lets `change` add to it, and syncs it.
fn change_folder_of<T>(
    path: &Path,
    change: impl FnOnce(&Path) -> io::Result<T>,
) -> anyhow::Result<T> {
    let dir = path.parent().unwrap_or(path);
    let written = fs::create_dir_all(dir).and_then(|()| {
        let outcome = change(dir)?;
        sync_names(dir).map(|()| outcome)
    });
    let advice = || {
        format!(
            "check the space in {}, and that the service may write there",
            dir.display()
        )
    };
    written.map_err(|error| explain(&error, advice()))
}

/// Polars refuses a folder in which a crash has left a draft, so where it can, that has no name.
fn write_whole(dir: &Path, path: &Path, contents: &Contents) -> io::Result<()> {
    let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
    if let Ok(draft) = rustix::fs::open(dir, flags, Mode::from(0o666)).map(File::from) {
        contents.copy_to(&draft)?;
        draft.sync_all()?;
        let unnamed = format!("/proc/self/fd/{}", draft.as_raw_fd());
        return Ok(linkat(CWD, unnamed, CWD, path, AtFlags::SYMLINK_FOLLOW)?);
    }
    Ok(named_draft(dir, |draft| contents.copy_to(draft))?
        .persist_noclobber(path)
        .map(drop)?)
}

fn named_draft(
    dir: &Path,
    fill: impl FnOnce(&File) -> io::Result<()>,
) -> io::Result<tempfile::NamedTempFile> {
    let draft = tempfile::Builder::new()
        .suffix(".tmp")
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(dir)?;
    fill(draft.as_file())?;
    draft.as_file().sync_all().map(|()| draft)
}

fn found<T>(outcome: io::Result<T>, path: &Path) -> anyhow::Result<Option<T>> {
    match outcome {
        Ok(value) => Ok(Some(value)),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(explain(&error, format!("cannot read {}", path.display()))),
    }
}

fn explain(error: &io::Error, context: String) -> anyhow::Error {
    let text = format!("{context}: {error}");
    match error.kind() {
        ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem => Denied(text).into(),
        _ => anyhow!(text),
    }
}

/// Syncs `dir`, and above it every folder that this user could have added to.
fn sync_names(dir: &Path) -> io::Result<()> {
    let is_writable = |dir: &&Path| access(*dir, Access::WRITE_OK).is_ok();
    (dir.ancestors().take_while(is_writable)).try_for_each(|dir| File::open(dir)?.sync_all())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_copy_harms_neither_the_file_nor_the_first_copy() {
        let dir = tempfile::tempdir().unwrap();
        let (file, kept) = (dir.path().join("file"), dir.path().join("kept"));
        fs::write(&file, "rows").unwrap();
        copy(&file, &kept).unwrap();
        copy(&file, &kept).unwrap();
        assert_eq!(fs::read(&file).unwrap(), b"rows");

        write(&file, &b"emptied".to_vec().into(), true).unwrap();
        copy(&file, &kept).unwrap();
        assert_eq!(fs::read(&kept).unwrap(), b"rows");
    }

    #[test]
    fn a_copy_without_a_hard_link_is_whole_or_absent_and_replaces_none() {
        let dir = tempfile::tempdir().unwrap();
        let (dir, kept) = (dir.path(), dir.path().join("kept"));
        // A folder can be opened, but reading it fails.
        let failing_half_way = Read::chain(&b"ro"[..], File::open(dir).unwrap());
        copy_whole(dir, failing_half_way, &kept).unwrap_err();
        assert_eq!(fs::read_dir(dir).unwrap().count(), 0);

        copy_whole(dir, &b"rows"[..], &kept).unwrap();
        let second = copy_whole(dir, &b"emptied"[..], &kept).unwrap_err();
        assert_eq!(second.kind(), ErrorKind::AlreadyExists);
        assert_eq!(fs::read(&kept).unwrap(), b"rows");
    }
}
