//! Where the types are on record: in the lake, with a copy in the queue folder for a store that
//! may not be read.

use std::path::PathBuf;

use anyhow::bail;
use sdp_storage::OsDisk;
use sdp_storage::state_file::{StateFile, kinds};
use serde::{Deserialize, Serialize};

use super::{Column, Columns, Declared, Survey, existing};
use crate::parquet::claims::{Claims, MAX_RACES, OUTRUN, next_after};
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
        }
    }

    /// Fails with [`Denied`] if the store may not be read.
    pub async fn try_reading(store: &Store) -> anyhow::Result<()> {
        Claims::new(store, FOLDER)
            .read::<Vec<Column>>(0)
            .await
            .map(drop)
    }

    /// The columns for a flush's files, once their types are durable. With them comes why the lake
    /// could not be the record, if so.
    pub async fn settle(
        &mut self,
        store: &Store,
        survey: &Survey,
        declared: &Declared<'_>,
    ) -> anyhow::Result<(Columns, Option<Denied>)> {
        let (columns, denied) = match self.claim(store, survey, declared).await {
            Ok(()) => (self.claimed.clone(), None),
            Err(error) => {
                let (denied, mut columns) = (error.downcast::<Denied>()?, self.claimed.clone());
                self.local
                    .iter()
                    .for_each(|local| columns.add_all(&local.columns));
                columns.provide_for(survey, declared);
                (columns, Some(denied))
            }
        };
        let local = Local {
            is_shared: denied.is_none(),
            columns: columns.all.clone(),
        };
        if self.local.as_ref() != Some(&local) {
            match self.local_file.write(&OsDisk, &local) {
                Err(error) if denied.is_some() => return Err(error.into()),
                // The queue's disk may be full, and only a flush can make room there.
                _ => self.local = Some(local),
            }
        }
        Ok((columns, denied))
    }

    async fn claim(
        &mut self,
        store: &Store,
        survey: &Survey,
        declared: &Declared<'_>,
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
            wanted.provide_for(survey, declared);
            let (new, number) = (
                &wanted.all[self.claimed.all.len()..],
                next_after(&self.numbers),
            );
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
