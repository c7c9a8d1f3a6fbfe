//! Reading a table's log, by way of the kernel. Its calls block, so each runs on a thread for that.

use std::collections::HashMap;
use std::num::NonZero;
use std::sync::Arc;

use anyhow::{Context, anyhow};
use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use delta_kernel::engine::arrow_data::ArrowEngineData;
use delta_kernel::scan::state::ScanFile;
use delta_kernel::schema::{DataType, StructField, StructType};
use delta_kernel::{Engine, KernelError, Predicate, Snapshot, SnapshotRef};
use delta_kernel_default_engine::DefaultEngineBuilder;
use delta_kernel_default_engine::executor::tokio::TokioMultiThreadExecutor;
use sdp_formats::text::printable;
use serde_json::Value;
use tokio::runtime::Handle;

use crate::parquet::store::{Store, without_secrets};

pub const LOG_FOLDER: &str = "_delta_log";
/// The client's root is the table's. The scheme makes the kernel sort each listing, which a
/// folder's needs.
const ROOT: &str = "file:///";
const READS_AT_ONCE: NonZero<usize> = NonZero::new(8).unwrap();

/// A table at one version.
#[derive(Clone)]
pub struct Log {
    engine: Arc<dyn Engine>,
    snapshot: SnapshotRef,
}

/// A file that is part of the table.
pub struct LiveFile {
    /// As the log has it.
    pub url_path: String,
    /// The indexes of the rows that the table has deleted, ascending.
    pub deleted: Vec<u64>,
}

impl LiveFile {
    /// From the lake's root.
    pub fn path(&self, store: &Store) -> anyhow::Result<String> {
        let inner = object_store::path::Path::from_url_path(&self.url_path).ok();
        let inner =
            inner.filter(|_| !self.url_path.starts_with('/') && !self.url_path.contains(":/"));
        inner
            .and_then(|it| store.path_within(it.as_ref()))
            .with_context(|| {
                let path = printable(&without_secrets(&self.url_path));
                format!("the table has a file outside its folder, {path}; compact the table")
            })
    }
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> anyhow::Result<T> + Send + 'static,
) -> anyhow::Result<T> {
    let outcome = tokio::task::spawn_blocking(work)
        .await
        .map_err(anyhow::Error::from)
        .flatten();
    outcome.map_err(|error| {
        anyhow!(
            "cannot use the table's log: {}",
            without_secrets(&error.to_string())
        )
    })
}

impl Log {
    /// The latest version, all of whose commits are durable. `None` if the folder is no table.
    pub async fn load(store: &Store) -> anyhow::Result<Option<Self>> {
        if !store.has_files(&store.path(LOG_FOLDER)).await? {
            return Ok(None);
        }
        let engine = DefaultEngineBuilder::new(store.client()?)
            .with_task_executor(Arc::new(TokioMultiThreadExecutor::new(Handle::current())))
            .with_buffer_size(READS_AT_ONCE);
        let engine: Arc<dyn Engine> = Arc::new(engine.build());
        let log = blocking(move || match Snapshot::builder_for(ROOT).build(&*engine) {
            Err(error) if matches!(error.without_backtrace(), KernelError::EmptyLog) => Ok(None),
            snapshot => Ok(Some(Self {
                snapshot: snapshot?,
                engine,
            })),
        });
        let log = log.await?;
        store.make_durable(&store.path(LOG_FOLDER))?;
        Ok(log)
    }

    pub fn version(&self) -> u64 {
        self.snapshot.version()
    }

    /// The `protocol` and `metaData` actions that are in force.
    pub fn settings(&self) -> serde_json::Result<(Value, Value)> {
        let table = self.snapshot.table_configuration();
        Ok((
            serde_json::to_value(table.protocol())?,
            serde_json::to_value(table.metadata())?,
        ))
    }

    /// The greatest version that each of these applications has noted, if it has.
    pub async fn transactions(
        &self,
        applications: Vec<String>,
    ) -> anyhow::Result<HashMap<String, u64>> {
        let Self { engine, snapshot } = self.clone();
        blocking(move || {
            let fields = [
                StructField::nullable("appId", DataType::STRING),
                StructField::nullable("version", DataType::LONG),
            ];
            let schema =
                StructType::try_new([StructField::nullable("txn", StructType::try_new(fields)?)])?;
            let mut found = HashMap::new();
            // The kernel's own call would read the log again for each application.
            for batch in snapshot
                .log_segment()
                .read_actions(&*engine, schema.into())?
            {
                let batch = ArrowEngineData::try_from_engine_data(batch?.actions)?;
                let columns = || {
                    let txn = batch.record_batch().columns().first()?.as_struct_opt()?;
                    let ids = txn.column_by_name("appId")?.as_string_opt::<i32>()?;
                    Some(
                        ids.iter().zip(
                            txn.column_by_name("version")?
                                .as_primitive_opt::<Int64Type>()?,
                        ),
                    )
                };
                for action in columns().context("its txn actions have other types than Delta's")? {
                    if let (Some(id), Some(version @ 0..)) = action
                        && applications.iter().any(|it| it == id)
                    {
                        let known = found.entry(id.to_owned()).or_insert(0);
                        *known = version.cast_unsigned().max(*known);
                    }
                }
            }
            Ok(found)
        })
        .await
    }

    /// The files that, by their statistics, may have a row for which `predicate` holds.
    pub async fn files(&self, predicate: Option<Predicate>) -> anyhow::Result<Vec<LiveFile>> {
        let Self { engine, snapshot } = self.clone();
        blocking(move || {
            let root = snapshot.table_root().clone();
            let scan = snapshot
                .scan_builder()
                .with_predicate(predicate.map(Arc::new))
                .build()?;
            let mut files = Vec::new();
            for batch in scan.scan_metadata(&*engine)? {
                let collect = |all: &mut Vec<ScanFile>, file| all.push(file);
                for file in batch?.visit_scan_files(Vec::new(), collect)? {
                    let deleted = file.dv_info.get_row_indexes(&*engine, &root)?;
                    files.push(LiveFile {
                        url_path: file.path,
                        deleted: deleted.unwrap_or_default(),
                    });
                }
            }
            Ok(files)
        })
        .await
    }

    /// Sums the log up to `version`, so that no reader needs the commits before it.
    pub async fn checkpoint(&self, version: u64) -> anyhow::Result<()> {
        let Self { engine, snapshot } = self.clone();
        blocking(move || {
            let later = Snapshot::builder_from(snapshot)
                .at_version(version)
                .build(&*engine)?;
            later.checkpoint(&*engine, None)?;
            Ok(())
        })
        .await
    }
}
