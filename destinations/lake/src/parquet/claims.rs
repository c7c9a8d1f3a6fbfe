//! Numbered notes in the lake, by which its writers agree. Each is created only if it is absent,
//! so whoever makes the next has seen all that came before.
//!
//! They lie beside the topic's folder, as some readers refuse one that holds anything but Parquet.

use anyhow::Context;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::store::Store;

const MAX_CLAIM_BYTES: u64 = 16 << 20;

pub struct Claims<'a> {
    store: &'a Store,
    pub folder: String,
}

impl<'a> Claims<'a> {
    pub fn new(store: &'a Store, name: &str) -> Self {
        Self {
            store,
            folder: format!(".sdp/{}/{name}", store.topic),
        }
    }

    fn path(&self, number: u64) -> String {
        format!("{}/{number:08}.json", self.folder)
    }

    /// In ascending order.
    pub async fn numbers(&self) -> anyhow::Result<Vec<u64>> {
        let names = self.store.list(&self.folder).await?;
        let number = |name: &String| name.strip_suffix(".json")?.parse::<u32>().ok();
        let mut numbers: Vec<u64> = names.iter().filter_map(number).map(u64::from).collect();
        numbers.sort_unstable();
        Ok(numbers)
    }

    pub async fn read<T: DeserializeOwned>(&self, number: u64) -> anyhow::Result<Option<T>> {
        let path = self.path(number);
        let text = self.store.read_end(&path, MAX_CLAIM_BYTES).await?;
        let claim = text.map(|text| serde_json::from_slice(&text)).transpose();
        claim.with_context(|| {
            format!("{path} in the lake is damaged; restore it, or delete its folder")
        })
    }

    pub async fn has(&self, number: u64) -> anyhow::Result<bool> {
        Ok(self.store.size(&self.path(number)).await?.is_some())
    }

    /// Returns false if another writer was first.
    pub async fn make(&self, number: u64, claim: &impl Serialize) -> anyhow::Result<bool> {
        self.store
            .create(&self.path(number), &serde_json::to_vec(claim)?.into())
            .await
    }
}

pub fn next_after(numbers: &[u64]) -> u64 {
    numbers.last().map_or(0, |last| last + 1)
}
