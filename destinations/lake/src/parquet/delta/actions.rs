//! The lines of a commit.

use std::io::{BufWriter, Write};

use anyhow::Context;
use parquet::basic::ConvertedType;
use parquet::file::metadata::ParquetMetaData;
use parquet::file::statistics::Statistics;
use sdp_destination::clock::now_ms;
use sdp_formats::text::printable;
use sdp_formats::time::{date_text, time_text};
use serde_json::{Map, Value, json};
use tempfile::SpooledTempFile;

use super::log::LOG_FOLDER;
use crate::kind::{Column, Kind};
use crate::parquet::columns::{NUMBER, OF_FOLDERS, STREAM, is_generated};
use crate::parquet::footer;
use crate::parquet::limits::Limits;
use crate::parquet::store::{Contents, Store};

/// As Delta's own default. The generated columns have statistics wherever they stand.
const COLUMNS_WITH_STATISTICS: usize = 32;

/// Actions, which may be too many for memory when a large lake is adopted.
pub struct Actions(BufWriter<SpooledTempFile>);

impl Actions {
    pub fn new(limits: &Limits) -> Self {
        let lines = SpooledTempFile::new_in(limits.in_memory_bytes(), &limits.scratch_dir);
        Self(BufWriter::new(lines))
    }

    pub fn push(&mut self, action: &Value) -> std::io::Result<()> {
        writeln!(self.0, "{action}")
    }

    pub fn append(&mut self, others: &Contents) -> std::io::Result<()> {
        others.copy_to(&mut self.0)
    }

    pub fn finish(self) -> std::io::Result<Contents> {
        Contents::of(self.0.into_inner()?)
    }
}

/// Returns false if another writer has made that version.
pub async fn commit(store: &Store, version: u64, actions: &Contents) -> anyhow::Result<bool> {
    store
        .create(
            &store.path(&format!("{LOG_FOLDER}/{version:020}.json")),
            actions,
        )
        .await
}

pub fn commit_info(operation: &str) -> Value {
    let engine = concat!("sdp-forwarder/", env!("CARGO_PKG_VERSION"));
    json!({"commitInfo": {"timestamp": now_ms(), "operation": operation, "operationParameters": {}, "engineInfo": engine}})
}

/// The application id under which the log notes from which number a stream's rows are new.
pub fn application(stream: &str) -> String {
    format!("sdp-forwarder:{stream}")
}

pub fn transaction(application: &str, version: u64) -> Value {
    json!({"txn": {"appId": application, "version": version, "lastUpdated": now_ms()}})
}

pub fn remove(url_path: &str) -> Value {
    json!({"remove": {"path": url_path, "deletionTimestamp": now_ms(), "dataChange": true}})
}

/// For the file at `inner` below the table's folder.
pub fn add(inner: &str, bytes: u64, footer: &ParquetMetaData) -> anyhow::Result<Value> {
    let value_of = |name: &str| {
        let value = inner
            .split('/')
            .find_map(|it| it.strip_prefix(name)?.strip_prefix('='));
        Some((
            name.to_owned(),
            value?.parse::<i32>().ok()?.to_string().into(),
        ))
    };
    let day: Option<Map<_, _>> = OF_FOLDERS.into_iter().map(value_of).collect();
    let day = day.with_context(|| {
        format!(
            "{} is not in a year=/month=/day= folder; move it out of the lake, and feed it to `run \
             --input`",
            printable(inner)
        )
    })?;
    let escape = |byte: u8| match byte.is_ascii_alphanumeric() || b"/=-._~".contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    Ok(json!({"add": {
        "path": inner.bytes().map(escape).collect::<String>(),
        "partitionValues": day,
        "size": bytes,
        "modificationTime": now_ms(),
        "dataChange": true,
        "stats": statistics(footer).to_string(),
    }}))
}

fn statistics(footer: &ParquetMetaData) -> Value {
    let (mut least, mut greatest, mut nulls) = (Map::new(), Map::new(), Map::new());
    let columns = footer::columns(footer).into_iter().enumerate();
    for (_, column) in
        columns.filter(|(at, it)| *at < COLUMNS_WITH_STATISTICS || is_generated(&it.name))
    {
        let Some(leaf) = footer::leaf(footer, &column.name) else {
            continue;
        };
        if let Some((min, max)) = bounds(footer, leaf, &column) {
            least.insert(column.name.clone(), min);
            greatest.insert(column.name.clone(), max);
        }
        nulls.extend(footer::nulls(footer, leaf).map(|count| (column.name, count.into())));
    }
    // Without this, each look for rows would have to open every file from before they had ids.
    for id in [STREAM, NUMBER]
        .into_iter()
        .filter(|it| footer::leaf(footer, it).is_none())
    {
        nulls.insert(id.into(), footer::rows(footer).into());
    }
    json!({"numRecords": footer::rows(footer), "minValues": least, "maxValues": greatest, "nullCount": nulls})
}

/// A decimal gets none: some readers take its bounds for doubles, and then skip files that match.
fn bounds(footer: &ParquetMetaData, leaf: usize, column: &Column) -> Option<(Value, Value)> {
    /// `None` unless each row group that has a value gives its bounds.
    fn over_groups<'a, T: PartialOrd>(
        (footer, leaf): (&'a ParquetMetaData, usize),
        own: impl Fn(&'a Statistics) -> Option<(T, T)>,
    ) -> Option<(T, T)> {
        let mut all: Option<(T, T)> = None;
        for (at, group) in footer.row_groups().iter().enumerate() {
            let statistics = footer::statistics(footer, at, leaf)?;
            if statistics.null_count_opt() != Some(group.num_rows().cast_unsigned()) {
                let (min, max) = own(statistics)?;
                all = Some(match all {
                    Some((a, b)) => (if min < a { min } else { a }, if max > b { max } else { b }),
                    None => (min, max),
                });
            }
        }
        all
    }
    let integers = || {
        over_groups((footer, leaf), |statistics| match statistics {
            Statistics::Int64(it) => Some((*it.min_opt()?, *it.max_opt()?)),
            Statistics::Int32(it) => Some(((*it.min_opt()?).into(), (*it.max_opt()?).into())),
            _ => None,
        })
    };
    match column.kind {
        Kind::Long => integers().map(|(min, max)| (min.into(), max.into())),
        Kind::Date => {
            let text = |days: i64| date_text(days.try_into().ok()?).map(Value::from);
            integers().and_then(|(min, max)| text(min).zip(text(max)))
        }
        Kind::Timestamp => {
            // Delta's bounds have milliseconds, so ours are rounded outwards.
            let text = |ms| time_text(ms, 3).map(|it| Value::from(it + "Z"));
            // Another tool's file may have another unit.
            let leaves = footer.file_metadata().schema_descr();
            let is_micros = leaves.column(leaf).converted_type() == ConvertedType::TIMESTAMP_MICROS;
            let (min, max) = integers().filter(|_| is_micros)?;
            text(min.div_euclid(1000)).zip(text(max.checked_add(999)?.div_euclid(1000)))
        }
        Kind::Double => {
            let (min, max) = over_groups((footer, leaf), |statistics| match statistics {
                Statistics::Double(it) => Some((*it.min_opt()?, *it.max_opt()?)),
                _ => None,
            })?;
            (min.is_finite() && max.is_finite()).then(|| (min.into(), max.into()))
        }
        Kind::String => {
            let (min, max) = over_groups((footer, leaf), |it| {
                it.min_bytes_opt().zip(it.max_bytes_opt())
            })?;
            let text = |bytes| str::from_utf8(bytes).ok().map(Value::from);
            text(min).zip(text(max))
        }
        _ => None,
    }
}
