//! Where the types are on record: in the lake, with a copy in the queue folder for a store that
//! may not be read.

use std::path::PathBuf;

use anyhow::bail;
use async_trait::async_trait;
use sdp_storage::OsDisk;
use sdp_storage::state_file::{StateFile, kinds};
use serde::{Deserialize, Serialize};

use crate::kind::{Column, Kind};
use crate::parquet::claims::{Claims, next_after};
use crate::parquet::columns::{Columns, Declared};
use crate::parquet::existing;
use crate::parquet::flush::{Catalog, Extend, MAX_RACES, OUTRUN};
use crate::parquet::store::{Denied, Store};

const FOLDER: &str = "columns";

#[derive(Default, PartialEq, Serialize, Deserialize)]
struct Local {
    /// The lake has them all on record.
    is_shared: bool,
    columns: Vec<Column>,
}

pub struct Record {
    local_file: StateFile,
    /// `None` if there is no such file, or it cannot be used.
    local: Option<Local>,
    claimed: Columns,
    /// The claims that those are from.
    numbers: Vec<u64>,
    /// Why the lake could not be the record in the latest flush.
    pub denied: Option<Denied>,
}

impl Record {
    pub fn new(local_file: PathBuf) -> Self {
        let local_file = StateFile::at(&kinds::LAKE_COLUMNS, local_file);
        let local = local_file
            .read(&OsDisk)
            .inspect_err(|unusable| tracing::warn!("{unusable}"));
        Self {
            local: local.ok().flatten(),
            local_file,
            claimed: Columns::default(),
            numbers: Vec::new(),
            denied: None,
        }
    }

    /// The columns that the lake has on record. Fails with [`Denied`] if it may not be read.
    pub async fn claimed(store: &Store) -> anyhow::Result<Columns> {
        Self::try_reading(store).await?;
        let (claims, mut columns) = (Claims::new(store, FOLDER), Columns::default());
        for number in claims.numbers().await? {
            columns.add_all(
                &claims
                    .read::<Vec<Column>>(number)
                    .await?
                    .unwrap_or_default(),
            );
        }
        Ok(columns)
    }

    /// Fails with [`Denied`] if the store may not be read.
    async fn try_reading(store: &Store) -> anyhow::Result<()> {
        Claims::new(store, FOLDER)
            .read::<Vec<Column>>(0)
            .await
            .map(drop)
    }

    async fn claim(
        &mut self,
        store: &Store,
        declared: &Declared<'_>,
        extend: Extend<'_>,
    ) -> anyhow::Result<()> {
        let claims = Claims::new(store, FOLDER);
        let is_unshared = self.local.as_ref().is_some_and(|local| !local.is_shared);
        for _ in 0..MAX_RACES {
            self.catch_up(&claims).await?;
            let mut wanted = self.claimed.clone();
            if self.numbers.is_empty() || is_unshared {
                Self::try_reading(store).await?;
                wanted.add_all(&existing::read(store, declared).await?);
            }
            let wanted = extend(wanted)?;
            let new = Vec::from_iter(wanted.changed_since(&self.claimed));
            let number = next_after(&self.numbers);
            if new.is_empty() {
                return Ok(());
            }
            if claims.make(number, &new).await? {
                self.numbers.push(number);
                self.claimed = wanted;
                return Ok(());
            }
        }
        bail!(OUTRUN)
    }

    async fn catch_up(&mut self, claims: &Claims<'_>) -> anyhow::Result<()> {
        let numbers = claims.numbers().await?;
        if !numbers.starts_with(&self.numbers) {
            (self.claimed, self.numbers) = Default::default();
        }
        for &number in &numbers[self.numbers.len()..] {
            let columns: Option<Vec<Column>> = claims.read(number).await?;
            self.claimed.add_all(&columns.unwrap_or_default());
            self.numbers.push(number);
        }
        Ok(())
    }
}

#[async_trait]
impl Catalog for Record {
    const UNSIGNED: Kind = Kind::Unsigned;

    /// Returns once the types are durable.
    async fn settle(
        &mut self,
        store: &Store,
        declared: &Declared<'_>,
        extend: Extend<'_>,
    ) -> anyhow::Result<Columns> {
        let claimed = self.claim(store, declared, extend).await;
        self.denied = claimed.err().map(anyhow::Error::downcast).transpose()?;
        let mut columns = self.claimed.clone();
        if self.denied.is_some() {
            (self.local.iter()).for_each(|local| columns.add_all(&local.columns));
            columns = extend(columns)?;
        }
        let local = Local {
            is_shared: self.denied.is_none(),
            columns: columns.all.clone(),
        };
        if self.local.as_ref() != Some(&local) {
            match self.local_file.write(&OsDisk, &local) {
                Err(error) if self.denied.is_some() => return Err(error.into()),
                // The queue's disk may be full, and only a flush can make room there.
                _ => self.local = Some(local),
            }
        }
        Ok(columns)
    }
}
