//! One table's part in a flush, whatever the table's format: its columns, and its files.

use anyhow::ensure;
use async_trait::async_trait;
use parking_lot::Mutex;
use sdp_engine::connection::Written;

use super::columns::{Columns, Declared, GENERATED, NUMBER, STREAM, Survey, TIME, column_of};
use super::encode::{Encoded, Job, Layout, Outcome, encode};
use super::gather::{Gathered, TableRows};
use super::limits::Limits;
use super::store::Store;
use crate::kind::Kind;

/// How often in a row a writer may be outrun before it backs off.
pub const MAX_RACES: u64 = 50;
pub const OUTRUN: &str = "this write keeps conflicting with other writers to the lake";
const RACE_PAUSE_MS: u64 = 40;

/// Keeps writers that have met from meeting again. It grows with the races that were lost.
pub async fn pause_after(races: u64) {
    if races > 0 {
        let pause = fastrand::u64(..=races * RACE_PAUSE_MS);
        tokio::time::sleep(std::time::Duration::from_millis(pause)).await;
    }
}

pub struct Flush<'a> {
    pub store: &'a Store,
    pub rows: &'a TableRows,
    pub gathered: &'a Gathered,
    pub limits: &'a Limits,
    pub declared: Declared<'a>,
    pub key_fields: &'a [String],
    pub time_fields: &'a [String],
    /// A replay's points may be delivered live at the same time.
    pub is_replay: bool,
    pub written: &'a Mutex<Written>,
}

/// Adds to a table's columns those that are wanted.
pub type Extend<'a> = &'a (dyn Fn(Columns) -> anyhow::Result<Columns> + Sync);

/// Where a table's columns are on record.
#[async_trait]
pub trait Catalog: Send {
    /// Its type for integers that need all 64 bits.
    const UNSIGNED: Kind;

    /// Returns the columns that files may now be written with. `extend` may be called again, if
    /// another writer has added some meanwhile.
    async fn settle(
        &mut self,
        store: &Store,
        declared: &Declared<'_>,
        extend: Extend<'_>,
    ) -> anyhow::Result<Columns>;
}

impl Flush<'_> {
    /// Adds the columns that are known to be needed without a look at the points. Those that we
    /// generate come after a new table's own, which do take a look.
    pub fn provide(&self, mut columns: Columns, unsigned: &Kind) -> anyhow::Result<Columns> {
        for declared in self.declared.all() {
            column_of(&declared.name).inspect(|name| columns.add(name, &declared.kind));
        }
        if columns.find(TIME).is_none() {
            columns = self.survey(&columns, unsigned)?;
        }
        for (name, kind) in &GENERATED {
            if [TIME, STREAM, NUMBER].contains(name) || self.rows.generated.contains(name) {
                columns.add(name, kind);
            }
        }
        Ok(columns)
    }

    fn survey(&self, columns: &Columns, unsigned: &Kind) -> anyhow::Result<Columns> {
        let mut survey = Survey::new(columns);
        for spool in self.rows.spools() {
            spool.for_all(&self.gathered.overflow, |entry| survey.add(entry.point))?;
        }
        Ok(survey.finish(self.key_fields, unsigned))
    }

    /// `added` of the flush's rows were new to the table.
    pub fn count_repeated(&self, added: u64) {
        let all: usize = self.rows.streams.values().map(|it| it.keys.len()).sum();
        self.written.lock().repeated_points += (all as u64).saturating_sub(added);
    }
}

/// Makes a flush's files. Most flushes need no new column, so points are surveyed only once a
/// value is found to have none.
pub struct Files {
    pub columns: Columns,
    pub layout: Layout,
}

impl Files {
    pub async fn begin<C: Catalog>(flush: &Flush<'_>, catalog: &mut C) -> anyhow::Result<Self> {
        let provide = |columns| flush.provide(columns, &C::UNSIGNED);
        let columns = catalog
            .settle(flush.store, &flush.declared, &provide)
            .await?;
        Ok(Self {
            layout: Layout::new(&columns, false),
            columns,
        })
    }

    /// `None` if the job has no rows.
    pub async fn next<C: Catalog>(
        &mut self,
        flush: &Flush<'_>,
        catalog: &mut C,
        job: &Job<'_>,
    ) -> anyhow::Result<Option<Box<Encoded>>> {
        loop {
            // Lets a command in between files.
            tokio::task::yield_now().await;
            match encode(job, &mut self.layout, flush.limits)? {
                Outcome::File(file) => return Ok(Some(file)),
                Outcome::NoRows => return Ok(None),
                Outcome::ColumnLacking => {}
            }
            ensure!(
                !self.layout.is_complete,
                "a field cannot have its own column, and the lake's _sdp_rest column, which would \
                 hold it, was made by another program; rewrite the lake"
            );
            let survey =
                |columns| flush.survey(&flush.provide(columns, &C::UNSIGNED)?, &C::UNSIGNED);
            let columns = catalog
                .settle(flush.store, &flush.declared, &survey)
                .await?;
            self.layout = Layout::new(&columns, columns == self.columns);
            self.columns = columns;
        }
    }
}
