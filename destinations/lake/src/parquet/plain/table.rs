//! Writing the rows that the folder lacks.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{bail, ensure};

use super::ledger::Ledger;
use super::look::Look;
use super::record::Record;
use crate::parquet::columns::Columns;
use crate::parquet::delta::LOG_FOLDER;
use crate::parquet::encode::Encoded;
use crate::parquet::flush::{Files, Flush, MAX_RACES, OUTRUN, pause_after};
use crate::parquet::gather::Part;
use crate::parquet::held::Wanted;
use crate::parquet::ids::StreamId;
use crate::parquet::names;
use crate::parquet::store::{Denied, Store};

/// Past this many streams, all are looked up anew.
const MAX_REMEMBERED: usize = 4096;

pub struct PlainTable {
    record: Record,
    look: Look,
    /// Where we left each shared stream's ledger.
    ledgers: BTreeMap<StreamId, Ledger>,
    /// For each of our own streams, the number from which the lake has no row.
    fresh_from: BTreeMap<StreamId, u64>,
    /// Why no ledger could be used in the latest flush.
    denied: Option<Denied>,
}

impl PlainTable {
    pub fn new(local_record: PathBuf) -> Self {
        Self {
            record: Record::new(local_record),
            look: Look::default(),
            ledgers: BTreeMap::new(),
            fresh_from: BTreeMap::new(),
            denied: None,
        }
    }

    /// A Delta table's readers would not see our files, and its vacuum would delete them.
    pub async fn check(store: &Store) -> anyhow::Result<()> {
        ensure!(
            !store.has_files(&store.path(LOG_FOLDER)).await?,
            "{} is a Delta table; set `table-format: delta`",
            store.topic
        );
        Ok(())
    }

    /// Why the lake could not be the record in the latest flush.
    pub fn denied(&self) -> Option<&Denied> {
        self.record.denied.as_ref().or(self.denied.as_ref())
    }

    /// Returns the table's columns.
    pub async fn write(&mut self, flush: &Flush<'_>) -> anyhow::Result<Columns> {
        Self::check(flush.store).await?;
        if self.ledgers.len() + self.fresh_from.len() > MAX_REMEMBERED {
            (self.ledgers, self.fresh_from) = Default::default();
        }
        self.denied = None;
        let mut files = Files::begin(flush, &mut self.record).await?;
        let (mut streams, mut added) = (Wanted::all(flush), 0);
        for races in 0..=MAX_RACES {
            if streams.is_empty() {
                // Another forwarder may have made a table of it meanwhile.
                Self::check(flush.store).await?;
                flush.count_repeated(added);
                return Ok(files.columns);
            }
            pause_after(races).await;
            for wanted in &mut streams {
                self.begin_stream(flush, &files, wanted).await?;
            }
            (self.look.leave_out_held(flush, &files.layout, &mut streams)).await?;
            for wanted in std::mem::take(&mut streams) {
                if !self
                    .write_stream(flush, &mut files, &wanted, &mut added)
                    .await?
                {
                    self.ledgers.remove(&wanted.id);
                    streams.push(Wanted::new(wanted.id, wanted.rows));
                } else if !wanted.id.is_shared() && wanted.fresh_from.is_some() && !flush.is_replay
                {
                    self.fresh_from.insert(wanted.id, wanted.fresh_from_after());
                }
            }
        }
        bail!(OUTRUN)
    }

    /// Gives `wanted` what is known of its stream.
    async fn begin_stream(
        &mut self,
        flush: &Flush<'_>,
        files: &Files,
        wanted: &mut Wanted<'_>,
    ) -> anyhow::Result<()> {
        if !wanted.id.is_shared() {
            // It is put back once the rows are written, since a failure may leave some of them.
            wanted.fresh_from = self.fresh_from.remove(&wanted.id);
            return Ok(());
        }
        let known = self.ledgers.remove(&wanted.id);
        if self.denied().is_none() {
            match Ledger::settle(flush, &files.layout, &wanted.text, known).await {
                Ok(ledger) => {
                    (wanted.fresh_from, wanted.began_ms) = (ledger.fresh_from, ledger.began_ms);
                    self.ledgers.insert(wanted.id, ledger);
                }
                Err(error) => self.denied = Some(error.downcast()?),
            }
        }
        Ok(())
    }

    /// Adds to `added` the rows of each file that it writes. Returns false if it was outrun.
    async fn write_stream(
        &mut self,
        flush: &Flush<'_>,
        files: &mut Files,
        wanted: &Wanted<'_>,
        added: &mut u64,
    ) -> anyhow::Result<bool> {
        for part in &wanted.rows.spools {
            let stretches = match (wanted.id, part.0.origin) {
                (StreamId::Own(stream), None) => flush.gathered.sent.of(stream).to_vec(),
                _ => vec![Default::default()],
            };
            for stretch in stretches {
                let is_wanted = |ordinal: usize| {
                    !wanted.is_left_out[ordinal]
                        && stretch
                            .numbers()
                            .contains(&{ wanted.rows.keys[ordinal].number })
                };
                let mut job = wanted.job(flush, part, &is_wanted);
                while let Some(file) = files.next(flush, &mut self.record, &job).await? {
                    let has_all =
                        !stretch.has_gaps && job.first_ordinal == 0 && file.next_ordinal.is_none();
                    if !self.publish(flush, wanted, *part.0, &file, has_all).await? {
                        return Ok(false);
                    }
                    *added += file.extent.rows;
                    flush.written.lock().add(file.written);
                    let Some(next) = file.next_ordinal else { break };
                    job.first_ordinal = next;
                }
            }
        }
        Ok(true)
    }

    /// `has_all` if the lake then has every point of the day within the file's range. Returns false
    /// if it was outrun.
    async fn publish(
        &mut self,
        flush: &Flush<'_>,
        wanted: &Wanted<'_>,
        part: Part,
        file: &Encoded,
        has_all: bool,
    ) -> anyhow::Result<bool> {
        let (store, stream, folder) = (flush.store, &wanted.text, part.folder());
        if let (Some(ledger), Some(origin)) = (self.ledgers.get_mut(&wanted.id), part.origin) {
            let name = names::of_read(stream, file, origin.partition, ledger.next_claim);
            let inner = format!("{folder}/{name}");
            match ledger
                .add(store, stream, (&inner, file), wanted.fresh_from_after())
                .await
            {
                Err(error) => self.denied = Some(error.downcast()?),
                is_added => return is_added,
            }
            self.ledgers.remove(&wanted.id);
        }
        // The same rows get the same name, so a writer that may not read repeats no plain resend.
        let (extent, checksum) = (&file.extent, file.extent.checksum().into());
        let name = match part.origin {
            Some(origin) => names::of_read(stream, file, origin.partition, checksum),
            None => {
                let is_unbroken = extent.numbers.end() - extent.numbers.start() < extent.rows;
                let suffix = (!has_all && !is_unbroken).then_some(checksum);
                names::of_own(stream, file, flush.time_fields, suffix)
            }
        };
        store
            .put(&store.path(&format!("{folder}/{name}")), &file.contents)
            .await?;
        Ok(true)
    }
}
