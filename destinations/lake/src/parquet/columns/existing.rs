//! The types of a lake whose files were written without claims.

use std::collections::BTreeSet;

use futures::{StreamExt, TryStreamExt};
use sdp_formats::text::printable;
use tracing::warn;

use super::{Column, Columns, Declared, GENERATED, is_of_folders};
use crate::parquet::footer::{self, Found};
use crate::parquet::store::Store;

const READS_AT_ONCE: usize = 16;

/// Where files disagree, `columns` decides, or else the newest.
pub async fn read(store: &Store, declared: &Declared<'_>) -> anyhow::Result<Vec<Column>> {
    let (mut columns, mut disputed) = (Columns::default(), BTreeSet::new());
    let read = |path: String| async { footer::read(store, &path).await.map(|found| (found, path)) };
    let mut footers = futures::stream::iter(store.all_files().await?)
        .map(read)
        .buffered(READS_AT_ONCE);
    while let Some((found, path)) = footers.try_next().await? {
        let Found::Footer(footer) = found else {
            warn!(
                "{} in the lake is gone or has no footer that can be read, and gives no types",
                printable(&path)
            );
            continue;
        };
        let own = footer::columns(&footer);
        let has_claimed_types = footer::has_claimed_types(&own);
        for (Column { name, kind }, has_values) in own {
            let is_in_the_way =
                |it: &(&str, _)| it.0.eq_ignore_ascii_case(&name) && *it != (&*name, kind);
            if (has_values || has_claimed_types)
                && !is_of_folders(&name)
                && !GENERATED.iter().any(is_in_the_way)
            {
                columns.add(&name, kind);
                disputed.extend(columns.find(&name).filter(|it| it.1 != kind).map(|it| it.0));
            }
        }
        // Lets a command in between files.
        tokio::task::yield_now().await;
    }
    for at in disputed {
        let Column { name, kind } = &mut columns.all[at];
        *kind = declared.configured(name).unwrap_or(*kind);
        warn!(
            "the lake's files disagree on the type of {}, and new ones get {}; lake.md in the manual says how to mend the others",
            printable(name),
            kind.name()
        );
    }
    Ok(columns.all)
}
