//! What `check` finds out about a lake, without writing to it.

use std::time::Duration;

use super::advice::{self, explain};
use super::columns::Columns;
use super::delta::DeltaTable;
use super::footer::{self, Found};
use super::gather::is_template;
use super::plain::{PlainTable, Record};
use super::store::Store;
use crate::{LakeSettings, TableFormat};

/// Returns warnings, or why a flush would fail.
pub async fn inspect(
    settings: &LakeSettings,
    topic: &str,
    patience: Duration,
) -> Result<Vec<String>, String> {
    let store = Store::open(&settings.place, patience).map_err(explain)?;
    // Which tables a template gives is not known before their points come.
    let store = store.for_topic(if is_template(topic) { "-" } else { topic });
    let columns = match columns(settings, &store)
        .await
        .map_err(anyhow::Error::downcast)
    {
        Ok(columns) => columns,
        Err(Ok(denied)) if settings.table_format == TableFormat::None => {
            return Ok(vec![advice::without_a_record(&denied)]);
        }
        Err(Ok(denied)) => return Err(explain(denied.into())),
        Err(Err(error)) => return Err(explain(error)),
    };
    let warnings = [advice::overruled, advice::text_readings];
    Ok(warnings
        .iter()
        .filter_map(|it| it(&settings.columns, &columns))
        .collect())
}

/// Where nothing has them on record, the newest file stands for all.
async fn columns(settings: &LakeSettings, store: &Store) -> anyhow::Result<Columns> {
    match settings.table_format {
        TableFormat::None => PlainTable::check(store).await?,
        TableFormat::Delta => {
            if let Some(columns) = DeltaTable::columns(store).await? {
                return Ok(columns);
            }
        }
    }
    let mut columns = Record::claimed(store).await?;
    if columns.all.is_empty()
        && let Some(newest) = store.files(&store.topic, &|_| true).await?.first()
        && let Found::Footer(footer) = footer::read(store, &newest.path).await?
    {
        columns.add_all(&footer::columns(&footer));
    }
    Ok(columns)
}
