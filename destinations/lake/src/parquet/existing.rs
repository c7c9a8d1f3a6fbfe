//! The types of a lake whose files were written without claims.

use std::collections::BTreeSet;

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use sdp_formats::text::printable;
use tracing::warn;

use super::columns::{Columns, Declared, GENERATED, is_of_folders};
use super::footer::{self, Found};
use super::store::{Listed, Store};
use crate::kind::Column;

const READS_AT_ONCE: usize = 16;

/// Each of `files` with its footer, in their order.
pub fn footers(
    store: &Store,
    files: Vec<Listed>,
) -> BoxStream<'_, anyhow::Result<(Listed, Found)>> {
    let read = move |file: Listed| async move {
        // Lets a command in between files.
        tokio::task::yield_now().await;
        footer::read(store, &file.path)
            .await
            .map(|found| (file, found))
    };
    futures::stream::iter(files)
        .map(read)
        .buffered(READS_AT_ONCE)
        .boxed()
}

/// Whether a file's column can be one of the lake's under its name.
pub fn may_stand(column: &Column) -> bool {
    let is_in_the_way = |(name, kind): &(&str, _)| {
        column.clashes_with(name) && (*name != column.name || *kind != column.kind)
    };
    !is_of_folders(&column.name) && !GENERATED.iter().any(is_in_the_way)
}

/// Where files disagree, `columns` decides, or else the newest.
pub async fn read(store: &Store, declared: &Declared<'_>) -> anyhow::Result<Vec<Column>> {
    let (mut columns, mut disputed) = (Columns::default(), BTreeSet::new());
    let mut footers = footers(store, store.files(&store.topic, &|_| true).await?);
    while let Some((file, found)) = footers.try_next().await? {
        let Found::Footer(footer) = found else {
            warn!(
                "{} in the lake is missing or has no readable footer, so its column types are \
                 ignored",
                printable(&file.path)
            );
            continue;
        };
        let own = footer::columns(&footer);
        let has_claimed_types = footer::has_claimed_types(&own);
        for column in own.iter().filter(|it| may_stand(it)) {
            let nulls =
                footer::leaf(&footer, &column.name).and_then(|it| footer::nulls(&footer, it));
            if has_claimed_types || nulls != Some(footer::rows(&footer)) {
                columns.add(&column.name, &column.kind);
                let known = columns.find(&column.name);
                disputed.extend(
                    known
                        .filter(|it| !it.1.includes(&column.kind))
                        .map(|it| it.0),
                );
            }
        }
    }
    for at in disputed {
        let Column { name, kind } = &mut columns.all[at];
        *kind = declared.configured(name).unwrap_or(kind).clone();
        warn!(
            "the lake's files disagree on the type of {}, and new files get {kind}; lake.md in the \
             manual says how to fix the others",
            printable(name)
        );
    }
    Ok(columns.all)
}
