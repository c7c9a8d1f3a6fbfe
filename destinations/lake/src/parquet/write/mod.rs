//! Writing the rows that the lake lacks.

mod keys;
mod ledger;
mod own;
mod series;

use std::collections::BTreeMap;

use parking_lot::Mutex;
use sdp_engine::connection::Written;
use sdp_formats::point_time::Day;

use self::ledger::Ledger;
pub(super) use self::series::{Series, Topics};
use super::encode::{Encoded, Layout};
use super::spool::Spool;
use super::store::{Denied, Store};

/// Those of one series are next to each other.
pub(super) type Spools = BTreeMap<(Series, Day), Spool>;

pub(super) struct Flush<'a> {
    pub store: &'a Store,
    pub layout: Layout,
    pub time_fields: &'a [String],
    pub topics: Topics,
    /// Why the lake cannot say which of a source's points it has.
    pub denied: Option<Denied>,
    pub written: &'a Mutex<Written>,
}

impl Flush<'_> {
    pub async fn write(&mut self, spools: Spools) -> anyhow::Result<()> {
        let mut ledger: Option<Ledger<'_>> = None;
        for ((series, day), spool) in spools {
            let (year, month, day_of_month) = day.date();
            let folder = format!(
                "{}/year={year:04}/month={month:02}/day={day_of_month:02}",
                self.store.topic
            );
            let rows = match series {
                Series::Own(stream) => own::write(self, (stream, day, &folder), &spool).await?,
                Series::Read(series) => {
                    let name = series.ledger_name(&self.topics);
                    ledger.take_if(|it| it.name != name);
                    let ledger = ledger.get_or_insert_with(|| Ledger::new(self.store, name));
                    ledger.write(self, (series, &folder, &spool)).await?
                }
            };
            self.written.lock().repeated_points += spool.rows.saturating_sub(rows);
            // Lets a command in between files.
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    /// For a file that is in the lake. Returns its rows.
    fn count(&self, file: Encoded) -> u64 {
        let (mut all, own) = (self.written.lock(), file.written);
        all.files += own.files;
        all.bytes += own.bytes;
        all.misfit_values += own.misfit_values;
        all.undated_points += own.undated_points;
        all.last_misfit = own.last_misfit.or(all.last_misfit.take());
        file.rows
    }
}
