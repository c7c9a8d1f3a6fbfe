//! Where the lake's files go. Paths are relative to its root, and have slashes.

mod bucket;
mod contents;
mod denied;
mod folder;
mod listed;
mod transport;

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use object_store::ObjectStore;
use object_store::local::LocalFileSystem;
use object_store::prefix::PrefixStore;

use self::bucket::Bucket;
pub(super) use self::bucket::without_secrets;
pub(super) use self::contents::Contents;
pub(super) use self::denied::Denied;
pub(super) use self::listed::{Filter, Listed};
use crate::LakePlace;

pub(super) struct Store {
    backend: Arc<Backend>,
    /// The folder of the table that it is for. It is empty for the lake as a whole.
    pub topic: String,
}

enum Backend {
    Folder(PathBuf),
    Bucket(Bucket),
}

impl Store {
    /// A request fails once it has made no progress for `patience`.
    pub fn open(place: &LakePlace, patience: Duration) -> anyhow::Result<Self> {
        let backend = match place {
            LakePlace::Folder(path) => Backend::Folder(std::path::absolute(path)?),
            LakePlace::S3 { prefix, .. } | LakePlace::Azure { prefix, .. } => {
                Backend::Bucket(Bucket::open(place, prefix, patience)?)
            }
        };
        Ok(Self {
            backend: backend.into(),
            topic: String::new(),
        })
    }

    pub fn for_topic(&self, topic: &str) -> Self {
        Self {
            backend: self.backend.clone(),
            topic: topic.to_owned(),
        }
    }

    /// The path of something below the topic's folder.
    pub fn path(&self, inner: &str) -> String {
        format!("{}/{inner}", self.topic)
    }

    /// As [`Self::path`], for one that the lake itself gives. `None` if it leads elsewhere.
    pub fn path_within(&self, inner: &str) -> Option<String> {
        let is_within = inner
            .split('/')
            .all(|part| !matches!(part, "" | "." | ".."));
        is_within.then(|| self.path(inner))
    }

    /// The reverse of [`Self::path`].
    pub fn inner<'a>(&self, path: &'a str) -> &'a str {
        let inner = path.strip_prefix(&self.topic);
        inner.and_then(|it| it.strip_prefix('/')).unwrap_or(path)
    }

    /// For a library: a client whose root is the topic's folder.
    pub fn client(&self) -> anyhow::Result<Arc<dyn ObjectStore>> {
        match &*self.backend {
            Backend::Folder(root) => {
                // The library takes no path with `..` in it.
                let folder =
                    object_store::path::Path::from_filesystem_path(root.join(&self.topic))?;
                let files = LocalFileSystem::new().with_fsync(true);
                Ok(Arc::new(PrefixStore::new(files, folder)))
            }
            Backend::Bucket(bucket) => bucket.client_within(&self.topic),
        }
    }

    /// Whether files could be written, as far as can be told without writing one.
    pub async fn check(&self) -> anyhow::Result<()> {
        match &*self.backend {
            Backend::Folder(root) => folder::check(&root.join(&self.topic)),
            Backend::Bucket(bucket) => bucket.list(&self.topic).await.map(drop),
        }
    }

    /// The names of the files in `folder`, all of them durable.
    pub async fn list(&self, folder: &str) -> anyhow::Result<Vec<String>> {
        match &*self.backend {
            Backend::Folder(root) => folder::list(&root.join(folder)),
            Backend::Bucket(bucket) => bucket.list(folder).await,
        }
    }

    pub async fn has_files(&self, folder: &str) -> anyhow::Result<bool> {
        match &*self.backend {
            Backend::Folder(root) => folder::has_files(&root.join(folder)),
            Backend::Bucket(bucket) => bucket.has_files(folder).await,
        }
    }

    /// The Parquet files at any depth in `folder` that `keeps` picks, the newest first. What has a
    /// dot or an underscore in front is some tool's own, and no part of the table.
    pub async fn files(&self, folder: &str, keeps: Filter<'_>) -> anyhow::Result<Vec<Listed>> {
        let keeps = &|file: &Listed| {
            let is_hidden = self
                .inner(&file.path)
                .split('/')
                .any(|it| it.starts_with(['.', '_']));
            file.path.ends_with(".parquet") && !is_hidden && keeps(file)
        };
        let mut files = match &*self.backend {
            Backend::Folder(root) => folder::list_deep(root, folder, keeps)?,
            Backend::Bucket(bucket) => bucket.list_deep(folder, keeps).await?,
        };
        files.sort_unstable_by(|a, b| (b.modified, &b.path).cmp(&(a.modified, &a.path)));
        Ok(files)
    }

    /// A run that was killed may have named a file without syncing `folder`. In a bucket, what can
    /// be seen is durable.
    pub fn make_durable(&self, folder: &str) -> anyhow::Result<()> {
        match &*self.backend {
            Backend::Folder(root) => folder::make_durable(&root.join(folder)),
            Backend::Bucket(_) => Ok(()),
        }
    }

    /// The last `bytes` of a file, or all of a shorter one. `None` if there is none.
    pub async fn read_end(&self, path: &str, bytes: u64) -> anyhow::Result<Option<Bytes>> {
        match &*self.backend {
            Backend::Folder(root) => folder::read_end(&root.join(path), bytes),
            Backend::Bucket(bucket) => bucket.read_end(path, bytes).await,
        }
    }

    /// `None` if there is no such file.
    pub async fn size(&self, path: &str) -> anyhow::Result<Option<u64>> {
        match &*self.backend {
            Backend::Folder(root) => folder::size(&root.join(path)),
            Backend::Bucket(bucket) => bucket.size(path).await,
        }
    }

    /// `range` is within the file, and not empty.
    pub async fn read_range(&self, path: &str, range: Range<u64>) -> anyhow::Result<Bytes> {
        match &*self.backend {
            Backend::Folder(root) => folder::read_range(&root.join(path), range),
            Backend::Bucket(bucket) => bucket.read_range(path, range).await,
        }
    }

    /// Returns once the copy is durable.
    pub async fn copy(&self, from: &str, to: &str) -> anyhow::Result<()> {
        match &*self.backend {
            Backend::Folder(root) => folder::copy(&root.join(from), &root.join(to)),
            Backend::Bucket(bucket) => bucket.copy(from, to).await,
        }
    }

    /// Returns once the file is durable. It replaces one of the same name.
    pub async fn put(&self, path: &str, contents: &Contents) -> anyhow::Result<()> {
        self.write(path, contents, true).await.map(drop)
    }

    /// As [`Self::put`], but returns false if there is such a file.
    pub async fn create(&self, path: &str, contents: &Contents) -> anyhow::Result<bool> {
        self.write(path, contents, false).await
    }

    async fn write(
        &self,
        path: &str,
        contents: &Contents,
        may_replace: bool,
    ) -> anyhow::Result<bool> {
        match &*self.backend {
            Backend::Folder(root) => folder::write(&root.join(path), contents, may_replace),
            Backend::Bucket(bucket) => bucket.write(path, contents, may_replace).await,
        }
    }
}
