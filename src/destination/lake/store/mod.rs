//! Where a topic's files go.

mod bucket;
mod folder;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;

use self::bucket::Bucket;
use super::LakePlace;

pub(crate) struct Store(Backend);

enum Backend {
    Folder(PathBuf),
    Bucket(Bucket),
}

impl Store {
    pub fn open(place: &LakePlace, topic: &str, timeout: Duration) -> anyhow::Result<Self> {
        Ok(Self(match place {
            LakePlace::Folder(path) => Backend::Folder(std::path::absolute(path.join(topic))?),
            _ => Backend::Bucket(Bucket::open(place, topic, timeout)?),
        }))
    }

    /// Whether files could be written, as far as can be told without writing one.
    pub async fn check(&self) -> anyhow::Result<()> {
        match &self.0 {
            Backend::Folder(root) => {
                let existing = root.ancestors().find(|dir| dir.exists()).unwrap_or(root);
                let refused = || format!("cannot write to {}", existing.display());
                rustix::fs::access(existing.join("."), rustix::fs::Access::WRITE_OK)
                    .with_context(refused)
            }
            Backend::Bucket(bucket) => bucket.list("").await.map(drop),
        }
    }

    /// The names of the files in `folder`, all of them durable.
    pub(super) async fn list(&self, folder: &str) -> anyhow::Result<Vec<String>> {
        match &self.0 {
            Backend::Folder(root) => {
                let dir = root.join(folder);
                folder::list(&dir).with_context(|| format!("cannot read {}", dir.display()))
            }
            Backend::Bucket(bucket) => bucket.list(folder).await,
        }
    }

    /// Returns once the file is durable. Where it cannot appear at once, it starts as `draft`.
    pub(super) async fn put(
        &self,
        folder: &str,
        name: &str,
        draft: &str,
        file: Vec<u8>,
    ) -> anyhow::Result<()> {
        match &self.0 {
            Backend::Folder(root) => {
                let dir = root.join(folder);
                folder::put(&dir, name, draft, &file).with_context(|| {
                    format!(
                        "check the space in {}, and that the service may write there",
                        dir.display()
                    )
                })
            }
            Backend::Bucket(bucket) => bucket.put(folder, name, file).await,
        }
    }
}
