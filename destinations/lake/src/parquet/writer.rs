//! Writing a flush to each of its tables.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Context;
use parking_lot::Mutex;
use sdp_destination::Request;
use sdp_engine::Throttle;
use sdp_engine::connection::Written;
use sdp_formats::hash::fnv1a_64;
use sdp_formats::text::printable;
use tracing::warn;

use super::advice::{self, explain};
use super::columns::Declared;
use super::delta::DeltaTable;
use super::flush::Flush;
use super::gather::{Gathered, Sorting, TableRows, is_template};
use super::limits::Limits;
use super::plain::PlainTable;
use super::store::Store;
use crate::{LakeSettings, TableFormat};

const LOG_PERIOD: Duration = Duration::from_secs(600);
/// Past this many, what is known of each table is read anew.
const MAX_TABLES_REMEMBERED: usize = 1000;

enum Table {
    Plain(Box<PlainTable>),
    Delta(DeltaTable),
}

pub struct Writer {
    pub sorting: Sorting,
    pub limits: Limits,
    pub written: Mutex<Written>,
    pub failure: Mutex<Option<String>>,
    lake: Store,
    settings: LakeSettings,
    key_fields: Vec<String>,
    is_replay: bool,
    /// By their folders.
    tables: tokio::sync::Mutex<HashMap<String, Table>>,
    /// One for each sort of warning.
    throttles: [Throttle; 5],
}

impl Writer {
    pub async fn open(settings: &LakeSettings, request: Request<'_>) -> Result<Self, String> {
        let publisher = request.publisher;
        let lake = Store::open(&settings.place, publisher.send_timeout).map_err(explain)?;
        // Found out here, a fault costs no gathering.
        let folder = if is_template(request.topic) {
            ""
        } else {
            request.topic
        };
        lake.for_topic(folder).check().await.map_err(explain)?;
        Ok(Self {
            sorting: Sorting {
                topic: request.topic.to_owned(),
                publisher: publisher.name.clone(),
                time_fields: settings.time_fields.clone(),
                schemas: request.schemas,
            },
            limits: Limits {
                memory_bytes: request.memory_bytes,
                flush_bytes: settings.flush_max_bytes,
                scratch_dir: request.own_dir,
                min_free: publisher.queue.min_free,
            },
            written: Mutex::default(),
            failure: Mutex::default(),
            lake,
            settings: settings.clone(),
            key_fields: publisher.key.fields.clone(),
            is_replay: request.is_replay,
            tables: Default::default(),
            throttles: std::array::from_fn(|_| Throttle::new(LOG_PERIOD)),
        })
    }

    pub async fn write(&self, gathered: &Gathered) -> anyhow::Result<()> {
        let mut tables = self.tables.lock().await;
        if tables.len() > MAX_TABLES_REMEMBERED {
            tables.clear();
        }
        for (topic, rows) in &gathered.tables {
            let store = self.lake.for_topic(&self.sorting.folder_of(topic));
            let table =
                (tables.entry(store.topic.clone())).or_insert_with(|| self.new_table(&store));
            let written = self.write_table(table, &store, rows, gathered).await;
            match is_template(&self.sorting.topic) {
                true => written.with_context(|| store.topic.clone())?,
                false => written?,
            }
        }
        Ok(())
    }

    fn new_table(&self, store: &Store) -> Table {
        let id = fnv1a_64(format!("{}/{}", self.settings.place, store.topic).as_bytes());
        let local_record = self.limits.scratch_dir.join(format!("lake-{id:016x}.json"));
        match self.settings.table_format {
            TableFormat::None => Table::Plain(PlainTable::new(local_record).into()),
            TableFormat::Delta => Table::Delta(DeltaTable::default()),
        }
    }

    async fn write_table(
        &self,
        table: &mut Table,
        store: &Store,
        rows: &TableRows,
        gathered: &Gathered,
    ) -> anyhow::Result<()> {
        let mut declared = Declared::new(&self.settings.columns);
        for rules in &rows.rules {
            declared.add_json_schema(&serde_json::from_str(rules.text()).unwrap_or_default());
        }
        (rows.avro.iter()).for_each(|schema| declared.add_json_schema(&schema.json_schema()));
        let flush = Flush {
            store,
            rows,
            gathered,
            limits: &self.limits,
            declared,
            key_fields: &self.key_fields,
            time_fields: &self.settings.time_fields,
            is_replay: self.is_replay,
            written: &self.written,
        };
        let (columns, denied) = match table {
            Table::Plain(table) => (table.write(&flush).await?, table.denied()),
            Table::Delta(table) => (table.write(&flush).await?, None),
        };
        let written = self.written.lock().clone();
        let undated = format!(
            "{} points have no time in time-fields, and are stored under the day they arrived; \
             check time-fields",
            written.undated_points
        );
        let warnings = [
            denied.map(advice::without_a_record),
            advice::overruled(&self.settings.columns, &columns),
            advice::text_readings(&self.settings.columns, &columns),
            (written.last_misfit).map(|last| {
                format!(
                    "some values fit no column (misfits: {}); {last}",
                    written.misfit_values
                )
            }),
            (written.undated_points > 0).then_some(undated),
        ];
        for (warning, throttle) in warnings.iter().zip(&self.throttles) {
            if let Some(warning) = warning.as_ref().filter(|_| throttle.ready().is_some()) {
                warn!(publisher = self.sorting.publisher, "{}", printable(warning));
            }
        }
        Ok(())
    }

    /// Returns the connection's first failure.
    pub fn fail(&self, error: anyhow::Error) -> String {
        self.failure.lock().get_or_insert(explain(error)).clone()
    }
}
