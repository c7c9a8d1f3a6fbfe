//! A flush as one commit.
//!
//! 1. Read the latest version, and find which rows it lacks.
//! 2. Write those to files with new names, which no reader sees yet.
//! 3. Create the next version, which adds the files and any new columns.
//!
//! If another writer has made that version, it starts again. It keeps its files if the table still
//! lacks the same rows and can take their columns. Files that it gives up are left to a vacuum.

use std::collections::BTreeMap;

use anyhow::{bail, ensure};
use async_trait::async_trait;
use sdp_engine::connection::Written;
use tracing::warn;

use super::actions::{self, Actions};
use super::adopt;
use super::log::Log;
use super::look::Look;
use super::schema::{Schema, UNSIGNED};
use crate::kind::Kind;
use crate::parquet::columns::{Columns, Declared};
use crate::parquet::damaged::WHAT_FOLLOWS;
use crate::parquet::flush::{Catalog, Extend, Files, Flush, MAX_RACES, OUTRUN, pause_after};
use crate::parquet::held::Wanted;
use crate::parquet::names;
use crate::parquet::store::{Contents, Store};

#[derive(Default)]
pub struct DeltaTable {
    look: Look,
}

/// Files that are written, but not yet part of the table.
struct Prepared {
    /// For each stream, the rows that they leave out.
    left_out: Vec<Vec<bool>>,
    columns: Columns,
    paths: Vec<String>,
    /// The actions that add them.
    adds: Contents,
    rows: u64,
    written: Written,
}

/// New columns need no claim: they are committed together with their files.
struct Uncommitted(Columns);

#[async_trait]
impl Catalog for Uncommitted {
    const UNSIGNED: Kind = UNSIGNED;

    async fn settle(
        &mut self,
        _: &Store,
        _: &Declared<'_>,
        extend: Extend<'_>,
    ) -> anyhow::Result<Columns> {
        self.0 = extend(self.0.clone())?;
        Ok(self.0.clone())
    }
}

impl DeltaTable {
    /// Returns the table's columns. `None` if there is no table yet, and an error if we cannot write to it.
    pub async fn columns(store: &Store) -> anyhow::Result<Option<Columns>> {
        Ok(load(store).await?.map(|(_, schema)| schema.columns))
    }

    /// Returns the table's columns.
    pub async fn write(&mut self, flush: &Flush<'_>) -> anyhow::Result<Columns> {
        let (store, mut earlier) = (flush.store, None::<Prepared>);
        for races in 0..MAX_RACES {
            pause_after(races).await;
            let Some((log, schema)) = load(store).await? else {
                adopt::create(flush).await?;
                continue;
            };
            let mut streams = Wanted::all(flush);
            let broken = self
                .look
                .leave_out_held(flush, (&log, &schema), &mut streams)
                .await?;
            let prepared = match earlier
                .take()
                .filter(|it| it.suits(&streams, &schema.columns))
            {
                Some(prepared) => prepared,
                None => Prepared::write(flush, &streams, &schema.columns).await?,
            };
            if prepared.paths.is_empty() && broken.is_empty() {
                flush.count_repeated(0);
                return Ok(schema.columns);
            }
            if !prepared.exist(store).await? {
                continue;
            }
            let (mut actions, mut columns) = (Actions::new(flush.limits), schema.columns.clone());
            actions.push(&actions::commit_info("WRITE"))?;
            columns.add_all(&prepared.columns.all);
            if columns != schema.columns {
                actions.push(&schema.action_for(&columns))?;
            }
            for (application, version) in fresh_from_after(&streams) {
                actions.push(&actions::transaction(&application, version))?;
            }
            (broken.iter()).try_for_each(|it| actions.push(&actions::remove(&it.url_path)))?;
            actions.append(&prepared.adds)?;
            let version = log.version() + 1;
            if !actions::commit(store, version, &actions.finish()?).await? {
                earlier = Some(prepared);
                continue;
            }
            flush.written.lock().damaged_files += broken.len() as u64;
            for file in broken {
                warn!(
                    "{}; it is taken out of the table; {WHAT_FOLLOWS}",
                    file.fate
                );
            }
            // A vacuum without a retention period may have taken them for leftovers. The resend
            // tells that from a quick compaction.
            ensure!(
                prepared.exist(store).await?,
                "a file was deleted while it was being added to the table; the table will be read \
                 again"
            );
            flush.count_repeated(prepared.rows);
            flush.written.lock().add(prepared.written);
            if schema.is_checkpoint_due(version)
                && let Err(error) = log.checkpoint(version).await
            {
                warn!(
                    "cannot create a checkpoint of {} at version {version}, so the table opens \
                     more slowly: {error:#}",
                    store.topic
                );
            }
            return Ok(columns);
        }
        bail!(OUTRUN)
    }
}

async fn load(store: &Store) -> anyhow::Result<Option<(Log, Schema)>> {
    let Some(log) = Log::load(store).await? else {
        return Ok(None);
    };
    let (protocol, metadata) = log.settings()?;
    Ok(Some((log, Schema::read(&protocol, metadata)?)))
}

/// By application, for the streams whose end is known. A commit may name each only once.
fn fresh_from_after(streams: &[Wanted<'_>]) -> BTreeMap<String, u64> {
    let mut all = BTreeMap::new();
    for wanted in streams.iter().filter(|it| it.fresh_from.is_some()) {
        let known = all.entry(actions::application(&wanted.text)).or_insert(0);
        *known = wanted
            .fresh_from_after()
            .max(*known)
            .min(i64::MAX.cast_unsigned());
    }
    all
}

impl Prepared {
    async fn write(
        flush: &Flush<'_>,
        streams: &[Wanted<'_>],
        columns: &Columns,
    ) -> anyhow::Result<Self> {
        let mut catalog = Uncommitted(columns.clone());
        let mut files = Files::begin(flush, &mut catalog).await?;
        let (mut paths, mut adds) = (Vec::new(), Actions::new(flush.limits));
        let (mut rows, mut written) = (0, Written::default());
        for wanted in streams {
            let is_wanted = |ordinal: usize| !wanted.is_left_out[ordinal];
            for part in &wanted.rows.spools {
                let mut job = wanted.job(flush, part, &is_wanted);
                while let Some(file) = files.next(flush, &mut catalog, &job).await? {
                    // A vacuum deletes what once left the table, so no name may be used again.
                    let suffix = fastrand::u64(..);
                    let name = match part.0.origin {
                        Some(origin) => {
                            names::of_read(&wanted.text, &file, origin.partition, suffix)
                        }
                        None => names::of_own(&wanted.text, &file, flush.time_fields, Some(suffix)),
                    };
                    let inner = format!("{}/{name}", part.0.folder());
                    let path = flush.store.path(&inner);
                    flush.store.put(&path, &file.contents).await?;
                    adds.push(&actions::add(&inner, file.contents.bytes(), &file.footer)?)?;
                    paths.push(path);
                    rows += file.extent.rows;
                    written.add(file.written);
                    let Some(next) = file.next_ordinal else { break };
                    job.first_ordinal = next;
                }
            }
        }
        Ok(Self {
            left_out: streams.iter().map(|it| it.is_left_out.clone()).collect(),
            columns: files.columns,
            paths,
            adds: adds.finish()?,
            rows,
            written,
        })
    }

    fn suits(&self, streams: &[Wanted<'_>], table: &Columns) -> bool {
        let mut joined = table.clone();
        joined.add_all(&self.columns.all);
        let mut own = self.columns.all.iter();
        streams.iter().map(|it| &it.is_left_out).eq(&self.left_out)
            && own.all(|own| {
                joined
                    .find(&own.name)
                    .is_some_and(|it| it.1.includes(&own.kind))
            })
    }

    async fn exist(&self, store: &Store) -> anyhow::Result<bool> {
        for path in &self.paths {
            if store.size(path).await?.is_none() {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
