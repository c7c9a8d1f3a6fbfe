//! Making a table of a folder, with the files that it has.

use anyhow::{bail, ensure};
use futures::TryStreamExt;
use sdp_destination::clock::now_ms;
use sdp_formats::text::printable;
use serde_json::json;
use tracing::{info, warn};

use super::actions::{self, Actions};
use super::schema::{Schema, UNSIGNED};
use crate::kind::Kind;
use crate::parquet::columns::Columns;
use crate::parquet::existing;
use crate::parquet::flush::Flush;
use crate::parquet::footer::{self, Found};

/// Commits version 0, unless another writer is first. No file of ours is written before that, so
/// none that a crash has left behind is adopted.
pub async fn create(flush: &Flush<'_>) -> anyhow::Result<()> {
    let (store, mut actions) = (flush.store, Actions::new(flush.limits));
    let (mut columns, mut adopted) = (Columns::default(), 0);
    actions.push(&actions::commit_info("CREATE TABLE"))?;
    let mut footers = existing::footers(store, store.files(&store.topic, &|_| true).await?);
    while let Some((file, found)) = footers.try_next().await? {
        let path = printable(&file.path);
        let Found::Footer(footer) = found else {
            bail!(
                "{path} cannot join a Delta table, as it is gone, damaged or no Parquet; move it out of the lake"
            );
        };
        for column in footer::columns(&footer)
            .iter()
            .filter(|it| existing::may_stand(it))
        {
            let kind = if column.kind == Kind::Unsigned {
                &UNSIGNED
            } else {
                &column.kind
            };
            columns.add(&column.name, kind);
            let known = columns
                .find(&column.name)
                .map(|it| it.1.with_json_as_text());
            ensure!(
                known.is_some_and(|it| it.includes(&kind.with_json_as_text())),
                "{path} cannot join a Delta table, as other files give {} another type or letter case; \
                 rewrite the lake, as lake.md in the manual says",
                printable(&column.name)
            );
        }
        if footer::rows(&footer) > 0 {
            actions.push(&actions::add(store.inner(&file.path), file.bytes, &footer)?)?;
            adopted += 1;
        }
    }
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
                "the store replaces a file that it was asked only to create, so commits to {} can undo \
                 each other; let nothing else write to that table, not even a compaction",
                store.topic
            );
        }
    }
    Ok(())
}
