//! Making a table of a folder, with the files that it has.

use std::collections::{BTreeSet, HashSet};

use anyhow::bail;
use futures::TryStreamExt;
use parquet::file::metadata::ParquetMetaData;
use sdp_destination::clock::now_ms;
use sdp_formats::text::printable;
use serde_json::json;
use tracing::{info, warn};

use super::actions::{self, Actions};
use super::log::LOG_FOLDER;
use super::schema::{Schema, UNSIGNED};
use crate::kind::{Column, Kind};
use crate::parquet::columns::Columns;
use crate::parquet::existing;
use crate::parquet::flush::Flush;
use crate::parquet::footer::{self, Found};
use crate::parquet::store::Store;

/// Once the log's folder has this, forwarders without `table-format: delta` ack nothing more.
const NOTICE: &str = "_sdp_adopting";

/// The files that join the table.
struct Adoption {
    actions: Actions,
    columns: Columns,
    paths: HashSet<String>,
}

impl Adoption {
    /// Adds the folder's files that it does not have yet.
    async fn catch_up(&mut self, store: &Store) -> anyhow::Result<()> {
        let new = (store.files(&store.topic, &|file| !self.paths.contains(&file.path))).await?;
        let folders = new
            .iter()
            .filter_map(|it| Some(it.path.rsplit_once('/')?.0));
        for folder in BTreeSet::from_iter(folders) {
            store.make_durable(folder)?;
        }
        let mut footers = existing::footers(store, new);
        while let Some((file, found)) = footers.try_next().await? {
            let cannot = format!("{} cannot join a Delta table", printable(&file.path));
            let Found::Footer(footer) = found else {
                bail!(
                    "{cannot}, because it is missing, damaged or not Parquet; move it out of the \
                     lake"
                );
            };
            if let Err(name) = self.add_columns(&footer) {
                bail!(
                    "{cannot}, as other files give {} another type or letter case; rewrite the lake, \
                     as lake.md in the manual says",
                    printable(&name)
                );
            }
            if footer::rows(&footer) > 0 {
                let add = actions::add(store.inner(&file.path), file.bytes, &footer)?;
                self.actions.push(&add)?;
            }
            self.paths.insert(file.path);
        }
        Ok(())
    }

    /// The error is the name of one that does not agree with the earlier files'.
    fn add_columns(&mut self, footer: &ParquetMetaData) -> Result<(), String> {
        for Column { name, kind } in footer::columns(footer)
            .into_iter()
            .filter(existing::may_stand)
        {
            let kind = if kind == Kind::Unsigned {
                UNSIGNED
            } else {
                kind
            };
            self.columns.add(&name, &kind);
            let known = self.columns.find(&name).map(|it| it.1.with_json_as_text());
            if !known.is_some_and(|it| it.includes(&kind.with_json_as_text())) {
                return Err(name);
            }
        }
        Ok(())
    }
}

/// Commits version 0, unless another writer is first. No file of ours is written before that, so
/// none that a crash has left behind is adopted.
pub async fn create(flush: &Flush<'_>) -> anyhow::Result<()> {
    let store = flush.store;
    let mut adoption = Adoption {
        actions: Actions::new(flush.limits),
        columns: Columns::default(),
        paths: HashSet::new(),
    };
    adoption
        .actions
        .push(&actions::commit_info("CREATE TABLE"))?;
    // A lake that is refused gets no notice, and can go on as it is. After the notice, a second
    // listing has every file that a forwarder without the setting has acked.
    adoption.catch_up(store).await?;
    let notice = store.path(&format!("{LOG_FOLDER}/{NOTICE}"));
    store.create(&notice, &Vec::new().into()).await?;
    adoption.catch_up(store).await?;
    let (mut actions, columns, adopted) =
        (adoption.actions, adoption.columns, adoption.paths.len());
    actions.push(&json!({"protocol": {"minReaderVersion": 1, "minWriterVersion": 2}}))?;
    actions.push(&Schema::new(now_ms()).action_for(&flush.provide(columns, &UNSIGNED)?))?;
    let actions = actions.finish()?;
    if actions::commit(store, 0, &actions).await? {
        info!(
            "{} is now a Delta table, with the {adopted} files that it had",
            store.topic
        );
        // The same bytes do no harm, should the store take them again.
        if actions::commit(store, 0, &actions).await? {
            warn!(
                "the store overwrites an existing file when asked only to create one, so commits \
                 to {} can undo each other; let nothing else write to that table, not even a \
                 compaction",
                store.topic
            );
        }
    }
    Ok(())
}
