//! Where the lake's files go. Paths are relative to its root, and have slashes.

mod bucket;
mod denied;
mod folder;

use std::ops::Range;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use bytes::Bytes;

use self::bucket::Bucket;
pub(super) use self::denied::Denied;
use crate::LakePlace;

pub(super) struct Store {
    backend: Backend,
    pub topic: String,
}

enum Backend {
    Folder(PathBuf),
    Bucket(Bucket),
}

impl Store {
    pub fn open(place: &LakePlace, topic: &str, timeout: Duration) -> anyhow::Result<Self> {
        let backend = match place {
            LakePlace::Folder(path) => Backend::Folder(std::path::absolute(path)?),
            _ => Backend::Bucket(Bucket::open(place, timeout)?),
        };
        Ok(Self {
            backend,
            topic: topic.to_owned(),
        })
    }

    /// Whether files could be written, as far as can be told without writing one.
    pub async fn check(&self) -> anyhow::Result<()> {
        match &self.backend {
            Backend::Folder(root) => folder::check(&root.join(&self.topic)),
            Backend::Bucket(bucket) => bucket.list(&self.topic).await.map(drop),
        }
    }

    /// The names of the files in `folder`, all of them durable.
    pub async fn list(&self, folder: &str) -> anyhow::Result<Vec<String>> {
        match &self.backend {
            Backend::Folder(root) => folder::list(&root.join(folder)),
            Backend::Bucket(bucket) => bucket.list(folder).await,
        }
    }

    /// The paths of the topic's Parquet files, the newest first.
    pub async fn all_files(&self) -> anyhow::Result<Vec<String>> {
        let mut files: Vec<(SystemTime, String)> = match &self.backend {
            Backend::Folder(root) => folder::list_deep(root, &self.topic)?,
            Backend::Bucket(bucket) => bucket.list_deep(&self.topic).await?,
        };
        files.retain(|(_, path)| path.ends_with(".parquet"));
        files.sort_unstable();
        Ok(files.into_iter().rev().map(|(_, path)| path).collect())
    }

    /// The last `bytes` of a durable file, or all of a shorter one. `None` if there is none.
    pub async fn read_end(&self, path: &str, bytes: u64) -> anyhow::Result<Option<Bytes>> {
        match &self.backend {
            Backend::Folder(root) => folder::read_end(&root.join(path), bytes),
            Backend::Bucket(bucket) => bucket.read_end(path, bytes).await,
        }
    }

    /// `None` if there is no such file.
    pub async fn size(&self, path: &str) -> anyhow::Result<Option<u64>> {
        match &self.backend {
            Backend::Folder(root) => folder::size(&root.join(path)),
            Backend::Bucket(bucket) => bucket.size(path).await,
        }
    }

    /// `range` is within the file, and not empty.
    pub async fn read_range(&self, path: &str, range: Range<u64>) -> anyhow::Result<Bytes> {
        match &self.backend {
            Backend::Folder(root) => folder::read_range(&root.join(path), range),
            Backend::Bucket(bucket) => bucket.read_range(path, range).await,
        }
    }

    /// Returns once the copy is durable.
    pub async fn copy(&self, from: &str, to: &str) -> anyhow::Result<()> {
        match &self.backend {
            Backend::Folder(root) => folder::copy(&root.join(from), &root.join(to)),
            Backend::Bucket(bucket) => bucket.copy(from, to).await,
        }
    }

    /// Returns once the file is durable. It replaces one of the same name.
    pub async fn put(&self, path: &str, contents: Bytes) -> anyhow::Result<()> {
        self.write(path, contents, true).await.map(drop)
    }

    /// As [`Self::put`], but returns false if there is such a file.
    pub async fn create(&self, path: &str, contents: Bytes) -> anyhow::Result<bool> {
        self.write(path, contents, false).await
    }

    async fn write(&self, path: &str, contents: Bytes, may_replace: bool) -> anyhow::Result<bool> {
        match &self.backend {
            Backend::Folder(root) => folder::write(&root.join(path), &contents, may_replace),
            Backend::Bucket(bucket) => bucket.write(path, contents, may_replace).await,
        }
    }
}
